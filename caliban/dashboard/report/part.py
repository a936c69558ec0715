"""What each part of a report contributes."""

from dataclasses import dataclass, field

from caliban.dashboard.views import Json


@dataclass
class Part:
    contents: Json  # Some of the keys of `ReportContents`, in `page/data/types.d.ts`.
    omissions: list[str] = field(default_factory=list)  # Each names something that is left out.
