"""What can be done with a run: replay, record, verify, trace and report it."""
