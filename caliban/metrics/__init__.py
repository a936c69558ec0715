"""Finds metrics in what a job prints and writes. Knows nothing of jobs or platforms."""
