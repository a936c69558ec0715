"""Caliban runs sweeps of training scripts and keeps their history.

The public Python names are listed in docs/python.md. Everything else is internal.
"""

__version__ = "1.0.0"
