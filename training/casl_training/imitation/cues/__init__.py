"""Finds the words that a recorded driver obeyed, from the driving alone, and learns to hear them from anyone."""
