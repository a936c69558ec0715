"""The options of the artifact store."""

import re
from urllib.parse import unquote

from caliban.config import options
from caliban.config.options import Option, Section
from caliban.config.typed import Config, option_field


def _store_url(text: str) -> str:
    """A bucket's URL with no last slash, or a folder's absolute path."""
    if text.startswith("file:///"):
        return options.path(unquote(text.removeprefix("file://")))
    if "://" not in text:
        return options.path(text)
    # It is stored in the history, so it must not be able to hold a password.
    if not re.fullmatch(r"(s3|gs)://[\w.-]+(/[\w=+,-][\w.=+,-]*)*/?", text, re.ASCII):
        raise ValueError(
            "expected a folder, s3://BUCKET/PATH or gs://BUCKET/PATH. An endpoint goes in "
            "AWS_ENDPOINT_URL, and credentials in the provider's own variables or files"
        )
    return text.rstrip("/")


ARTIFACT_STORE = Option(
    "artifact_store",
    "Also keep frozen code, logs and outputs here, for the whole team: a shared folder, or an "
    "s3:// or gs:// URL.",
    parse=_store_url,
    metavar="URL",
    variable="CALIBAN_ARTIFACT_STORE",
    section=Section.FILES,
)
ARTIFACT_FILES = Option(
    "artifact_files",
    "Upload only the outputs that match this, such as '*.pt'. Repeat it for several.",
    parse=options.text,
    metavar="GLOB",
    repeatable=True,
    section=Section.FILES,
)


class ArtifactConfig(Config):
    store: str | None = option_field(ARTIFACT_STORE)
    files: tuple[str, ...] = option_field(ARTIFACT_FILES)
