"""`caliban fetch`."""

from pathlib import Path
from typing import NamedTuple

from caliban.cli import selection
from caliban.cli.args.parser import Invocation
from caliban.cli.output import terminal
from caliban.cli.output.json_output import print_list, print_object
from caliban.client import Client, selectors
from caliban.client.values import Job
from caliban.config.typed import Config
from caliban.errors import UsageError
from caliban.text import phrases

# The default is an output folder, which later sweeps will not take for code.
_DEFAULT_FOLDER = "outputs"


class Flags(Config):
    xgroup: tuple[str, ...]
    files: tuple[str, ...]
    dry_run: bool
    yes: bool
    json: bool


class Fetched(NamedTuple):
    id: int
    folder: Path
    files: list[str]


def main(client: Client, invocation: Invocation) -> int:
    flags = invocation.read(Flags)
    words, folder = _read_operands(invocation.operands, flags)
    query = selection.job_query(invocation, words)
    jobs = client.jobs.select(query)
    client.jobs.refresh_unless_busy(jobs)
    if words and selectors.stands_for_one(words[0]):
        ids = client.jobs.ids(jobs)
        if len(ids) == 1:
            job = client.jobs.get(ids[0])
            fetched = _fetch(client, job, Path(folder or f"{_DEFAULT_FOLDER}/job-{job.id}"), flags)
            if flags.json:
                print_object(fetched._asdict())
            return _exit_code([fetched], flags)

    newest = list(client.jobs.iterate(jobs if words else jobs.newest()))
    waiting = [job.id for job in newest if not job.started]
    if waiting:
        terminal.notice(f"Passing over {phrases.job_ids(waiting)}: not started.")
    top = Path(folder or _DEFAULT_FOLDER)
    several = [_fetch(client, job, top / f"job-{job.id}", flags) for job in newest if job.started]
    if flags.json:
        print_list(each._asdict() for each in several)
    return _exit_code(several, flags)


def _read_operands(operands: list[str], flags: Flags) -> tuple[list[str], str | None]:
    """The word for the jobs, if there is one, and the folder. After `-g`, both are optional."""
    if not operands and not flags.xgroup:
        raise UsageError("JOB is missing. Name a job, or a group with -g.")
    names_no_job = len(operands) < 2 and not any(map(selectors.is_selector, operands))
    words = [] if flags.xgroup and names_no_job else operands[:1]
    return words, next(iter(operands[len(words) :]), None)


def _fetch(client: Client, job: Job, target: Path, flags: Flags) -> Fetched:
    def confirm_replace(paths: list[str]) -> None:
        if not flags.yes:
            terminal.confirm(f"Replace {phrases.listed(paths)} in {target}?")

    names = client.files.fetch(
        job.id,
        target.absolute(),
        dry_run=flags.dry_run,
        confirm_replace=confirm_replace,
        globs=flags.files,
    )
    if not flags.json:
        print(_outcome(job, names, target, flags))
    return Fetched(job.id, target.absolute(), names)


def _outcome(job: Job, names: list[str], target: Path, flags: Flags) -> str:
    if not names:
        return (
            f"Job {job.id} has no such files."
            if flags.files
            else f"Job {job.id} has written no files."
        )
    verb = "Would copy" if flags.dry_run else "Copied"
    outcome = f"{verb} {phrases.plural(len(names), 'file')} to {phrases.path(target)}."
    return outcome if job.status.is_terminal() else f"{outcome} The job is still running."


def _exit_code(fetched: list[Fetched], flags: Flags) -> int:
    if flags.files and not any(each.files for each in fetched):
        terminal.error(f"--files {phrases.shell(flags.files)} matches nothing. See caliban show.")
        return UsageError.exit_code
    return 0
