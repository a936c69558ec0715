"""Times as platforms write them."""

import re
from datetime import datetime, timezone

_RFC_3339 = re.compile(r"(.{19})(\.[0-9]+)?(Z|[+-][0-9:]+)")


def seconds(text: str | None) -> float | None:
    """Since the epoch. Before Python 3.11, `datetime` reads neither nanoseconds nor Z."""
    if not (parts := _RFC_3339.fullmatch(text or "")):
        return None
    whole = datetime.fromisoformat(parts[1] + parts[3].replace("Z", "+00:00"))
    return whole.timestamp() + float(parts[2] or 0) if whole.year > 1970 else None


def stamp(moment: float, exactly: bool = False) -> str:
    """Rounded down to the second, unless `exactly`."""
    fraction = ".%f" if exactly else ""
    return datetime.fromtimestamp(moment, timezone.utc).strftime(f"%Y-%m-%dT%H:%M:%S{fraction}Z")
