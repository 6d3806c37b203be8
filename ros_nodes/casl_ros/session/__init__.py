"""All that a configured agent node holds, one job to a module."""
