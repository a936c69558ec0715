"""Runs jobs on Kubernetes. Objects are plain JSON throughout, whatever their kind."""
