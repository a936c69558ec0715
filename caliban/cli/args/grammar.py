"""Every command, with its flags. `--help` loads this module, so it imports nothing heavy."""

from functools import partial

from caliban.cli.args.command import Command
from caliban.client import options as client_options
from caliban.config import follow_up, hosts, launch_options, options, ranking_options
from caliban.config.flags import SHORTENABLE_RUN_FLAGS
from caliban.config.launch_options import DETACH, STOP_ON_EXIT
from caliban.config.options import Option
from caliban.states import JobStatus


def _picture(text: str) -> str:
    if not text.lower().endswith((".png", ".svg", ".pdf")):
        raise ValueError("expected a file that ends in .png, .svg or .pdf")
    return options.path(text)


def _smoothing(text: str) -> float:
    if options.number(text) >= 1:
        raise ValueError("expected a number from 0 up to but not including 1, such as 0.9")
    return float(text)


def _port(text: str) -> int:
    if not 0 < options.count(text) < 2**16:
        raise ValueError("expected a port, from 1 to 65535")
    return int(text)


def _version(text: str) -> str:
    if not text.replace(".", "").isalnum():
        raise ValueError("expected a version, such as 7.2.1")
    return text


def _states(text: str) -> list[str]:
    return [options.one_of(*JobStatus.__members__)(word.strip()) for word in text.split(",")]


XGROUP = Option(
    "xgroup",
    "The jobs of this experiment group. Repeat it for several groups.",
    parse=options.text,
    metavar="NAME",
    short="-g",
    repeatable=True,
)
USER = Option(
    "user",
    "The jobs of this user, in a shared history (default: you).",
    parse=options.text,
    metavar="NAME",
)
ALL_USERS = Option("all_users", "The jobs of everyone who shares the history.")
# For a command that takes one job, a group is only where a selector looks.
SCOPE = (
    XGROUP._replace(help="Look for best or last in this group (default: your latest)."),
    USER._replace(help="Look for groups, best and last among this user's (default: yours)."),
)
WHERE = Option(
    "where",
    "Keep only the jobs that meet this condition, such as 'lr<0.01', tag=paper or 'duration>1h'.",
    parse=options.text,
    metavar="TEST",
    repeatable=True,
)
DRY_RUN = Option("dry_run", "Show what would be done, and do nothing.")
YES = Option("yes", "Do not ask for confirmation.", short="-y")
JSON = Option("json", "Print one JSON document.")
PROFILE = launch_options.PROFILE
BARE = Option("bare", "Do not mount your home folder.")

_CHANGING_JOBS = (XGROUP, WHERE, DRY_RUN, YES, JSON)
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

_GLOB_HELP = "Repeat it for several."
_YES_TO_RUN = "Do not ask before running jobs that are modelled on another user's."
_MOST_USED_TO_RUN = (
    "sweep experiment_config xgroup parallel platform gpus timeout retries minimize maximize "
    "detach dry_run"
)
_SHORTENABLE_IMAGE_FLAGS = "nogpu cloud_key extras no_cache"
_SHORTENABLE_SUBMIT_FLAGS = (
    "dir experiment_config dry_run xgroup nogpu cloud_key extras project_id image_tag gpu_spec "
    "tpu_spec force name label"
)


def _cluster_command(
    name: str, summary: str, *own_options: Option, operands: str = "", only_gke: bool = True
) -> Command:
    return Command(
        name=f"cluster {name}",
        summary=summary,
        operands=operands,
        options=(*own_options, JSON, PROFILE),
        load_options=client_options.of_gke if only_gke else client_options.of_any_cluster,
        shortenable="project_id cloud_key cluster_name zone dry_run release_channel single_zone",
        module="cluster",
    )


_COMMANDS = (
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
            Option("port", "Listen on this port (default: any free one).", _port, "N", short="-p"),
            Option("writable", "Allow tags, notes, stopping and resubmitting from the page."),
            Option("export", "Write one self-contained page instead.", options.path, "FILE.html"),
            Option("no_logs", "Leave logs, and outputs that are text, out of the exported page."),
        ),
    ),
    Command(
        name="build",
        summary="Build an image with the project's dependencies and code, and print its name.",
        operands="MODULE",
        options=(Option("dry_run", "Print the Dockerfile, and build nothing."), JSON, PROFILE),
        load_options=client_options.of_build,
        shortenable=f"{_SHORTENABLE_IMAGE_FLAGS} dir",
    ),
    Command(
        name="shell",
        summary="Open a shell in the project's image, with the project mounted.",
        options=(
            Option(
                "shell",
                "Which shell to open (default: zsh if that is your $SHELL, and otherwise bash).",
                parse=options.one_of("bash", "zsh"),
                metavar="bash|zsh",
            ),
            BARE,
            PROFILE,
        ),
        load_options=client_options.of_shell,
        shortenable=f"{_SHORTENABLE_IMAGE_FLAGS} image_id docker_run_args shell bare",
    ),
    Command(
        name="notebook",
        summary="Start Jupyter in the project's image, for this machine's browser only.",
        options=(
            Option(
                "port",
                "Listen on this port (default: the first free one from 8888).",
                parse=_port,
                metavar="N",
                short="-p",
            ),
            Option("lab", "Start JupyterLab, rather than Notebook."),
            Option("jupyter_version", "Install this version.", _version, "V", short="-jv"),
            BARE,
            PROFILE,
        ),
        load_options=client_options.of_shell,
        shortenable=f"{_SHORTENABLE_IMAGE_FLAGS} docker_run_args port jupyter_version lab bare",
    ),
    Command(
        name="cloud",
        summary="Submit a sweep to Vertex AI, with one GPU for each job.",
        operands="MODULE [-- ARGS]",
        options=(DRY_RUN, JSON, PROFILE),
        load_options=partial(client_options.of_run, "vertex", "caip"),
        shortenable=f"{_SHORTENABLE_SUBMIT_FLAGS} no_cache region machine_type",
        most_used="sweep experiment_config xgroup project_id region gpu_spec nogpu dry_run",
        module="run",
    ),
    Command(
        name="cluster job submit",
        summary="Submit a sweep to GKE, with one GPU on a spot machine for each job.",
        operands="MODULE [-- ARGS]",
        options=(DRY_RUN, JSON, PROFILE),
        load_options=partial(client_options.of_run, "gke"),
        shortenable=f"{_SHORTENABLE_SUBMIT_FLAGS} cluster_name min_cpu min_mem tpu_driver "
        "nonpreemptible nonpreemptible_tpu export",
        most_used="sweep experiment_config xgroup project_id cluster_name gpu_spec nogpu dry_run",
        module="run",
    ),
    _cluster_command(
        "job submit_file",
        "Create the job in a manifest, and record nothing.",
        DRY_RUN,
        operands="FILE",
        only_gke=False,
    ),
    _cluster_command(
        "job ls", "List a cluster's training jobs, whoever made them.", only_gke=False
    ),
    _cluster_command("pod ls", "List a cluster's pods.", only_gke=False),
    _cluster_command("node_pool ls", "List a GKE cluster's node pools."),
    _cluster_command("ls", "List the project's GKE clusters."),
    _cluster_command(
        "create",
        "Create a GKE cluster, Autopilot by default.",
        DRY_RUN,
        YES,
        Option("standard", "Make a Standard cluster that adds nodes as jobs need them."),
        Option("single_zone", "Make a Standard cluster with all of its nodes in one zone."),
        Option(
            "release_channel",
            "How soon the cluster gets new versions of Kubernetes (default: REGULAR).",
            parse=options.one_of("REGULAR", "RAPID", "STABLE", "UNSPECIFIED"),
            metavar="NAME",
            default="REGULAR",
        ),
    ),
    _cluster_command("delete", "Delete a GKE cluster.", DRY_RUN, YES),
    Command(
        name="import",
        summary="Copy in a history of Google's Caliban, or another of ours.",
        operands="[URL|FILE]",
        options=(
            Option(
                "host",
                "Learn of the launches that you made on this host from other machines.",
                parse=hosts.destination,
                metavar="[USER@]HOST",
            ),
            DRY_RUN,
            JSON,
        ),
        module="import_history",
    ),
    Command(
        name="migrate",
        summary="Bring a shared history up to this release's schema, while others are using it.",
        options=(DRY_RUN, YES, JSON),
    ),
    Command(
        name="hosts",
        summary="Show the machines that --host has named: their GPUs, and your jobs there.",
        options=(
            Option(
                "forget",
                "Stop asking this host, which is gone for good. Its unfinished jobs are lost.",
                parse=hosts.destination,
                metavar="HOST",
            ),
            YES,
            JSON,
        ),
    ),
    Command(
        name="doctor",
        summary="Check the set-up.",
        options=(
            hosts.HOST._replace(help="Check these hosts, and not this machine.", section=""),
            JSON,
        ),
        load_options=client_options.of_doctor,
    ),
)
COMMANDS = {command.name: command for command in _COMMANDS}

EXPANSION = Command(
    name="expansion",
    summary="Print the points of an experiment config: a JSON or YAML file, or stdin.",
    operands="CONFIG",
    options=(
        Option("pprint", "Indent the JSON."),
        Option("print_flags", "Print each point as a line of flags, unquoted."),
        Option("trials", "Draw N values from each of its distributions.", options.count, "N"),
        Option(
            "search_seed",
            "The seed for drawing trials (default: 0).",
            parse=options.count,
            metavar="S",
            default=0,
        ),
    ),
    shortenable="pprint print_flags",
)
