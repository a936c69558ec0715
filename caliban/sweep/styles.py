"""Turns one key and its value into arguments. There is a function for each `--arg_style`."""

import re
from collections.abc import Callable
from typing import Any

from caliban.config.documents.bare import Bare
from caliban.errors import UsageError
from caliban.sweep.values import MultipleArgs, spell

Style = Callable[[str, Any], list[str]]
ENV = "env"  # The style that passes a value as a variable, and so has no entry in `STYLES`.
_VARIABLE_NAME = re.compile("[A-Za-z_][A-Za-z0-9_]*")


def flag_name(key: str) -> str:
    """A key such as `-b` is a flag already. As in Google's Caliban, `--b` gets two more dashes."""
    return key if re.match("-[^-]", key) else f"--{key}"


def variable(key: str, value: Any) -> str | None:
    """The text of the environment variable. Null leaves it unset. Raises UsageError."""
    if not _VARIABLE_NAME.fullmatch(key):
        raise UsageError(
            f"With --arg_style env, {key!r} would be a variable's name. Use only letters, digits "
            "and underscores."
        )
    if key.startswith("CALIBAN_") or key == "CUDA_VISIBLE_DEVICES":
        raise UsageError(f"Caliban sets {key} for each job, so it cannot be swept.")
    if isinstance(value, bool):
        return "true" if value else "false"
    return None if value is None else spell(value)


def flag(key: str, value: Any) -> list[str]:
    """`--k 5`. True is a bare `--k`, and false and null are left out."""
    if isinstance(value, bool):
        return [flag_name(key)] if value else []
    return _value(key, value)


def _value(key: str, value: Any) -> list[str]:
    """`--k 5` and `--k True`. Null is left out."""
    if value is None:
        return []
    if isinstance(value, MultipleArgs):
        return [flag_name(key), *map(spell, value.items)]
    return [flag_name(key), spell(value)]


def _equals(key: str, value: Any) -> list[str]:
    """`--k=5` and `--k=True`. Null is left out."""
    if isinstance(value, MultipleArgs):
        raise UsageError(
            f'{key!r} has several "args", which --arg_style equals cannot pass. '
            "Use --arg_style value, or write them as one text."
        )
    return [] if value is None else [f"{flag_name(key)}={spell(value)}"]


def _hydra(key: str, value: Any) -> list[str]:
    """`k=5`, `k=true` and `k=null`, in the grammar of Hydra's overrides."""
    return [f"{key}={_for_hydra(value)}"]


_HYDRA_WORD = r"[A-Za-z0-9_./:+@-]+"
_HYDRA_BARE = re.compile(rf"{_HYDRA_WORD}|\[(?:{_HYDRA_WORD}(?:, ?{_HYDRA_WORD})*)?\]")
# Unquoted, Hydra would read these as something other than text.
_HYDRA_LITERAL = re.compile(
    r"true|false|null|[-+]?(?:inf|nan|\.?[0-9][0-9_.]*(?:e[-+]?[0-9_]+)?)", re.IGNORECASE
)


def _for_hydra(value: Any) -> str:
    if isinstance(value, MultipleArgs):
        value = value.items
    if isinstance(value, list):
        return f"[{','.join(map(_for_hydra, value))}]"
    if isinstance(value, dict):
        members = (f"{key}:{_for_hydra(item)}" for key, item in value.items())
        return "{" + ",".join(members) + "}"
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower()
    if isinstance(value, Bare) and _HYDRA_BARE.fullmatch(value):
        return value
    if re.fullmatch(_HYDRA_WORD, value) and not _HYDRA_LITERAL.fullmatch(value):
        return value
    return _quote_for_hydra(value)


def _quote_for_hydra(text: str) -> str:
    # Hydra takes backslashes literally, except just before a quote, where they must be doubled.
    # That includes the closing quote.
    doubled = re.sub(r"(?<!\\)(\\+)(?='|\Z)", r"\1\1", text)
    return "'" + doubled.replace("'", "\\'") + "'"


STYLES: dict[str, Style] = {"flag": flag, "value": _value, "equals": _equals, "hydra": _hydra}
