"""`--params_file`: sets values in a YAML, JSON or TOML file, and changes nothing else."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import PurePath
from typing import Any, Protocol

from caliban.config.documents.text import KeyPath, Source
from caliban.errors import UsageError, suggest
from caliban.sweep.inputs import FileValue
from caliban.sweep.values import as_param

_MAX_CHARACTERS = 2**20
_MAX_KEYS = 20_000  # Aliases can make a small YAML file stand for a vast document.
_SWITCH_WORDS = {"yes": True, "on": True, "no": False, "off": False}
# Text that stands in for a value of any type, as in the files of Hydra, DeepSpeed and SpeechBrain.
_PLACEHOLDER = re.compile(r"\$\{.*\}|\?\?\?|<.*>|auto|none|null|default", re.IGNORECASE)


class Editor(Protocol):
    """One format. Its constructor takes a `Source`, and raises UsageError if that is not valid."""

    document: Any  # Made of dicts, lists, text, numbers, booleans and None.

    def edited(self, values: Mapping[KeyPath, Any]) -> str:
        """The text with these values in place of those that it has. Raises UsageError."""


class ParamsFile:
    """Its keys are dotted paths, such as `optim.lr`, or `layers.0.width` within a list."""

    def __init__(self, source: Source) -> None:
        """Raises UsageError."""
        if len(source.text) > _MAX_CHARACTERS:
            raise UsageError(f"{source.name} is over the limit of 1 MB for --params_file.")
        self._name = source.name
        self._editor = _editor_class(source.name)(source)
        if not isinstance(self._editor.document, dict):
            raise UsageError(f"{source.name} must hold keys with values, such as `lr: 0.1`.")
        self._entries: dict[str, tuple[KeyPath, Any]] = {}
        for count, (path, value) in enumerate(_walk(self._editor.document, ())):
            if count == _MAX_KEYS:
                raise UsageError(f"{source.name} is over the limit of {_MAX_KEYS:,} keys.")
            self._entries[".".join(map(str, path))] = (path, value)

    def values(self) -> dict[str, Any]:
        """Its parameters, as strict JSON. A list counts as one."""
        return {
            key: as_param(value, numeric=False)
            for key, (path, value) in self._entries.items()
            if not isinstance(value, dict) and all(isinstance(step, str) for step in path)
        }

    def edited(self, values: Mapping[str, FileValue]) -> str:
        """The file's text with these values. Raises UsageError for a key that it lacks."""
        replacements = {}
        for key, value in values.items():
            if key not in self._entries:
                raise self._unknown_key(key)
            outer = next((other for other in values if key.startswith(f"{other}.")), None)
            if outer:
                raise UsageError(f"The sweep sets both {outer} and {key} within it. Drop one.")
            path, old = self._entries[key]
            replacements[path] = _typed_like(old, value)
        return self._editor.edited(replacements)

    def _unknown_key(self, key: str) -> UsageError:
        nested = [other for other in self._entries if other.endswith(f".{key}")]
        advice = f" Did you mean {nested[0]}?" if nested else suggest(key, self._entries)
        advice = advice or " Add it there first. Write a nested key with dots, as in optim.lr."
        return UsageError(f"{self._name} has no key {key!r}.{advice}")


def _editor_class(name: str) -> Callable[[Source], Editor]:
    suffix = PurePath(name).suffix.lower()
    if suffix in (".yaml", ".yml"):
        from caliban.sweep.params_file.yaml_editor import YamlEditor

        return YamlEditor
    if suffix in (".json", ".jsonc"):
        from caliban.sweep.params_file.json_editor import JsonEditor

        return JsonEditor
    if suffix == ".toml":
        from caliban.sweep.params_file.toml_editor import TomlEditor

        return TomlEditor
    raise UsageError(f"--params_file {name}: its name must end in .yaml, .yml, .json or .toml.")


def _walk(node: Any, path: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    children = node.items() if isinstance(node, dict) else enumerate(node)
    for step, child in children:
        yield (*path, step), child
        if isinstance(child, dict | list):
            yield from _walk(child, (*path, step))


def _typed_like(old: Any, new: FileValue) -> Any:
    """A sweep's value, as the type that the file had there if it can be read as that.

    So `3.10` stays text where the file had text, and `1e-4` is a number where it had a number.
    """
    value, text = new
    if value is None or isinstance(value, bool | list):
        return value
    if isinstance(old, str):
        if not _PLACEHOLDER.fullmatch(old):
            return text
        old = None
    if isinstance(old, bool) and text.lower() in _SWITCH_WORDS:
        return _SWITCH_WORDS[text.lower()]
    if isinstance(old, list | dict) or (old is None and text.startswith(("[", "{"))):
        from caliban.sweep.params_file.yaml_editor import YamlEditor

        return YamlEditor(Source(f"The value {text!r}", text)).document
    try:
        number = float(text)
    except ValueError:
        return text
    if isinstance(old, float):
        return number
    if isinstance(value, int):
        return value  # A float could not hold every digit of a large one.
    is_whole = math.isfinite(number) and number.is_integer()
    return int(number) if is_whole and (isinstance(old, int) or text.isdigit()) else number
