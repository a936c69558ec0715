"""`caliban diff`."""

import json
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from caliban.cli import selection
from caliban.cli.args.parser import Invocation
from caliban.cli.output import terminal
from caliban.cli.output.json_output import print_object
from caliban.cli.output.tables import table
from caliban.client import Client
from caliban.client.values import Selection
from caliban.config.typed import Config
from caliban.results.comparison import Comparison, Pairs
from caliban.results.description import number
from caliban.text.terminal_codes import printable

_LINE_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


class Flags(Config):
    json: bool


def main(client: Client, invocation: Invocation) -> int:
    first, second = (selection.one_job(client, invocation, word) for word in invocation.operands)
    client.results.refresh(Selection(ids=[first, second]))
    comparison = client.results.compare(first, second)
    if invocation.read(Flags).json:
        print_object(asdict(comparison))
    else:
        _print(comparison)
    return 0


def _print(comparison: Comparison) -> None:
    def print_table(title: str, pairs: Pairs, as_text: Callable[[Any], str]) -> None:
        if pairs:
            headers = [title, *(f"JOB {job_id}" for job_id in comparison.jobs)]
            rows = [[name, *map(as_text, pair)] for name, pair in pairs.items()]
            print(table(headers, rows), end="\n\n")

    print_table("PARAMETER", comparison.params, _cell)
    print_table("METRIC", comparison.metrics, number)
    print_table("SET-UP", comparison.setup, _cell)
    print_table("PACKAGE", comparison.packages, _cell)
    for path, lines in comparison.code.items():
        print(terminal.paint(printable(path), "bold"))
        for line in lines:
            print(terminal.paint(printable(line.expandtabs()), _LINE_COLOURS.get(line[:1], "")))
        print()
    parts = {
        "parameters": comparison.params,
        "code": comparison.code,
        "packages": comparison.packages,
    }
    same = [name for name, differences in parts.items() if not differences]
    if same:
        print(f"The same in both: {', '.join(same)}.")
    if not comparison.params and not comparison.code:
        print("What is linked rather than frozen is not compared, unless run had it as --data.")


def _cell(value: Any) -> str:
    if value is None:
        return "-"
    return value if isinstance(value, str) else json.dumps(value)
