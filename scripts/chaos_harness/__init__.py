"""The parts of scripts/chaos.py.

`environment` sets up a project and a platform. `injector` runs the sweeps of `workloads` there,
kills and suspends processes, and causes outages with `proxy`. `checker` and `numbers` decide
whether Caliban told the truth.
"""
