"""Shell completion. argcomplete works from an argparse parser, so this builds one."""

import argparse
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import argcomplete

from caliban.cli.args.command import Command
from caliban.cli.args.grammar import COMMANDS
from caliban.client import Client
from caliban.errors import CalibanError

_WORDS = ("best", "last", "all")


def complete() -> None:
    """Answer the shell's request for completions, and exit."""
    parser = argparse.ArgumentParser("caliban")
    # The subcommands that can follow each sequence of words, such as ("cluster", "job").
    subcommands: dict[tuple[str, ...], Any] = {(): parser.add_subparsers()}
    for command in COMMANDS.values():
        *family, last_word = command.name.split()
        prefix: tuple[str, ...] = ()
        for word in family:
            if (*prefix, word) not in subcommands:
                subcommands[(*prefix, word)] = subcommands[prefix].add_parser(word).add_subparsers()
            prefix = (*prefix, word)
        _add_arguments(subcommands[prefix].add_parser(last_word, help=command.summary), command)
    argcomplete.autocomplete(parser, always_complete_options=False)


def _add_arguments(parser: Any, command: Command) -> None:
    operands = parser.add_argument("operands", nargs="*")
    if "JOB" in command.operands:
        operands.completer = _from_history(_selectors)
    for option in command.all_options().values():
        flags = filter(None, (option.short, f"--{option.name}"))
        action = "store" if option.parse else "store_true"
        argument = parser.add_argument(*flags, action=action, help=option.help.replace("%", "%%"))
        if option.metavar == "JOB":
            argument.completer = _from_history(_selectors)
        elif option.name == "xgroup":
            argument.completer = _from_history(lambda client, _: client.labels.group_names())
        elif option.name == "tag":
            argument.completer = _from_history(lambda client, _: client.labels.tag_names())


def _selectors(client: Client, typed: str) -> list[str]:
    """Until a slash has been typed, each group is offered once."""
    if "/" in typed:
        groups = [f"{name}/{word}" for name in client.labels.group_names() for word in _WORDS]
        return [*groups, *(f"{name}/" for name in client.labels.group_names() if "/" in name)]
    tags = [f"tag:{name}" for name in client.labels.tag_names()]
    return ["best", "last", *tags, *(f"{name}/" for name in client.labels.group_names())]


def _from_history(words: Callable[[Client, str], list[str]]) -> Callable[..., list[str]]:
    def completer(prefix: str, **_: object) -> list[str]:
        with suppress(CalibanError), Client(notify=lambda _: None) as client:
            if client.has_history():
                return words(client, prefix)
        return []

    return completer
