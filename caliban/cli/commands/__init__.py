"""One module for each command, with a function `main(invocation)` that returns the exit code."""
