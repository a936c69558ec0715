"""Replaces values in a YAML file. Every other character stays as it is.

Loading and dumping would change indentation and quoting, and would refuse the custom tags that many
training configs have. So this only parses the file into events, which say where each value is.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from caliban.config.documents.text import MAX_DEPTH, TOO_DEEP, KeyPath, Source

# These are the words of YAML 1.1, since most scripts read their files with PyYAML.
_WORDS = {
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
    **dict.fromkeys(("null", "~", ""), None),
    ".inf": math.inf,
    "-.inf": -math.inf,
    ".nan": math.nan,
}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9_]{0,99})")
_FLOAT = re.compile(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?")
_INDICATOR = re.compile(r"(?:\s|#.*\n)*[:-]")
_MERGE_KEY = "<<"


@dataclass
class _Node:
    """A value, and where it is in the text."""

    value: Any
    start: int
    end: int
    anchor: str | None = None
    is_block: bool = False  # Its items are on lines of their own, rather than in brackets.
    key_end: int | None = None  # For a value in a mapping, where its key ends.
    # Those that are written within it, rather than taken from an anchor.
    children: dict[str | int, "_Node"] = field(default_factory=dict)
    merge_key: "_Node | None" = None


class YamlEditor:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._anchors: dict[str, Any] = {}
        try:
            parsed = list(YAML(typ="safe", pure=True).parse(source.text))
        except YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            problem = getattr(error, "problem", None) or "it has a character that is not allowed"
            raise source.error(mark.index if mark else 0, f"This is not YAML: {problem}.") from None
        starts = [event for event in parsed if isinstance(event, events.DocumentStartEvent)]
        if len(starts) > 1:
            raise source.error(starts[1].start_mark.index, "A second document starts. Keep one.")
        remaining = iter(parsed[2:])  # What follows the starts of the stream and of the document.
        self._root = self._read(next(remaining), remaining, 0) if starts else _Node(None, 0, 0)
        self.document = self._root.value

    def edited(self, values: Mapping[KeyPath, Any]) -> str:
        text = self._source.text
        splices = [self._splice(path, _as_yaml(value)) for path, value in values.items()]
        for start, end, new_text in sorted(splices, reverse=True):
            text = text[:start] + new_text + text[end:]
        return text

    def _splice(self, path: KeyPath, new_text: str) -> tuple[int, int, str]:
        """The start and end of the text to replace, and what to put there."""
        node = self._root
        for depth, step in enumerate(path):
            if step in node.children:
                node = node.children[step]
            elif node.merge_key and depth == len(path) - 1:
                return self._override_merged(node, f"{json.dumps(step)}: {new_text}")
            else:
                raise self._source.error(
                    node.start,
                    f"{'.'.join(map(str, path))} comes from an anchor, so it cannot change alone. "
                    "Sweep the key that has the anchor, or write the value out here.",
                )
        if node.anchor:  # Its aliases get the new value too, as after an edit by hand.
            new_text = f"&{node.anchor} {new_text}"
        if node.key_end is not None and node.is_block:
            return node.key_end, node.end, f": {new_text}"
        if node.start == node.end:
            return node.start, node.end, f" {new_text}"
        return node.start, node.end, new_text

    def _override_merged(self, mapping: _Node, entry: str) -> tuple[int, int, str]:
        """Add an entry before the mapping's `<<`. A mapping's own keys win over merged ones."""
        assert mapping.merge_key
        position = mapping.merge_key.start
        column = position - self._source.text.rfind("\n", 0, position) - 1
        separator = "\n" + " " * column if mapping.is_block else ", "
        return position, position, entry + separator

    def _read(self, event: Any, remaining: Iterator[Any], depth: int) -> _Node:
        """The node that starts with this event."""
        start, end = event.start_mark.index, event.end_mark.index
        if depth > MAX_DEPTH:
            raise self._source.error(start, TOO_DEEP)
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._source.error(start, f"There is no anchor &{event.anchor} above this.")
            return _Node(self._anchors[event.anchor], start, end)
        if isinstance(event, events.ScalarEvent):
            # A scalar that starts with | or > ends after its last line break.
            node = _Node(_scalar(event), start, start + len(self._source.text[start:end].rstrip()))
        else:
            node = self._read_collection(event, remaining, depth)
        if event.anchor:
            self._anchors[event.anchor] = node.value
        return replace(node, anchor=event.anchor)

    def _read_collection(self, start: Any, remaining: Iterator[Any], depth: int) -> _Node:
        items: list[_Node] = []
        event = next(remaining)
        while not isinstance(event, events.CollectionEndEvent):
            item = self._read(event, remaining, depth + 1)
            if item.start == item.end:
                # The parser places an empty value at whatever follows it. It belongs just after
                # its own colon or dash.
                after = items[-1].end if items else start.start_mark.index
                indicator = _INDICATOR.match(self._source.text, after)
                item.start = item.end = indicator.end() if indicator else after
            items.append(item)
            event = next(remaining)
        is_block = not start.flow_style
        end = items[-1].end if is_block else event.end_mark.index
        node = _Node([item.value for item in items], start.start_mark.index, end, is_block=is_block)
        if isinstance(start, events.SequenceStartEvent):
            node.children = dict(enumerate(items))
            return node

        merged: dict[str, Any] = {}
        for key, item in zip(items[::2], items[1::2], strict=True):
            name = self._source.text[key.start : key.end]  # As written, even if it is `on` or `1`.
            if name == _MERGE_KEY:
                node.merge_key = key
                for other in item.value if isinstance(item.value, list) else [item.value]:
                    merged = {**other, **merged} if isinstance(other, dict) else merged
            else:
                name = key.value if isinstance(key.value, str) else name
                node.children[name] = replace(item, key_end=key.end)
        node.value = merged | {str(name): child.value for name, child in node.children.items()}
        return node


def _scalar(event: Any) -> Any:
    text = event.value
    if event.style or str(event.tag).endswith(":str"):
        return text
    if _INTEGER.fullmatch(text):
        return int(text.replace("_", ""))
    if _FLOAT.fullmatch(text):
        return float(text)
    return _WORDS.get(text.lower(), text)


def _as_yaml(value: Any) -> str:
    """One line that every YAML library reads as this value."""
    if isinstance(value, list):
        return f"[{', '.join(map(_as_yaml, value))}]"
    if isinstance(value, dict):
        entries = (f"{_as_yaml(key)}: {_as_yaml(item)}" for key, item in value.items())
        return "{" + ", ".join(entries) + "}"
    if isinstance(value, str):
        # JSON would write a character such as an emoji as two escapes, which YAML does not join.
        quoted = json.dumps(value, ensure_ascii=False)
        return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in quoted)
    if not isinstance(value, float):
        return json.dumps(value)
    if not math.isfinite(value):
        return repr(value).replace("inf", ".inf").replace("nan", ".nan")
    # PyYAML reads 1e-05 as text. It wants a decimal point as well.
    return re.sub(r"^(-?[0-9]+)e", r"\1.0e", repr(value))
