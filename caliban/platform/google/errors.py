"""Google's refusals, as errors that say what to do."""

import json
import re
from collections.abc import Mapping

from caliban.errors import CalibanError
from caliban.platform.api import Unreachable

LOG_IN = "To log in: gcloud auth application-default login. Or give a key, with --cloud_key FILE."
USUAL_WAIT = 10.0  # Seconds, when Google does not say.


class GoogleError(CalibanError):
    """Google understood, and said no. Nothing was done."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Throttled(Unreachable):
    """Past a quota of calls. Nothing was done."""

    def __init__(self, message: str, wait: float) -> None:
        super().__init__(message)
        self.wait = wait


class LoggedOut(Unreachable):
    """The credentials no longer work. Nothing was done."""


def explain(status: int, headers: Mapping[str, str], body: bytes) -> CalibanError:
    try:
        said = str(json.loads(body)["error"]["message"]).strip().rstrip(".")
    except (ValueError, KeyError, TypeError):
        said = f"HTTP {status}"
    message, details = f"Google said: {said}.", body.decode(errors="replace")
    if status == 429 or (status == 403 and re.search("rate_?limit_?exceeded", details, re.I)):
        wait = headers.get("retry-after", "")
        return Throttled(message, float(wait) if wait.isdigit() else USUAL_WAIT)
    if status == 401:
        return LoggedOut(f"Google does not accept your credentials. {LOG_IN}")
    if status >= 500 or status in (408, 499):
        return Unreachable(message)
    if re.search("SERVICE_DISABLED|accessNotConfigured|has not been used in project", details):
        service = re.search(r"\b(?!type\.)([a-z]+\.googleapis\.com)", details)
        message += f" Enable it: gcloud services enable {service[1] if service else 'THE_API'}"
    elif "billing" in details.lower():
        message += (
            " Link the project to a billing account: https://console.cloud.google.com/billing"
        )
    elif status == 403:
        message += " Check --project_id, and ask its owner for a role with that permission."
    return GoogleError(status, message)
