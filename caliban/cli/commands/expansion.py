"""Prints the points of an experiment config, in a form that is itself a config."""

import sys
from pathlib import Path
from typing import Any

from caliban.cli.args.parser import Invocation
from caliban.cli.output import terminal
from caliban.cli.output.json_output import print_list
from caliban.client import Client
from caliban.config.typed import Config
from caliban.sweep.cells import Cell
from caliban.sweep.values import MultipleArgs
from caliban.text.terminal_codes import printable


class Flags(Config):
    pprint: bool
    print_flags: bool
    trials: int | None
    search_seed: int


def main(client: Client, invocation: Invocation) -> int:
    flags = invocation.read(Flags)
    stdin = sys.stdin.buffer if sys.stdin else None
    sweep = client.planner.expand(
        invocation.operands[0], Path(), stdin, flags.trials, flags.search_seed
    )
    if flags.print_flags:
        for cells in sweep.cells():
            line = " ".join(arg for cell in cells.values() for arg in cell.args)
            print(printable(line) if terminal.is_terminal() else line)
    else:
        points = (
            {name: _as_config(cell) for name, cell in cells.items()} for cells in sweep.cells()
        )
        print_list(points, indent=2 if flags.pprint else None)
    return 0


def _as_config(cell: Cell) -> Any:
    return {"args": cell.param} if isinstance(cell.value, MultipleArgs) else cell.param
