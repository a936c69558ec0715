"""Ranks, compares, draws and serves what jobs reported."""
