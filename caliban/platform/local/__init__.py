"""Runs jobs on this machine.

Only a parent learns an exit code, so each job's parent is a keeper: a small process with no
database, which writes what happens to the job's journal. Anyone on the host can then judge the
job from its journal and its locks.
"""
