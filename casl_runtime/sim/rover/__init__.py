"""The rover: its rules, what it sees and what it hears. All of it is generated."""
