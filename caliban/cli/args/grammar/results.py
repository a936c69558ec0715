"""The commands that rank, draw and compare jobs."""

from caliban.cli.args.command import Command
from caliban.cli.args.grammar.shared import (
    ALL_USERS,
    JSON,
    SCOPE,
    USER,
    WHERE,
    XGROUP,
    port,
)
from caliban.config import launch_options, options, ranking_options
from caliban.config.options import Option


def _picture(text: str) -> str:
    if not text.lower().endswith((".png", ".svg", ".pdf")):
        raise ValueError("expected a file that ends in .png, .svg or .pdf")
    return options.path(text)


def _smoothing(text: str) -> float:
    if options.number(text) >= 1:
        raise ValueError("expected a number from 0 up to but not including 1, such as 0.9")
    return float(text)


_RANKING_JOBS = (
    XGROUP,
    USER,
    ALL_USERS,
    Option(
        "metric",
        "Show this metric. Repeat it for several.",
        parse=options.text,
        metavar="NAME",
        short="-m",
        repeatable=True,
    ),
    WHERE,
    Option("max_jobs", "Show only the best N jobs; 0 is all.", parse=options.count, metavar="N"),
    launch_options.MINIMIZE,
    launch_options.MAXIMIZE,
)
_READING_METRICS = (
    launch_options.METRIC_PATTERN,
    launch_options.METRIC_FILE,
    launch_options.IGNORE_METRIC,
)

COMMANDS = (
    Command(
        name="results",
        summary="Rank a group's jobs by their metrics; with none named, your latest group's.",
        operands="[JOB...]",
        options=(
            *_RANKING_JOBS,
            ranking_options.BEST,
            ranking_options.AT_BEST,
            ranking_options.LAST,
            ranking_options.MEAN_OVER,
            Option(
                "save",
                "Remember this objective, --best, --at_best, --last and --mean_over for the group, "
                "in place of any saved before. Other commands then follow it.",
            ),
            *_READING_METRICS,
            Option(
                "columns",
                "Show just these: parameters, metrics, id, status, tag, duration, peak_memory and "
                "the like. With --mean_over, also n and failed.",
                parse=options.text,
                metavar="A,B",
                repeatable=True,
            ),
            Option(
                "format",
                "How to write the table (default: table).",
                parse=options.one_of("table", "csv", "markdown", "latex"),
                metavar="table|csv|markdown|latex",
            ),
            Option("csv", "The same as --format csv."),
            JSON,
        ),
        examples=(
            "caliban results -g tune --where 'lr<0.01'",
            "caliban results --at_best val_acc --mean_over seed --save",
            "caliban results -g test --mean_over seed --format latex",
        ),
    ),
    Command(
        name="metrics",
        summary="Show a job's metrics; with --json, every point.",
        operands="JOB",
        options=(
            *SCOPE,
            JSON,
            Option("explain", "Say where each metric was found, and what was passed over and why."),
            Option("sources", "With --json, say where each point is from."),
            *_READING_METRICS,
        ),
    ),
    Command(
        name="plot",
        summary="Draw the best jobs' curves, in the terminal or to a file.",
        operands="[JOB...]",
        options=(
            *_RANKING_JOBS,
            ranking_options.MEAN_OVER._replace(
                help="Draw the mean of the jobs that differ only in this parameter, with a band of "
                "one deviation in a picture."
            ),
            Option(
                "smooth",
                "Smooth each curve with a moving average of this weight, such as 0.9.",
                parse=_smoothing,
                metavar="WEIGHT",
                default=0,
            ),
            Option(
                "x",
                "What to draw along the horizontal axis (default: step).",
                parse=options.one_of("step", "epoch", "time"),
                metavar="step|epoch|time",
                default="step",
            ),
            Option("log", "Use a logarithmic scale."),
            Option(
                "output",
                "Write the picture to this .png, .svg or .pdf file.",
                parse=_picture,
                metavar="FILE",
                short="-o",
            ),
            *_READING_METRICS,
        ),
    ),
    Command(
        name="diff",
        summary="Compare two jobs: parameters, metrics, code and packages.",
        operands="JOB JOB",
        options=(*SCOPE, JSON),
    ),
    Command(
        name="dashboard",
        summary="Serve a live page of jobs, curves, logs and outputs, to this machine's browser.",
        operands="[JOB...]",
        options=(
            XGROUP,
            WHERE,
            USER,
            ALL_USERS,
            Option("port", "Listen on this port (default: any free one).", port, "N", short="-p"),
            Option("writable", "Allow tags, notes, stopping and resubmitting from the page."),
            Option("export", "Write one self-contained page instead.", options.path, "FILE.html"),
            Option("no_logs", "Leave logs, and outputs that are text, out of the exported page."),
        ),
    ),
)
