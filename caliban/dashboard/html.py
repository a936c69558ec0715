"""Assembles the page as one HTML document, which loads no script or style from anywhere else."""

import base64
import json
import secrets
from pathlib import Path
from string import Template

_PAGE = Path(__file__).with_name("page")


def render(*, is_writable: bool = False, report: str | None = None) -> str:
    """With a packed `report`, the page shows that and asks no server.

    Its policy lets only scripts with its nonce run, and lets it reach only its own origin.
    """
    nonce = secrets.token_urlsafe(18)
    origin = "'self'" if report is None else "data:"
    policy = [
        "default-src 'none'",
        f"script-src 'nonce-{nonce}'",
        "style-src 'unsafe-inline'",
        f"img-src data: {origin}",
        f"media-src {origin}",
        f"connect-src {origin}",
        "base-uri 'none'",
        "form-action 'none'",
    ]
    style_sheets = sorted((_PAGE / "style").glob("*.css"))
    return Template((_PAGE / "index.html").read_text("utf-8")).substitute(
        policy="; ".join(policy),
        nonce=nonce,
        style="\n".join(path.read_text("utf-8") for path in style_sheets),
        import_map=json.dumps({"imports": _modules()}),
        settings=json.dumps({"is_writable": is_writable, "report": report}),
    )


def _modules() -> dict[str, str]:
    """Each module as a data URL, by the name under which others import it. So none is bundled."""
    urls = {}
    for path in sorted(_PAGE.rglob("*.js")):
        name = path.relative_to(_PAGE.parent).as_posix()
        source = path.read_bytes() + f"//# sourceURL={name}\n".encode()
        urls[name] = f"data:text/javascript;base64,{base64.b64encode(source).decode()}"
    return urls
