"""Replaces values in a TOML file, with a library that keeps its comments and layout."""

from collections.abc import Mapping
from datetime import date, time
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from caliban.config.documents.text import KeyPath, Source
from caliban.errors import UsageError


class TomlEditor:
    def __init__(self, source: Source) -> None:
        self._source = source
        try:
            self.document = _with_dates_as_text(tomlkit.parse(source.text).unwrap())
        except TOMLKitError as error:
            raise UsageError(f"{source.name} is not valid TOML: {error}") from None

    def edited(self, values: Mapping[KeyPath, Any]) -> str:
        document = tomlkit.parse(self._source.text)
        for path, value in values.items():
            container: Any = document
            for step in path[:-1]:
                container = container[step]
            try:
                container[path[-1]] = value
            except TOMLKitError:
                key = ".".join(map(str, path))
                raise UsageError(f"TOML has no null, so {key} cannot be set to that.") from None
        return document.as_string()


def _with_dates_as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_dates_as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_dates_as_text(item) for item in value]
    return value.isoformat() if isinstance(value, date | time) else value
