"""Builds images from frozen code, with Docker or Podman. Knows nothing of jobs or platforms."""
