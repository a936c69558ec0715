"""Reads a user's Dockerfile just far enough to know what its image depends on."""

import json
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress


def bases(text: str) -> list[str]:
    """The images that it starts from, where they are named outright."""
    stages, found = {"scratch"}, []
    for keyword, flags, (image, *alias) in _instructions(text):
        if keyword == "FROM":
            if image.lower() not in stages and "$" not in image and not flags:
                found.append(image)
            stages.update(name.lower() for name in alias[1:])
    return found


def inputs(text: str) -> list[str]:
    """The paths that it copies or mounts. `.` stands for all of the project."""
    found: list[str] = []
    for keyword, flags, words in _instructions(text):
        if keyword in ("COPY", "ADD") and not any(f.startswith("--from") for f in flags):
            found += (word for word in words[:-1] if "://" not in word and word[:2] != "<<")
        for flag in flags if keyword == "RUN" else ():
            mount = dict(part.partition("=")[::2] for part in flag.partition("=")[2].split(","))
            if "--mount" in flag and mount.get("type", "bind") == "bind" and "from" not in mount:
                found.append(mount.get("source") or mount.get("src") or ".")
    return ["." if "$" in path else posixpath.normpath(path.lstrip("/")) for path in found]


def _instructions(text: str) -> Iterator[tuple[str, list[str], list[str]]]:
    joined = re.sub(r"\\[ \t]*\n\s*", " ", re.sub(r"(?m)^\s*#.*\n?", "", text))
    for keyword, flags, rest in re.findall(r"(?m)^[ \t]*(\w+)[ \t]+((?:--\S+ +)*)(\S.*)", joined):
        words = rest.split()
        if rest.startswith("["):
            with suppress(ValueError):
                words = list(map(str, json.loads(rest))) or words
        yield keyword.upper(), flags.split(), words
