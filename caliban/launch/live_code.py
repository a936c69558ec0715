"""Says, before a launch starts, what code its jobs could reach that is not frozen.

Editable installs are named later, by `platform.host_python`, since Python must be asked for them.
"""

import os
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

from caliban.launch import named_inputs
from caliban.launch.plan import Plan
from caliban.snapshot import arguments, kinds, managers, probe
from caliban.snapshot.scan import PathAction, ProjectScan
from caliban.text import phrases

_POINTS_EXAMINED = 200
_ENTRIES_EXAMINED = 100  # In each linked folder, which may be a large data set.
_LEVELS_EXAMINED = 3  # Enough to reach `lib/src/package/__init__.py`.
_FOLDERS_EXAMINED = 20  # At each of those levels.
_SCRIPT_SUFFIXES = (".py", ".sh")
_BUILD_FOLDERS = ("build", "dist")  # They hold copies of code, which jobs do not import.
_GENERATED = ("_version.py",)  # Build backends write this, and git is usually told to ignore it.


def notices(plan: Plan) -> list[str]:
    """A clean project has none."""
    scan = plan.code
    if not isinstance(scan, ProjectScan):
        return []
    is_on_host = plan.config.backend.runtime == "host" and not plan.config.hosts
    found = [_possible_data(plan, scan), *named_inputs.notices(plan, scan)]
    if is_on_host:
        found.append(_inactive_environment(plan, scan))
    if plan.backend.links_to_project():
        found += [_arguments(plan, scan), _linked_source(plan, scan)]
        if is_on_host:
            found += _search_paths(plan, scan, {**plan.backend.context.environ, **plan.env})
    return [notice for notice in found if notice]


def _possible_data(plan: Plan, scan: ProjectScan) -> str | None:
    paths = [scan.from_project(path) for path in scan.possible_data]
    if not paths or plan.config.backend.in_place:
        return None
    example = phrases.shell(paths[:1])
    return (
        f"Taken for outputs by name alone, and so empty for each job: {phrases.listed(paths)}. "
        f"If jobs read that, add --freeze {example} or --data {example}. If not, "
        f"--output {example} ends this notice."
    )


def _inactive_environment(plan: Plan, scan: ProjectScan) -> str | None:
    if plan.config.backend.python or plan.config.backend.setup:
        return None
    candidates = (scan.root / path for path in scan.paths[PathAction.LINK])
    environments = [
        path
        for path in candidates
        if path.parent in (plan.project, scan.root) and kinds.is_environment(path)
    ]
    if not environments:
        return None
    program = plan.program._replace(shared_args=plan.shared_args)
    if managers.find_call(plan.project, program) or managers.python_of_script(
        plan.project, program
    ):
        return None
    python = probe.find_python(plan.backend.context.environ)
    if python and Path(python).parents[1].resolve() in map(Path.resolve, environments):
        return None
    name = os.path.relpath(environments[0], plan.project)
    return (
        f"The project's {name} is not active, so the jobs' python is {python or 'missing'}. "
        f"To use it, add --python {phrases.shell([name])}."
    )


def _arguments(plan: Plan, scan: ProjectScan) -> str | None:
    """Absolute paths are not rewritten, since one may be where the user wants results written."""
    commands = [point.args for point in islice(plan.points, _POINTS_EXAMINED)]
    commands.append([f"{name}={value}" for name, value in plan.env.items() if "PATH" not in name])
    paths = {
        named.path: named.is_config
        for args in commands
        for named in arguments.named_paths(args)
        if os.path.isabs(named.path)
    }
    if not paths:
        return None
    frozen = {".", *scan.paths[PathAction.FREEZE], *scan.paths[PathAction.ENTER]}
    live = [
        path
        for path, is_config in paths.items()
        if os.path.relpath(os.path.realpath(path), scan.root) in frozen
        or (kinds.is_source(path) and os.path.isfile(path))
        or (is_config and os.path.exists(path))
    ]
    if not live:
        return None
    return (
        f"Not frozen, as absolute paths: {phrases.listed(live)}. Jobs will see later edits there. "
        "A relative path within the project leads to each job's own copy."
    )


def _linked_source(plan: Plan, scan: ProjectScan) -> str | None:
    chosen = {os.path.normpath(path) for path in (*plan.config.code.link, *plan.config.code.data)}
    linked = [scan.from_project(path) for path in scan.paths[PathAction.LINK]]
    linked = [path for path in linked if path not in chosen]
    live = [path for path in linked if _holds_source(plan.project / path)]
    if linked:
        live += [path for path in _named_configs(plan, linked) if not _is_within(path, live)]
    if not live:
        return None
    return (
        f"Not frozen, as source files that are ignored or linked: {phrases.listed(live)}. "
        f"Jobs will see later edits there, unless you add --freeze {phrases.shell(live[:1])}."
    )


def _named_configs(plan: Plan, linked: list[str]) -> list[str]:
    """The linked files that arguments name, and that are source code or settings."""
    points = islice(plan.points, _POINTS_EXAMINED)
    named = {each for point in points for each in arguments.named_paths(point.args)}
    paths = {
        each.path
        for each in named
        if (each.is_config or kinds.is_source(each.path))
        and _is_within(each.path, linked)
        and os.path.isfile(plan.project / each.path)
    }
    return sorted(paths)


def _is_within(path: str, folders: list[str]) -> bool:
    return any(f"{path}/".startswith(f"{folder}/") for folder in folders)


def _holds_source(path: Path) -> bool:
    if kinds.belongs_to_a_tool(path.name) or kinds.is_environment(path):
        return False
    if not os.path.isdir(path):
        return kinds.is_source(path.name) and not path.name.endswith((".ipynb", *_GENERATED))
    try:
        with os.scandir(path) as entries:
            names = [entry.name for entry in islice(entries, _ENTRIES_EXAMINED)]
    except OSError:
        return False
    # A data set often comes with a YAML file that describes it.
    is_data = kinds.is_data_folder(path.name)
    if any(
        name.endswith(_SCRIPT_SUFFIXES) or (kinds.is_source(name) and not is_data) for name in names
    ):
        return True
    may_be_code = not (is_data or path.name in _BUILD_FOLDERS or path.name.startswith("."))
    return may_be_code and _holds_package(path)


def _holds_package(top: Path) -> bool:
    """Whether a Python package lies a few levels down. A bounded number of folders is examined."""
    folders = [top]
    for _ in range(_LEVELS_EXAMINED):
        below = (subfolder for folder in folders for subfolder in _subfolders(folder))
        folders = list(islice(below, _FOLDERS_EXAMINED))
        if any(os.path.exists(folder / "__init__.py") for folder in folders):
            return True
    return False


def _subfolders(folder: Path) -> list[Path]:
    try:
        with os.scandir(folder) as entries:
            first = islice(entries, _ENTRIES_EXAMINED)
            return [Path(entry) for entry in first if entry.is_dir() and entry.name[0] != "."]
    except OSError:
        return []


def _search_paths(plan: Plan, scan: ProjectScan, environ: Mapping[str, str]) -> Iterator[str]:
    """A frozen folder on either path needs no notice, since each job gets its own in its place."""
    for name in ("PYTHONPATH", "PATH"):
        entries = dict.fromkeys(filter(None, environ.get(name, "").split(os.pathsep)))
        folders = [Path(os.path.realpath(plan.project / entry)) for entry in entries]
        outside = [
            folder
            for folder in folders
            if not folder.is_relative_to(scan.root) and _is_users_code(folder, name, scan.root)
        ]
        if not outside:
            continue
        common = Path(os.path.commonpath([scan.root, *outside]))
        notice = f"Not frozen, on {name}: {phrases.listed(list(map(phrases.path, outside)))}."
        if common in (common.parent, Path.home()):
            yield f"{notice} Jobs will see later edits there."
        else:
            root = os.path.relpath(common, plan.project)
            yield f"{notice} To freeze that too, add --root {root}."


def _is_users_code(folder: Path, variable: str, root: Path) -> bool:
    if not os.path.isdir(folder) or kinds.is_environment(folder.parent):
        return False
    if variable == "PYTHONPATH":
        return not {"site-packages", "dist-packages"} & set(folder.parts)
    # Most of the PATH is installed programs, so only the project's own repository counts.
    repository = next((above for above in root.parents if (above / ".git").exists()), None)
    if repository is None or repository == Path.home() or (root / ".git").exists():
        return False
    return folder.is_relative_to(repository)
