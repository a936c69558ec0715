"""Backends: adapters from one protocol to the places where jobs run. None sees the history."""
