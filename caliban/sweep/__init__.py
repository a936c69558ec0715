"""Turns an experiment config into the arguments of each job. Knows nothing of jobs or platforms."""
