"""Parses JSON that may have comments and trailing commas.

These are replaced with spaces, so that all else keeps its position for error messages, and then
the standard parser reads the text.
"""

import json
import re
from collections import Counter
from functools import partial
from typing import Any, NoReturn

from caliban.config.documents.text import (
    FENCE,
    INVISIBLE,
    MAX_DEPTH,
    TOO_DEEP,
    Document,
    KeyPath,
    Source,
)

# The patterns below match strings first, in order to skip them, and capture what they look for.
# The closing quote is optional, since an unclosed string would otherwise take quadratic time.
_STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?'
_COMMENT = re.compile(rf"{_STRING}|((?://|#)[^\n]*|/\*[\s\S]*?(?:\*/|\Z))")
_TRAILING_COMMA = re.compile(rf"{_STRING}|[\[{{]\s*,|(,)(?=\s*[\]}}])")
_BRACKET = re.compile(rf"{_STRING}|([\[{{])|([\]}}])")
_BAD_NUMBER = re.compile(rf"{_STRING}|(NaN|-?Infinity|[0-9]{{4000}})")
_SEPARATORS = re.compile(r"[\s,:]*")

# Advice for an error, chosen by the text at its position.
_ADVICE_BY_TEXT = (
    (r"\Z", "The file ends too soon. Close every bracket and brace."),
    (r"```", FENCE),
    (r"/\*", "This comment is never closed. End it with */."),
    (r"['\u2018\u2019\u201c\u201d]", 'Use straight double quotes (") around text.'),
    (r"True|False|None|TRUE|FALSE|NULL", "Write true, false or null, in lower case."),
    (r"[\xa0\u200b\ufeff\0]", INVISIBLE),
    (r"\.[0-9]|(?<=[0-9])[.0-9]", "Write numbers like 0.5, 5.0 or 7, or put this in quotes."),
)
# Failing that, advice is chosen by how the standard parser's message begins.
_ADVICE_BY_MESSAGE = (
    ("Expecting ','", "Expected a comma or a closing bracket. Add it before this."),
    ("Expecting ':'", "Expected a colon after the key. Add it."),
    ("Expecting property", "Expected a key. Put it in double quotes."),
    ("Expecting value", "Expected a value. Put text in double quotes."),
    ("Extra data", "There is more after the end. Remove it, or put all the parts in one list."),
    ("Invalid \\", "This backslash starts no escape. Write it twice."),
    ("Invalid control", "The text is not closed, or holds a raw tab. Close it, or write \\t."),
    ("Unterminated", "The text is not closed. Add a double quote."),
)


def parse(source: Source, allow_nan: bool = False) -> Document:
    """Raises UsageError, with the line and column of the mistake.

    With `allow_nan`, it takes `NaN` and `Infinity`, which Python writes although JSON has neither.
    """
    text = _blank_comments_and_commas(source.text)
    if not text.strip():
        raise source.error(0, "There is nothing here. Write {} for no values.")
    repeated_keys: list[str] = []
    make_object = partial(_make_object, repeated_keys)
    parse_constant = float if allow_nan else _refuse_constant
    try:
        value = json.loads(text, parse_constant=parse_constant, object_pairs_hook=make_object)
    except json.JSONDecodeError as error:
        raise source.error(error.pos, _advice(text, error)) from None
    except RecursionError:
        raise source.error(_first_too_deep(text), TOO_DEEP) from None
    except ValueError:
        offset = next((m.start() for m in _BAD_NUMBER.finditer(text) if m[1]), 0)
        raise source.error(offset, "JSON has no such number. Put it in double quotes.") from None
    if _is_deeper(value, MAX_DEPTH):
        raise source.error(_first_too_deep(text), TOO_DEEP)
    return Document(source, value, partial(_locate, text), repeated_keys)


def span_of_value(text: str, key_path: KeyPath) -> tuple[int, int]:
    """Where the value at `key_path` starts and ends, in text that `parse` has accepted."""
    text = _blank_comments_and_commas(text)
    decode = json.JSONDecoder().raw_decode
    start = _locate(text, key_path)
    if isinstance(key_path[-1], str):
        _, end_of_key = decode(text, start)
        start = _skip_separators(text, end_of_key)
    _, end = decode(text, start)
    return start, end


def _make_object(repeated_keys: list[str], pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        counts = Counter(key for key, _ in pairs)
        repeated_keys += [key for key, count in counts.items() if count > 1]
    return members


def _blank_comments_and_commas(text: str) -> str:
    def blank(match: re.Match[str]) -> str:
        extra = match[1]
        if not extra:
            return match[0]
        if extra.startswith("/*") and not extra[2:].endswith("*/"):
            return match[0]  # An unclosed comment is left in, for the parser to report.
        return " " * len(extra)

    # These quick checks spare a large file of plain JSON two slow passes.
    if "/" in text or "#" in text:
        text = _COMMENT.sub(blank, text)
    if re.search(r",\s*[\]}]", text):
        text = _TRAILING_COMMA.sub(blank, text)
    return text


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(name)


def _advice(text: str, error: json.JSONDecodeError) -> str:
    for pattern, advice in _ADVICE_BY_TEXT:
        if re.compile(pattern).match(text, error.pos):
            return advice
    for start, advice in _ADVICE_BY_MESSAGE:
        if error.msg.startswith(start):
            return advice
    return f"{error.msg}."


def _is_deeper(value: Any, levels: int) -> bool:
    if not isinstance(value, list | dict):
        return False
    children = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_deeper(child, levels - 1) for child in children)


def _first_too_deep(text: str) -> int:
    """The offset of the first bracket that is nested past the limit."""
    depth = 0
    for match in _BRACKET.finditer(text):
        if match[1]:
            depth += 1
        elif match[2]:
            depth -= 1
        if depth > MAX_DEPTH:
            return match.start()
    return 0


def _skip_separators(text: str, offset: int) -> int:
    separators = _SEPARATORS.match(text, offset)
    return separators.end() if separators else offset


def _locate(text: str, key_path: KeyPath) -> int:
    """The offset of the value at `key_path`, or of its key if it is a member of an object."""
    decode = json.JSONDecoder().raw_decode
    found = container = _skip_separators(text, 0)
    for step in key_path:
        in_object = text[container] == "{"
        offset, index = _skip_separators(text, container + 1), 0
        while text[offset] not in "]}":
            start, key = offset, index
            if in_object:
                key, offset = decode(text, offset)
                offset = _skip_separators(text, offset)
            if key == step:  # The search goes on, since the last of two equal keys counts.
                found, container = start, offset
            _, end_of_value = decode(text, offset)
            offset = _skip_separators(text, end_of_value)
            index += 1
    return found
