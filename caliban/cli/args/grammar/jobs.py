"""The commands that start, show, change and remove jobs."""

from caliban.cli.args.command import Command
from caliban.cli.args.grammar.shared import (
    ALL_USERS,
    DRY_RUN,
    JSON,
    PROFILE,
    SCOPE,
    USER,
    WHERE,
    XGROUP,
    YES,
)
from caliban.client import options as client_options
from caliban.config import follow_up, launch_options, options
from caliban.config.flags import SHORTENABLE_RUN_FLAGS
from caliban.config.launch_options import DETACH, STOP_ON_EXIT
from caliban.config.options import Option
from caliban.states import JobStatus


def _states(text: str) -> list[str]:
    return [options.one_of(*JobStatus.__members__)(word.strip()) for word in text.split(",")]


_CHANGING_JOBS = (XGROUP, WHERE, DRY_RUN, YES, JSON)
_GLOB_HELP = "Repeat it for several."
_YES_TO_RUN = "Do not ask before running jobs that are modelled on another user's."
_MOST_USED_TO_RUN = (
    "sweep experiment_config xgroup parallel platform gpus timeout retries minimize maximize "
    "detach dry_run"
)

COMMANDS = (
    Command(
        name="run",
        summary="Run a script, or a sweep of it, and follow it to the end.",
        operands="[MODULE] [-- ARGS]",
        options=(*follow_up.OPTIONS, DRY_RUN, YES._replace(help=_YES_TO_RUN), JSON, PROFILE),
        load_options=client_options.of_run,
        shortenable=SHORTENABLE_RUN_FLAGS,
        most_used=_MOST_USED_TO_RUN,
        examples=(
            "caliban run train.py -- --epochs 5",
            "caliban run -g tune --sweep lr=1e-3,1e-2 --sweep seed=1,2 --parallel 2 train.py",
            "caliban run --sweep 'lr=loguniform(1e-5,1e-2)' --trials 20 train.py",
            "caliban run --host gpu1 --sweep lr=1e-3,1e-2 --parallel auto train.py",
            "caliban run --platform slurm --gpus 1 --experiment_config sweep.yaml train.py",
            "caliban run --like tune/best:2 --sweep 'seed=range(1,6)'",
            "caliban run -g long --from tune/best -- --resume out/last.pt --epochs 100",
        ),
    ),
    Command(
        name="status",
        summary="Show groups and their jobs.",
        operands="[JOB...]",
        options=(
            XGROUP,
            WHERE,
            USER,
            ALL_USERS,
            Option("max_jobs", "Show the newest N jobs; 0 is all.", options.count, "N"),
            Option(
                "state",
                "Show only the jobs in these states.",
                parse=_states,
                metavar="A,B",
                repeatable=True,
            ),
            Option("watch", "Keep the report up to date until Ctrl-C."),
            Option("cached", "Show what the history holds, without asking any platform."),
            JSON,
        ),
        shortenable="xgroup max_jobs",
    ),
    Command(name="show", summary="Show one job in full.", operands="JOB", options=(*SCOPE, JSON)),
    Command(
        name="logs",
        summary="Print a job's output.",
        operands="JOB",
        options=(
            *SCOPE,
            Option("follow", "Keep printing until the job ends.", short="-f"),
            Option("tail", "Start N lines from the end.", options.count, "N", short="-n"),
            Option("raw", "Print the bytes as they were written."),
            Option(
                "replica",
                "Print the output of this replica of a distributed job (default: the lead).",
                parse=options.text,
                metavar="NAME",
            ),
            Option(
                "all_replicas", "Print the output of every replica, with its name on each line."
            ),
        ),
    ),
    Command(
        name="fetch",
        summary="Copy a job's outputs here; or those of several, each into DIR/job-ID.",
        operands="[JOB] [DIR]",
        options=(
            XGROUP,
            WHERE,
            USER,
            follow_up.FILES._replace(help=f"Copy only the outputs that match this. {_GLOB_HELP}"),
            DRY_RUN,
            YES,
            JSON,
        ),
        examples=("caliban fetch best", "caliban fetch -g tune --files '*.png' figures"),
    ),
    Command(
        name="checkout",
        summary="Write a job's frozen code to a folder.",
        operands="JOB [DIR]",
        options=(*SCOPE, DRY_RUN, JSON),
    ),
    Command(
        name="wait",
        summary="Wait for jobs to end, and exit as run would.",
        operands="[JOB...]",
        options=(
            XGROUP,
            WHERE,
            USER,
            Option("timeout", "Give up after this long.", options.duration, "TIME"),
            JSON,
        ),
    ),
    Command(
        name="stop",
        summary="Stop queued and running jobs; with none named, all of yours.",
        operands="[JOB...]",
        options=(
            *_CHANGING_JOBS,
            USER,
            Option(
                "grace",
                "The time from SIGTERM to SIGKILL (default: that of the launch, usually 10s).",
                parse=options.duration,
                metavar="TIME",
            ),
        ),
        shortenable="xgroup dry_run",
    ),
    Command(
        name="resubmit",
        summary="Run failed, stopped and lost jobs again.",
        operands="[JOB...]",
        options=(
            *_CHANGING_JOBS,
            Option("all_jobs", "Include the jobs that succeeded."),
            Option("same_code", "Use the recorded code, rather than today's."),
            Option("keep_outputs", "Go on in the outputs so far, as an automatic retry does."),
            DETACH,
            STOP_ON_EXIT,
        ),
        load_options=client_options.of_resubmit,
        shortenable="xgroup dry_run all_jobs project_id cloud_key",
        examples=(
            "caliban resubmit -g tune",
            "caliban resubmit --same_code --timeout 8h 17",
        ),
    ),
    Command(
        name="pause",
        summary="Start no more jobs from a queue, and let the running ones finish.",
        operands="[JOB...]",
        options=(XGROUP, WHERE, DRY_RUN, JSON),
    ),
    Command(
        name="resume",
        summary="Go on with a queue that is paused or whose supervisor died, or change its limit.",
        operands="[JOB...]",
        options=(
            XGROUP,
            WHERE,
            launch_options.PARALLEL._replace(help="From now on, run this many jobs at once."),
            DRY_RUN,
            JSON,
            DETACH,
            STOP_ON_EXIT,
        ),
    ),
    Command(
        name="tag",
        summary="Put a tag on jobs. delete and prune then pass over them.",
        operands="NAME [JOB...]",
        options=(XGROUP, WHERE, Option("remove", "Take the tag off instead."), DRY_RUN, JSON),
        examples=("caliban tag paper tune/best:3", "caliban results tag:paper"),
    ),
    Command(
        name="note",
        summary="Write a note on jobs, or with only -g on a group. Empty text removes it.",
        operands="[JOB...] TEXT",
        options=(XGROUP, WHERE, DRY_RUN, JSON),
        examples=(
            "caliban note 17 'Diverged after the warm-up'",
            "caliban note -g tune 'New data'",
        ),
    ),
    Command(
        name="prune",
        summary="Remove jobs' outputs, and keep their records, code, logs and metrics.",
        operands="[JOB...]",
        options=(
            *_CHANGING_JOBS,
            Option(
                "keep",
                "Leave these jobs alone, as in best:3. Repeat it for several.",
                parse=options.text,
                metavar="JOB",
                repeatable=True,
            ),
            follow_up.FILES._replace(help=f"Remove only the outputs that match this. {_GLOB_HELP}"),
        ),
        examples=("caliban prune -g tune --keep best:3 --files '*.pt'",),
    ),
    Command(
        name="delete",
        summary="Remove finished jobs with their files.",
        operands="[JOB...]",
        options=(*_CHANGING_JOBS, USER),
    ),
    Command(
        name="gc",
        summary="Remove code and images that no job refers to.",
        options=(DRY_RUN, YES._replace(help="This has no effect, since gc never asks."), JSON),
    ),
)
