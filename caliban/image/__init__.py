"""Builds container images from frozen code, with Docker or Podman.

`factory` is the way in. It has `recipe` plan the layers, and `builder` build and push them.
For a remote platform, `publisher` adds the code to an image in a registry, with no engine. Nothing
here knows about jobs or platforms.
"""
