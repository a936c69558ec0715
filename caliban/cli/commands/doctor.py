"""`caliban doctor`."""

from pathlib import Path

from caliban.cli.args.parser import Invocation
from caliban.cli.output import terminal
from caliban.cli.output.json_output import print_list
from caliban.client import Client
from caliban.config.typed import Config
from caliban.errors import UsageError
from caliban.text.terminal_codes import printable


class Flags(Config):
    host: tuple[str, ...]
    json: bool


def main(client: Client, invocation: Invocation) -> int:
    flags = invocation.read(Flags)
    of_launch = {name: value for name, value in invocation.flags.items() if name != "json"}
    if flags.host:
        results = client.hosts.check(Path.cwd(), of_launch)
    elif of_launch.keys() - {"host"}:
        raise UsageError(f"--{min(of_launch.keys() - {'host'})} goes with --host. Add that.")
    else:
        results = client.admin.check_set_up(Path.cwd())
    if flags.json:
        print_list(result._asdict() for result in results)
    else:
        marks = {True: terminal.paint("ok     ", "green"), False: terminal.paint("problem", "red")}
        for result in results:
            print(f"{marks[result.ok]}  {printable(f'{result.check}: {result.message}')}")
    return 0 if all(result.ok for result in results) else 1
