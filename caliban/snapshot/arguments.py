"""Finds the paths that a job's arguments name, and tells its inputs from its destinations."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

# These are searched for in the name of a flag, such as `resume_from_checkpoint` or `output_dir`.
_READS = (
    r"resum|restor|load|pretrain|warm|teacher|name_or_path"
    r"|(?<![a-z])(init|from|in|input|src|source|data|weights)(?![a-z])"
)
_WRITES = r"save|export|dest|root_dir|(?<![a-z])(o|out|outputs?|logs?)(dir)?(?![a-z])"
_NAMES_FOLDER = r"(dir|dirpath|folder)$"
_CONFIG = r"conf|cfg|settings|params|flagfile|deepspeed|^c$"
_CONFIG_SUFFIXES = (".ini", ".cfg", ".conf", ".jsonnet", ".json5")
_FIRST_WORD_WRITES = re.compile(r"out|save")  # As in `save_weights` or `output_data`.


class NamedPath(NamedTuple):
    """Text in an argument that may be a path."""

    path: str  # Normalised.
    key: str  # The flag or key that it is the value of, in lower case. Empty if it has none.

    @property
    def is_config(self) -> bool:
        """Whether the key or the name says that the path holds settings."""
        name = os.path.basename(self.path)
        is_named_so = name.endswith(".json") and bool(re.search(_CONFIG, self.path))
        return bool(re.search(_CONFIG, self.key)) or is_named_so or name.endswith(_CONFIG_SUFFIXES)

    @property
    def is_read(self) -> bool:
        """Whether the key says that the job reads the path."""
        return bool(re.search(_READS, self.key)) and not re.match(_FIRST_WORD_WRITES, self.key)

    @property
    def is_written(self) -> bool:
        """Whether the key suggests that the job writes there, as most that end in `dir` do."""
        return self.is_surely_written or (
            not self.is_read and bool(re.search(_NAMES_FOLDER, self.key))
        )

    @property
    def is_surely_written(self) -> bool:
        return not self.is_read and bool(re.search(_WRITES, self.key))


def named_paths(args: Iterable[str]) -> Iterator[NamedPath]:
    """An argument can be `PATH`, `key=PATH`, `key='PATH'`, or a list of paths with commas."""
    flag = ""
    for arg in args:
        name, _, value = arg.partition("=")
        key = name if value else flag
        list_items = value.split(",") if value else arg.split(",")
        for text in dict.fromkeys((arg, value, value.strip("'\""), *list_items)):
            if text:
                yield NamedPath(os.path.normpath(text), key.lstrip("-+").lower())
        flag = arg if arg.startswith("-") and not value else ""
