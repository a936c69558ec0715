"""The closing summary: how the jobs ended, where their outputs are, and what to type next."""

from collections.abc import Sequence

from caliban.cli.output import terminal
from caliban.client import Client
from caliban.client.launching import LaunchInfo
from caliban.client.values import Selection
from caliban.client.watch import Ending, Progress, Watch
from caliban.states import UNSUCCESSFUL
from caliban.text import phrases
from caliban.text.terminal_codes import printable

_TOP_ROWS = 5
_READING_SECONDS = 5.0


def exit_code(progress: Progress) -> int:
    return 0 if progress.all_succeeded else 1


def how_to_return(launches: Sequence[LaunchInfo]) -> str:
    """For when a command leaves jobs running."""
    names = {launch.xgroup for launch in launches}
    xgroup = names.pop() if len(names) == 1 else None
    steps = {
        "See them": _command("status", xgroup),
        "Wait for them": _command("wait", xgroup),
        "Stop them": _command("stop", xgroup),
    }
    duties = list(dict.fromkeys(duty for launch in launches for duty in launch.work_left_here))
    if not duties:
        return f"The jobs carry on.\n{_aligned(steps)}"
    return (
        f"Submitted jobs carry on, but this machine must stay awake and connected for "
        f"{', '.join(duties)}. With --host, a machine that stays on does that.\n{_aligned(steps)}"
    )


def print_ending(client: Client, watch: Watch, progress: Progress) -> None:
    ending = watch.ending()
    if ending is None:
        print("No jobs are left; they have been deleted.")
        return
    other_jobs = ending.group_size - progress.total
    steps = {}
    outputs = _where_outputs_are(ending, progress)
    if outputs:
        steps["Outputs"] = outputs
    if progress.total > 1:
        steps["All jobs"] = _command("status", ending.xgroup)
        steps |= _print_top_results(client, watch.selection, ending.xgroup, other_jobs <= 0)
    steps["Details"] = f"caliban show {ending.example.id}"
    steps |= _ways_to_go_on(ending, progress)

    headline = phrases.counts(progress.counts)
    if progress.stopped_early:
        headline += f" ({progress.stopped_early:,} early, as losing)"
    if ending.xgroup:
        headline = f"{printable(ending.xgroup)}: {headline}"
    headline = terminal.paint(f"{headline}.", "bold")
    if ending.xgroup and other_jobs > 0:
        headline += f" The group has {phrases.plural(other_jobs, 'other job')}."
    print(headline)
    print(_aligned(steps))
    _warn_of_writes(ending)
    for problem in ending.notification_problems:
        terminal.notice(problem)


def _ways_to_go_on(ending: Ending, progress: Progress) -> dict[str, str]:
    steps = {}
    if progress.is_paused:
        steps["Go on"] = _command("resume", ending.xgroup)
    unsuccessful = sum(progress.counts.get(status, 0) for status in UNSUCCESSFUL)
    if ending.xgroup and unsuccessful > progress.stopped_early:
        steps["Run again"] = _command("resubmit", ending.xgroup)
        if ending.is_project_gone:
            steps["Run again"] += " --same_code"
    if ending.timed_out:
        jobs = " ".join(map(str, ending.timed_out))
        if len(ending.timed_out) > _TOP_ROWS and ending.xgroup:
            jobs = f"{phrases.group_flag(ending.xgroup)} --where reason=timeout"
        steps["Keep the files"] = f"caliban resubmit --keep_outputs {jobs}"
        steps["Next time"] = "--retries N --retry_on timeout does that by itself"
    return steps


def _warn_of_writes(ending: Ending) -> None:
    if ending.parent_files:
        paths = phrases.listed([f"../{name}" for name in ending.parent_files])
        notice = f"What was written to {paths} is among the outputs, in the folder _parent."
        terminal.notice(printable(notice))
    if ending.contested_paths:
        example = phrases.shell(ending.contested_paths[:1])
        notice = (
            f"Jobs may have overwritten each other's {phrases.listed(ending.contested_paths)} in "
            "the project: it is linked, and changed during more than one job. To keep them apart, "
            f"use --output {example}, or --freeze {example} if they also read it."
        )
        terminal.notice(printable(notice))


def _where_outputs_are(ending: Ending, progress: Progress) -> str | None:
    job = ending.example
    if ending.jobs_folder is None or job.output_dir is None:
        return f"caliban fetch {job.id}" if ending.can_fetch_outputs else None
    if progress.total == 1:
        return phrases.path(job.output_dir)
    pattern = phrases.path(ending.jobs_folder / "JOB/outputs")
    if ending.has_retries:
        return f"{pattern} (a retry's are in the first attempt's)"
    return pattern


def _print_top_results(
    client: Client, selection: Selection, xgroup: str | None, is_whole_group: bool
) -> dict[str, str]:
    """Returns what to type next about them."""
    notices = client.results.read_metrics(selection, seconds=_READING_SECONDS)
    table = client.results.table(selection)
    steps = {}
    if table.metrics:
        from caliban.cli.output import results

        if table.mean_over:
            print(results.settings_table(table, table.settings[:_TOP_ROWS]))
        else:
            print(results.jobs_table(table, table.jobs[:_TOP_ROWS]))
        print(results.ranking(table), *results.folder_means(table), "", sep="\n")
        steps["Results"] = _command("results", xgroup)
        trials = table.trials()
        # Unread logs could hold a better result.
        if trials and not notices:
            if table.is_search:
                print(f"The winner: {results.best_trial(table)}", end="\n\n")
            title = "Rerun the best" if is_whole_group else "Rerun the best of these"
            steps[title] = f"caliban resubmit --same_code {trials[0].jobs[0].id}"
    for notice in (*client.results.warnings(selection, table), *notices):
        terminal.notice(notice)
    return steps


def _command(name: str, xgroup: str | None) -> str:
    return f"caliban {name} {phrases.group_flag(xgroup)}" if xgroup else f"caliban {name}"


def _aligned(steps: dict[str, str]) -> str:
    width = max(map(len, steps)) + 2
    return "\n".join(f"  {title + ':':<{width}}{text}" for title, text in steps.items())
