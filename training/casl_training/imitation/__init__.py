"""Learning from recordings of a person at the wheel."""
