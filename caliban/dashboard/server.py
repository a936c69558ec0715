"""The dashboard's server, and the checks that every request must pass.

It listens on loopback, and requires its token. Anything but a GET must come from its own page.
"""

import hmac
import logging
import secrets
import socket

from flask import Flask, Response, abort, request
from werkzeug.exceptions import HTTPException
from werkzeug.serving import BaseWSGIServer, make_server

from caliban.dashboard import html, routes
from caliban.dashboard.routes import Site
from caliban.errors import CalibanError, UsageError

_PRIVACY_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_MAX_REQUEST_BYTES = 2**22


def listen(site: Site, port: int) -> tuple[BaseWSGIServer, str]:
    """A server that is ready to serve, and its URL with the token. Port 0 is any free one."""
    token = secrets.token_urlsafe(24)
    app = create_app(site, token)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)  # Its request log would show the token.
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise CalibanError(
            f"Cannot listen on port {port}: {error.strerror}. Choose another --port."
        ) from None
    with listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/?token={token}"
        return make_server("127.0.0.1", port, app, threaded=True, fd=listener.fileno()), url


def create_app(site: Site, token: str) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.json.sort_keys = False  # type: ignore[attr-defined]
    app.config["TRUSTED_HOSTS"] = ["127.0.0.1", "localhost"]  # Any port, as a tunnel may change it.
    app.config["MAX_CONTENT_LENGTH"] = _MAX_REQUEST_BYTES
    page = html.render(is_writable=site.is_writable)

    @app.before_request
    def require_token_and_own_origin() -> None:
        if not hmac.compare_digest(request.args.get("token", "").encode(), token.encode()):
            abort(
                403, "Open the whole URL that caliban dashboard printed. It is new on each start."
            )
        is_post_to_a_route = request.method == "POST" and request.url_rule is not None
        if is_post_to_a_route and request.origin != request.host_url.removesuffix("/"):
            abort(403, "Only the dashboard's own page can send this.")

    @app.after_request
    def keep_private(response: Response) -> Response:
        response.headers.update(_PRIVACY_HEADERS)
        return response

    @app.get("/")
    def index() -> str:
        return page

    @app.errorhandler(HTTPException)
    def explain_refusal(error: HTTPException) -> HTTPException | tuple[dict[str, str | None], int]:
        if request.path.startswith(routes.PREFIX):
            return {"error": error.description}, error.code or 500
        return error

    app.register_error_handler(UsageError, lambda error: ({"error": str(error)}, 400))
    for failure in (CalibanError, OSError):  # The second may be a full disk, during a fetch.
        app.register_error_handler(failure, lambda error: ({"error": str(error)}, 503))
    routes.register(app, site)
    return app
