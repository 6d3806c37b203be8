"""The policy file: what it says of itself, and how it is loaded and run."""
