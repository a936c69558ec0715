"""Gathers options from flags, a profile, the environment and the two settings files."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from caliban.config import home
from caliban.config.documents import jsonc
from caliban.config.documents.text import Document, KeyPath, read_file
from caliban.config.options import Option, Options, paths_relative_to
from caliban.errors import UsageError, suggest

PROJECT_FILE = ".calibanconfig.json"
USER_FILE = "settings.json"
PROFILE_ENV = "CALIBAN_PROFILE"


def gather(
    declared: Iterable[Option], flags: Options, project: Path, profile: str | None = None
) -> dict[str, Any]:
    """The value of every declared option, from the source of highest priority that sets it.

    From the highest, the sources are the flags, the profile, environment variables, the project's
    file, the user's file, and the options' defaults.

    `flags` are already parsed. Relative paths from all other sources start from `project`.
    """
    known = {option.name: option for option in declared}
    files = _read_files(known, project)
    with paths_relative_to(project):
        from_variables = _from_environment(known.values())
    lowest_priority_first = [
        *(file.settings for file in files),
        from_variables,
        *_from_profile(files, profile or os.environ.get(PROFILE_ENV)),
        {name: value for name, value in flags.items() if name in known},
    ]
    values = {name: option.fallback for name, option in known.items()}
    for source in lowest_priority_first:
        values = overlay(known, values, source)
    return values


def every_value(declared: Iterable[Option], name: str, project: Path) -> list[Any]:
    """Each value that a settings file, or any profile in one, gives an option."""
    files = _read_files({option.name: option for option in declared}, project)
    sources = [source for file in files for source in (file.settings, *file.profiles.values())]
    return [source[name] for source in sources if name in source]


def of_profile(declared: Iterable[Option], project: Path, profile: str) -> dict[str, Any]:
    """The values that a profile sets, and no others."""
    files = _read_files({option.name: option for option in declared}, project)
    return {name: value for each in _from_profile(files, profile) for name, value in each.items()}


def project_file_mentions(project: Path, name: str) -> bool:
    path = project / PROJECT_FILE
    return path.exists() and f'"{name}"' in read_file(path).text


def overlay(known: Mapping[str, Option], base: Options, overrides: Options) -> dict[str, Any]:
    """Apply `overrides` to `base`, following each option's `accumulates` and `rivals`."""
    values = dict(base)
    for name, value in overrides.items():
        option = known[name]
        values[name] = [*values[name], *value] if option.accumulates else value
        for rival in option.rivals:
            if value is not False and rival not in overrides and rival in known:
                values[rival] = known[rival].fallback
    return values


def _read_files(known: Mapping[str, Option], project: Path) -> list["_SettingsFile"]:
    """The one of lower priority comes first."""
    paths = (home.path() / USER_FILE, project / PROJECT_FILE)
    with paths_relative_to(project):
        return [_SettingsFile(path, known) for path in paths if path.exists()]


def _from_environment(declared: Iterable[Option]) -> Options:
    values = {}
    for option in declared:
        text = os.environ.get(option.variable)
        if option.parse and text:
            try:
                values[option.name] = option.parse(text)
            except ValueError as error:
                raise UsageError(f"The variable {option.variable} is wrong: {error}.") from None
    return values


def _from_profile(files: list["_SettingsFile"], name: str | None) -> list[Options]:
    if not name:
        return []
    found = [file.profiles[name] for file in files if name in file.profiles]
    if not found:
        names = sorted({name for file in files for name in file.profiles})
        advice = f"Choose from: {', '.join(names)}." if names else f"Add it to {PROJECT_FILE}."
        raise UsageError(f"There is no profile {name!r}. {advice}")
    return found


class _SettingsFile:
    """The parsed settings and profiles of one file. Raises UsageError for any mistake in it."""

    def __init__(self, path: Path, known: Mapping[str, Option]) -> None:
        self._known = known
        self._document: Document = jsonc.parse(read_file(path))
        members = dict(self._object(self._document.value, ()))
        profiles = self._object(members.pop("profiles", {}), ("profiles",))
        self.settings = self._settings(members, ())
        self.profiles = {
            name: self._settings(profile, ("profiles", name)) for name, profile in profiles.items()
        }

    def _object(self, value: Any, key_path: KeyPath) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise self._document.error(key_path, 'Expected an object, such as {"parallel": 2}.')
        return value

    def _settings(self, members: Any, key_path: KeyPath) -> Options:
        settings = {}
        for key, value in self._object(members, key_path).items():
            name = key.replace("-", "_")
            if name not in self._known:
                advice = suggest(name, self._known) or " Settings are named like the flags of run."
                raise self._document.error(
                    (*key_path, key), f"There is no setting {key!r}.{advice}"
                )
            try:
                settings[name] = _convert(self._known[name], value)
            except ValueError as error:
                raise self._document.error((*key_path, key), f"{key}: {error}.") from None
        return settings


def _convert(option: Option, value: Any) -> Any:
    """Parse a setting's JSON value, as its flag would be parsed. Raises ValueError."""
    if value is None:
        return option.fallback
    if option.from_json:
        return option.from_json(value)
    if option.parse is None:
        if not isinstance(value, bool):
            raise ValueError("expected true or false")
        return value
    if not option.repeatable:
        return option.parse(_as_flag_text(value))
    if isinstance(value, dict) and "=" in option.metavar:
        # An option that takes KEY=VALUE, such as --env, can be written as an object.
        value = [f"{key}={_as_comma_list(item)}" for key, item in value.items()]
    items = value if isinstance(value, list) else [value]
    return [option.parse(_as_flag_text(item)) for item in items]


def _as_comma_list(value: Any) -> str:
    if not isinstance(value, list):
        return _as_flag_text(value)
    return ",".join(_as_flag_text(item).replace(",", "\\,") for item in value)


def _as_flag_text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError("expected text or a number")
    return str(value)
