"""Names the cause of a job's failure, from its exit status and the end of its log.

A "return code" is Python's: negative if a signal ended the process. An "exit code" is a shell's or
a container's, which report a signal as 128 plus its number.
"""

import re
import signal
from typing import NamedTuple

from caliban.runtime import hints
from caliban.states import Reason

LOG_END = 8192  # How many bytes at the end of a log are worth looking at.
_LAST_LINES = 12  # An error that is further from the end than this was probably caught.

_GPU_MEMORY = re.compile(
    r"CUDA (?:error: )?out of memory|CUDA_ERROR_OUT_OF_MEMORY|(?:HIP|MPS backend) out of memory"
    r"|CUBLAS_STATUS_ALLOC_FAILED|RESOURCE_EXHAUSTED: Out of memory|OOM when allocating tensor"
)
_MEMORY = re.compile(r"MemoryError\b|std::bad_alloc|[Cc]an(?:not|'t) allocate memory")
_EXCEPTION = re.compile(r"(?:\w+\.)*([A-Za-z]{0,60}(?:Error|Exception|Interrupt))(?::|$)")


class Failure(NamedTuple):
    reason: Reason
    message: str


def explain(returncode: int, log_end: bytes, copy: hints.Copy | None = None) -> Failure:
    """Say why a process failed.

    Pass `copy` if the job ran in a copy of the project. The message then says what to do if the
    job looked for a path that the copy lacks.
    """
    lines = _last_error(log_end)
    text = "\n".join(lines)
    exit_description = describe_exit(returncode)
    if _GPU_MEMORY.search(text):
        advice = "Use a smaller batch or model, or a larger share of the GPU."
        message = f"Ran out of GPU memory ({exit_description}). {advice}"
        return Failure(Reason.OUT_OF_MEMORY, message)
    if _MEMORY.search(text):
        return Failure(Reason.OUT_OF_MEMORY, out_of_memory(exit_description))

    message = exit_description[0].upper() + exit_description[1:]
    exception = _exception_type(lines)
    if exception:
        message += f" ({exception})"
    message += "."
    hint = hints.for_failure(lines, copy)
    if hint:
        message += f" {hint}"
    return Failure(Reason.SIGNAL if returncode < 0 else Reason.EXIT_CODE, message)


def as_returncode(exit_code: int) -> int:
    return 128 - exit_code if 128 < exit_code < 160 else exit_code


def as_exit_code(returncode: int) -> int:
    return 128 - returncode if returncode < 0 else returncode


def out_of_memory(evidence: str) -> str:
    return f"Ran out of memory ({evidence}). Use less, or give each job more."


def ended_after_warning(returncode: int) -> str:
    return f"Ended when warned of its time limit ({describe_exit(returncode)})."


def describe_exit(returncode: int) -> str:
    if returncode >= 0:
        return f"exited with code {returncode}"
    try:
        return f"killed by {signal.Signals(-returncode).name}"
    except ValueError:
        return f"killed by signal {-returncode}"


def _last_error(log_end: bytes) -> list[str]:
    """The last few lines. If a traceback starts among them, only those from its start."""
    lines = log_end.decode(errors="replace").splitlines()[-_LAST_LINES:]
    starts = [i for i, line in enumerate(lines) if line.startswith("Traceback (most recent")]
    return lines[starts[-1] :] if starts else lines


def _exception_type(lines: list[str]) -> str | None:
    """The exception's text is left out, because it may hold a secret and messages are stored."""
    match = _EXCEPTION.match(lines[-1]) if lines else None
    return match[1] if match else None
