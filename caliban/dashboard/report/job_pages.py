"""The pages of single jobs in a report: their facts, logs, outputs and differences in code."""

import base64
from contextlib import suppress
from itertools import islice, permutations

from caliban.client import Client
from caliban.client.output_folder import OutputEntry, OutputFolder
from caliban.dashboard.report.part import Part
from caliban.dashboard.views import Json, job, outputs
from caliban.dashboard.views.outputs import Kind
from caliban.dashboard.views.table import TableView
from caliban.errors import CalibanError
from caliban.states import JobStatus
from caliban.text import phrases

_MAX_JOBS = 200
_MAX_FAILED_JOBS = 50  # They rank last, but their causes are worth having.
_MAX_CODE_VERSIONS = 8
_MAX_FILES_OF_A_JOB = 500
_MAX_FILE_BYTES = 2 * 10**6
_MAX_OUTPUT_BYTES = 15 * 10**6
_MEDIA = (Kind.PICTURE, Kind.AUDIO, Kind.VIDEO)
_DOCUMENTS = (Kind.TABLE, Kind.PAGE, Kind.TEXT)


def part(client: Client, view: TableView, *, with_logs: bool) -> Part:
    rows = [row for row in view.rows.values() if row["setting"] is None]
    failed = [row for row in rows if row["status"] in (JobStatus.FAILED, JobStatus.LOST)]
    ids = list(dict.fromkeys(row["id"] for row in (*rows[:_MAX_JOBS], *failed[:_MAX_FAILED_JOBS])))
    found = Part({"jobs": {id_: job.details(client, id_) for id_ in ids}, "logs": {}})
    if len(ids) < len(rows):
        found.omissions.append(f"The pages of {len(rows) - len(ids):,} of the lower-ranked jobs.")

    if with_logs:
        found.contents["logs"] = {id_: _end_of_log(client, id_) for id_ in ids}
        found.omissions.append("The start of any log of more than a thousand lines, or 130 kB.")
    else:
        found.omissions.append("All logs, and all outputs that are text.")

    packer = _OutputPacker(client, _MEDIA + _DOCUMENTS if with_logs else _MEDIA)
    listings = {id_: packer.add(id_) for id_ in ids}
    found.contents.update(outputs=listings, media=packer.media, previews=packer.previews)
    found.omissions.append(
        "Outputs that cannot be shown, are on a remote platform, or have more than "
        f"{phrases.size(_MAX_FILE_BYTES)}."
    )
    if packer.is_full:
        found.omissions.append(f"Outputs beyond the first {phrases.size(_MAX_OUTPUT_BYTES)}.")

    examples = {page["code"]: id_ for id_, page in found.contents["jobs"].items() if page["code"]}
    found.contents["code"] = _code_differences(client, examples)
    if len(examples) > _MAX_CODE_VERSIONS:
        found.omissions.append(f"Differences of all but {_MAX_CODE_VERSIONS} versions of the code.")
    return found


def _end_of_log(client: Client, job_id: int) -> Json:
    page = job.log_page(client.files.log(job_id))
    if not page["is_first"]:
        page.update(is_first=True, problem="This report has only the end of this log.")
    return page


def _code_differences(client: Client, examples: dict[str, int]) -> Json:
    """`examples` has a job for each version of the code, by its digest."""
    differences = {}
    for first, second in permutations(islice(examples, _MAX_CODE_VERSIONS), 2):
        with suppress(CalibanError):  # The code may be in somebody else's home.
            found = client.browsing.code_differences(examples[first], examples[second])
            differences[f"{first} {second}"] = found
    return differences


class _OutputPacker:
    """Takes in the outputs of one job after another, until there is no more room."""

    def __init__(self, client: Client, kinds: tuple[Kind, ...]) -> None:
        self._client = client
        self._kinds = kinds
        self._room = _MAX_OUTPUT_BYTES
        self.is_full = False
        self.media: dict[str, str] = {}  # Data URLs, by `JOB/PATH`.
        self.previews: dict[str, Json] = {}

    def add(self, job_id: int) -> Json:
        """Returns the job's list of files, which also names those that were left out."""
        try:
            folder = self._client.browsing.outputs(job_id)
        except CalibanError as error:
            return outputs.no_listing(problem=str(error))
        if folder is None:
            return outputs.no_listing(problem="The outputs are on the job's platform.")
        for entry in islice(folder.entries(), _MAX_FILES_OF_A_JOB):
            with suppress(CalibanError):  # A running job may have removed the file just now.
                self._add_file(f"{job_id}/{entry.path}", folder, entry)
        return outputs.listing(folder, most=_MAX_FILES_OF_A_JOB)

    def _add_file(self, key: str, folder: OutputFolder, entry: OutputEntry) -> None:
        kind = outputs.kind_of(entry.path)
        if kind not in self._kinds or entry.size > _MAX_FILE_BYTES:
            return
        if entry.size > self._room:
            self.is_full = True
            return
        self._room -= entry.size
        if kind in _MEDIA:
            with folder.open(entry.path) as file:
                encoded = base64.b64encode(file.read(_MAX_FILE_BYTES)).decode()
            self.media[key] = f"data:{outputs.media_type(entry.path)};base64,{encoded}"
        else:
            self.previews[key] = outputs.preview(folder, entry.path)
