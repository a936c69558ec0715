"""Replaces values in a JSON file. Every other character stays as it is."""

import json
from collections.abc import Mapping
from typing import Any

from caliban.config.documents import jsonc
from caliban.config.documents.text import KeyPath, Source


class JsonEditor:
    def __init__(self, source: Source) -> None:
        self._text = source.text
        self.document = jsonc.parse(source, allow_nan=True).value

    def edited(self, values: Mapping[KeyPath, Any]) -> str:
        text = self._text
        for path, value in values.items():
            start, end = jsonc.span_of_value(text, path)
            text = text[:start] + json.dumps(value) + text[end:]
        return text
