"""The report: one self-contained page that shows why a policy acted."""
