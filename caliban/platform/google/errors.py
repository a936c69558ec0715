"""Turns Google's error responses into errors that say what to do."""

import json
import re
from collections.abc import Mapping

from caliban.errors import CalibanError
from caliban.platform.api import Unreachable

HOW_TO_LOG_IN = (
    "To log in: gcloud auth application-default login. Or give a key, with --cloud_key FILE."
)
DEFAULT_THROTTLE_WAIT = 10.0  # Seconds to wait after being throttled, if Google does not say.
# The quotas on cores, GPUs, TPUs and disks. Those on calls have other names.
HARDWARE_QUOTA = re.compile(r"custom_model_training_\w+")
_RATE_LIMITED = re.compile("rate_?limit_?exceeded", re.IGNORECASE)
_API_DISABLED = re.compile("SERVICE_DISABLED|accessNotConfigured|has not been used in project")
_API_NAME = re.compile(r"\b(?!type\.)([a-z]+\.googleapis\.com)")
# Google's words for problems with things that all jobs of a launch share.
_SHARED_BY_ALL_JOBS = re.compile(
    "billing|accelerator|machine.?(type|spec)|service.?account", re.IGNORECASE
)


class GoogleError(CalibanError):
    """Google understood the request, and refused it. Nothing was done."""

    def __init__(self, status: int, message: str, affects_all_jobs: bool) -> None:
        super().__init__(message)
        self.status = status
        self.is_permanent = status in (400, 403, 404)
        # Whether the other jobs of the launch would be refused for the same reason.
        self.affects_all_jobs = affects_all_jobs


class Throttled(Unreachable):
    """A quota of calls is used up. Nothing was done. Try again after `wait` seconds."""

    def __init__(self, message: str, wait: float) -> None:
        super().__init__(message)
        self.wait = wait


class OverQuota(GoogleError):
    """The job needs more hardware than the project has left. Nothing was done."""

    def __init__(self, message: str) -> None:
        super().__init__(429, message, affects_all_jobs=True)


class LoggedOut(Unreachable):
    """The credentials are missing, or no longer work. Nothing was done."""


def from_response(status: int, headers: Mapping[str, str], body: bytes) -> CalibanError:
    try:
        google_message = str(json.loads(body)["error"]["message"]).strip().rstrip(".")
    except (ValueError, KeyError, TypeError):
        google_message = f"HTTP {status}"
    message = f"Google said: {google_message}."
    body_text = body.decode(errors="replace")

    if status == 429 and HARDWARE_QUOTA.search(google_message):
        return OverQuota(message)
    if status == 429 or (status == 403 and _RATE_LIMITED.search(body_text)):
        wait = headers.get("retry-after", "")
        return Throttled(message, float(wait) if wait.isdigit() else DEFAULT_THROTTLE_WAIT)
    if status == 401:
        return LoggedOut(f"Google does not accept your credentials. {HOW_TO_LOG_IN}")
    if status >= 500 or status in (408, 499):
        return Unreachable(message)

    affects_all_jobs = status in (403, 404) or bool(_SHARED_BY_ALL_JOBS.search(google_message))
    if _API_DISABLED.search(body_text):
        api = _API_NAME.search(body_text)
        message += f" Enable it: gcloud services enable {api[1] if api else 'THE_API'}"
    elif "billing" in body_text.lower():
        affects_all_jobs = True
        message += (
            " Link the project to a billing account: https://console.cloud.google.com/billing"
        )
    elif status == 403:
        message += " Check --project_id, and ask its owner for a role with that permission."
    return GoogleError(status, message, affects_all_jobs)
