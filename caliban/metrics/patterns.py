"""The user's own `--metric_pattern`s."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

from caliban.metrics.points import Points

_FORMS = (
    r"name a group after the metric, as in 'BLEU is (?P<bleu>\S+)', or have two: name and value"
)


def compiled(typed: str) -> re.Pattern[str]:
    """Raises ValueError."""
    try:
        pattern = re.compile(typed)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"this is not a regular expression ({error})") from None
    if not pattern.groupindex.keys() - {"step", "epoch", "name"} and (
        pattern.groupindex or pattern.groups != 2
    ):
        raise ValueError(_FORMS)
    return pattern


def find(regexes: Sequence[re.Pattern[str]], lines: Iterable[bytes]) -> dict[str, Points]:
    series: dict[str, Points] = defaultdict(Points.of)
    for line in (line.decode(errors="replace") for line in lines):
        for found in (found for regex in regexes for found in regex.finditer(line)):
            groups = found.groupdict() or {"name": found[1], "value": found[2]}
            step, epoch = groups.pop("step", None), groups.pop("epoch", None)
            if name := groups.pop("name", None):
                groups["_".join(name.split())] = groups.pop("value", None)
            for name, text in groups.items():
                with suppress(ValueError, AttributeError):  # It took no part, or is no number.
                    point = (
                        float(step or epoch or math.nan),
                        float(text.replace(",", "").rstrip("%")),
                    )
                    series[name].extend(Points.of(point[:1], point[1:]))
    return dict(series)
