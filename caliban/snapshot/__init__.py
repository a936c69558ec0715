"""Freezes a project's code and gives each job its own copy. Knows nothing of jobs or platforms."""
