"""Links to a job's page."""

import re
from collections.abc import Mapping
from typing import Any

_CONSOLE = "https://console.cloud.google.com/kubernetes"


def to_job(
    template: str | None, address: Mapping[str, Any], kind: str, **values: str | None
) -> str | None:
    """`values` are its namespace, name, pod and container. None if a needed one is unknown."""
    if not template and "project" in address:
        page = (
            "job/{where}/{namespace}/{name}" if kind == "Job" else "pod/{where}/{namespace}/{pod}"
        )
        values["where"] = f"{address['location']}/{address['name']}"
        template = f"{_CONSOLE}/{page}/logs?project={address['project']}"
    needed = values.keys() & set(re.findall(r"\{(\w+)\}", template or ""))
    if not template or not all(values[name] for name in needed):
        return None
    return re.sub(r"\{(\w+)\}", lambda blank: values.get(blank[1]) or blank[0], template)
