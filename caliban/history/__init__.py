"""The public Python API to the history: `caliban.history.types` and `caliban.history.util`."""
