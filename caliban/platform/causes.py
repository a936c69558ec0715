"""Names the cause of a failure from an exit status and the end of a log."""

import os
import re
import signal
from pathlib import Path

from caliban.states import Reason

LOG_END = 8192  # Bytes of the log worth looking at.
_LAST_LINES = 12  # An error further back than this was probably caught and survived.

_GPU_MEMORY = re.compile(
    r"CUDA (?:error: )?out of memory|CUDA_ERROR_OUT_OF_MEMORY|(?:HIP|MPS backend) out of memory"
    r"|CUBLAS_STATUS_ALLOC_FAILED|RESOURCE_EXHAUSTED: Out of memory|OOM when allocating tensor"
)
_MEMORY = re.compile(r"MemoryError\b|std::bad_alloc|[Cc]an(?:not|'t) allocate memory")
_MISSING = re.compile(r"No such file|not found|does(?:n't| not) exist|FileNotFoundError")
_EXCEPTION = re.compile(r"(?:\w+\.)*([A-Za-z]{0,60}(?:Error|Exception|Interrupt))(?::|$)")
_PATH = re.compile(r"[^\s'\"`:,()\[\]]+")


def explain(returncode: int, log_end: bytes, project: Path | None = None) -> tuple[Reason, str]:
    """The reason and message for a failed exit. A negative `returncode` is a signal.

    `project` is given when the job ran in a copy of it, which may have lacked a path.
    """
    lines = _last_error(log_end)
    text = "\n".join(lines)
    ending = describe_exit(returncode)
    if _GPU_MEMORY.search(text):
        advice = "Use a smaller batch or model, or a larger share of the GPU."
        return Reason.OUT_OF_MEMORY, f"Ran out of GPU memory ({ending}). {advice}"
    if _MEMORY.search(text):
        return Reason.OUT_OF_MEMORY, out_of_memory(ending)
    hint = _missing_path_hint(lines, project) if project else ""
    reason = Reason.SIGNAL if returncode < 0 else Reason.EXIT_CODE
    return reason, f"{ending[0].upper()}{ending[1:]}{_exception(lines)}.{hint}"


def as_returncode(exit_code: int) -> int:
    """Containers and shells report a signal as 128 plus its number."""
    return 128 - exit_code if 128 < exit_code < 160 else exit_code


def out_of_memory(evidence: str) -> str:
    return f"Ran out of memory ({evidence}). Use less, or give each job more."


def describe_exit(returncode: int) -> str:
    if returncode >= 0:
        return f"exited with code {returncode}"
    try:
        return f"killed by {signal.Signals(-returncode).name}"
    except ValueError:
        return f"killed by signal {-returncode}"


def _last_error(log_end: bytes) -> list[str]:
    lines = log_end.decode(errors="replace").splitlines()[-_LAST_LINES:]
    starts = [i for i, line in enumerate(lines) if line.startswith("Traceback (most recent")]
    return lines[starts[-1] :] if starts else lines


def _exception(lines: list[str]) -> str:
    """Only its type, since its text may hold a secret, and this goes into the history."""
    raised = _EXCEPTION.match(lines[-1]) if lines else None
    return f" ({raised[1]})" if raised else ""


def _missing_path_hint(lines: list[str], project: Path) -> str:
    for line in filter(_MISSING.search, reversed(lines)):
        for path in _PATH.findall(line):
            if path.startswith("../") or "/../" in path:
                return (
                    " It missed a path outside the project (../), and each job runs in a copy "
                    "of the project. Use --in_place, or an absolute path."
                )
            if "/" in path and not os.path.isabs(path) and os.path.exists(project / path):
                return (
                    " It missed a path that the project has; output folders start empty for "
                    "each job. Use --link with that folder."
                )
    return ""
