"""Runs at the start of each Python process of a job, and does two things.

It makes Python import the job's copy of the project, wherever it would import the live one. An
editable install points an environment at the live project. Each build backend does that in its own
way: with a path in a `.pth` file, an import hook, or a tree of links. Python runs this module after
it has set all of those up, so here they can be redirected without changing the environment.

And if the process turns out to be an installer, such as pip or conda, it refuses that process's
writes to any environment that is not the job's own.

It runs in the user's interpreter, which may be as old as 3.6 and need not have Caliban installed.
It imports only what Python has loaded already, so that jobs start no later.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib import machinery
    from typing import Any
else:
    # `importlib.machinery` only passes on this module's names, and takes a millisecond to import.
    import _frozen_importlib_external as machinery

# These variables hold the folder for the job's own environments, and the time when it started.
ENVIRONMENTS = "CALIBAN_ENVIRONMENTS"
STARTED = "CALIBAN_STARTED"

_LIVE = os.environ.get("CALIBAN_LIVE_CODE", "")
_COPY = os.environ.get("CALIBAN_FROZEN_CODE", "")
# A process that imports one of these is about to make an environment, or to change one.
_ENVIRONMENT_MAKERS = {"venv", "virtualenv"}
_INSTALLERS = _ENVIRONMENT_MAKERS | {
    "pip._internal.commands.install",
    "pip._internal.commands.uninstall",
    "poetry.installation",
    "pdm.installers",
    "conda.core.link",
}
# For each audit event that changes files, the positions of the arguments that are their paths.
_CHANGED_PATHS = {
    "open": (0,),
    "os.mkdir": (0,),
    "os.remove": (0,),
    "os.rmdir": (0,),
    "os.rename": (0, 1),
    "os.link": (1,),
    "os.symlink": (1,),
    "shutil.rmtree": (0,),
}
_ENVIRONMENT_PART = r"(.*?)/(lib(64)?/python[^/]*/(site|dist)-packages|conda-meta|bin)(/|$)"


def _loaders() -> "list[tuple[Any, list[str]]]":
    import _imp

    return [
        (machinery.ExtensionFileLoader, _imp.extension_suffixes()),
        (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    ]


def _in_copy(path: str) -> "str | None":
    """Where the job's copy has this path of the live project, or None if the path is not frozen."""
    real_path = os.path.realpath(path)
    # The job's own folder can lie inside the project, if that is where --work_dir is.
    if not _is_under(real_path, _LIVE) or _is_under(real_path, os.path.realpath(_COPY)):
        return None
    copied = _COPY + real_path[len(_LIVE) :]
    if os.path.realpath(copied) == real_path:
        return None  # The job has only a link to it, as it does to a virtual environment.
    return copied


def _is_under(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder + "/")


def _redirect_spec(spec: "Any") -> "Any":
    """Point a module's spec at the copy. A module that was added after the launch is not found."""
    if spec is None or not spec.has_location:
        return spec
    origin = _in_copy(spec.origin)
    if origin is None:
        return spec
    if not os.path.exists(origin):
        return None
    if spec.submodule_search_locations:
        spec.submodule_search_locations = [
            os.path.dirname(origin) if folder == os.path.dirname(spec.origin) else folder
            for folder in spec.submodule_search_locations
        ]
    for loader_class, suffixes in _loaders():
        if origin.endswith(tuple(suffixes)):
            spec.loader = loader_class(spec.name, origin)
    spec.origin = origin
    spec.cached = None  # It is worked out again from the new origin.
    return spec


def _redirect_finder(finder: "Any") -> None:
    find_spec = finder.find_spec
    finder.find_spec = lambda *args, **kwargs: _redirect_spec(find_spec(*args, **kwargs))


def _finder_for_folder(folder: str) -> "Any":
    """An entry of `sys.path_hooks`. It raises ImportError to leave a folder to the other hooks."""
    if os.path.isabs(folder) and os.path.isdir(folder):
        if "/__editable__." in folder:  # The strict mode of setuptools keeps links to files here.
            finder = machinery.FileFinder(folder, *_loaders())
            _redirect_finder(finder)
            return finder
        copied = _in_copy(folder)
        if copied and os.path.isdir(copied):
            return machinery.FileFinder(copied, *_loaders())
    raise ImportError(folder)


def _redirect_imports() -> None:
    for finder in sys.meta_path:
        is_standard = getattr(finder, "__module__", "").startswith("_frozen_importlib")
        if not is_standard and hasattr(finder, "find_spec"):
            _redirect_finder(finder)
    sys.path_hooks.insert(0, _finder_for_folder)
    sys.path_importer_cache.clear()


def is_jobs_own(environment: str) -> bool:
    """Whether the environment lies in the job's folders, or did not exist when the job started."""
    real_path = os.path.realpath(environment)
    for name in ("CALIBAN_OUTPUT_DIR", ENVIRONMENTS):
        if _is_under(real_path, os.path.realpath(os.environ[name])):
            return True
    try:
        return os.stat(real_path + "/lib").st_ctime >= float(os.environ[STARTED])
    except OSError:
        return True


def refusal(environment: str) -> str:
    return (
        f"caliban: a job may not change the environment {environment}, which you and other jobs "
        "use. Install what it needs before you launch. Or let the script make an environment in "
        "its own folder, as with: python -m venv env && . env/bin/activate"
    )


class _InstallerWatch:
    """An import hook that finds nothing. It lets only installers pay for the audit hook."""

    def __init__(self) -> None:
        self._is_auditing = False
        self._has_explained = False

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> None:
        if name in _INSTALLERS and not self._is_auditing:
            self._is_auditing = True
            sys.addaudithook(self._audit)
            if name in _ENVIRONMENT_MAKERS:
                _drop_links_to_environments(sys.argv[1:])

    def _audit(self, event: str, args: "tuple[Any, ...]") -> None:
        if event == "open" and not args[2] & (os.O_WRONLY | os.O_RDWR):
            return
        for position in _CHANGED_PATHS.get(event, ()):
            environment = _users_environment(args[position])
            if environment is None or (event == "os.mkdir" and os.path.isdir(args[0])):
                continue
            pip_errors = sys.modules.get("pip._internal.exceptions")
            if pip_errors:  # pip prints its own kind of error with no traceback.
                raise pip_errors.InstallationError(refusal(environment))
            if not self._has_explained:  # Other installers may hide the exception's text.
                self._has_explained = True
                sys.stderr.write(refusal(environment) + "\n")
            raise PermissionError(refusal(environment))


def _drop_links_to_environments(args: "list[str]") -> None:
    """`python -m venv .venv` is to make a new one in place of the job's link to the user's."""
    copy = os.path.realpath(os.environ["CALIBAN_OUTPUT_DIR"])
    for path in map(os.path.abspath, args):
        is_in_copy = _is_under(os.path.realpath(os.path.dirname(path)), copy)
        if is_in_copy and os.path.islink(path) and os.path.exists(path + "/pyvenv.cfg"):
            os.unlink(path)


def _users_environment(path: "Any") -> "str | None":
    """The environment that a write to this path would change, unless that is the job's own."""
    import re

    if isinstance(path, int):
        return None
    folder, name = os.path.split(os.fsdecode(path))
    real_path = os.path.join(os.path.realpath(folder), name)
    folder = os.path.dirname(real_path)
    if os.path.exists(folder + "/pyvenv.cfg") and os.path.exists(folder + "/bin/python"):
        return None if is_jobs_own(folder) else folder
    match = re.match(_ENVIRONMENT_PART, real_path)
    if match is None or "/__pycache__" in real_path:
        return None
    # `pip install --user` may be the first to create this one.
    is_user_site = match[1] == os.path.realpath(os.path.expanduser("~/.local"))
    return match[1] if is_user_site or not is_jobs_own(match[1] or "/") else None


def _run_hidden_sitecustomize() -> None:
    """Run the environment's own `sitecustomize`, which Python would have run but for this one."""
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    if machinery.PathFinder.find_spec(__name__):
        del sys.modules[__name__]
        __import__(__name__)


if __name__ == "sitecustomize":
    if _LIVE and _COPY:
        _redirect_imports()
    if ENVIRONMENTS in os.environ and hasattr(sys, "addaudithook"):
        sys.meta_path.insert(0, _InstallerWatch())
    _run_hidden_sitecustomize()
