"""Runs jobs on a Slurm cluster, from a login node that shares a filesystem with it.

On its node a job has a keeper, as a local job does, so its folder says how it ended.
"""
