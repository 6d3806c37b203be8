"""The shared timeline, and the synchroniser that says when a step is due."""
