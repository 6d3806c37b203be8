"""Time, files, processes, YAML and Ray: the plumbing that knows nothing of robots."""
