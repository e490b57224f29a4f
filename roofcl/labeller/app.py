"""The Flask app: static files and API routes. Each URL path begins with the token."""

import hmac
from dataclasses import asdict
from typing import Any, get_args

from flask import Flask, Response, redirect, request
from werkzeug import Response as BaseResponse
from werkzeug.exceptions import BadRequest, Forbidden, HTTPException

from roofcl.errors import RoofclError, translate_errors
from roofcl.labeller.pages import View, ViewType
from roofcl.labeller.session import Session

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_MAX_PAGE_SIZE = 200


def create_app(session: Session, token: str, ticket: str) -> Flask:
    """Create the app. The URL with `ticket` redirects to the URL with `token`, only once."""
    app, keys = Flask(__name__, static_url_path=f"/{token}"), {token, ticket}
    app.config["MAX_CONTENT_LENGTH"] = 2**20
    app.before_request(lambda: _authorise_request(list(keys)))
    app.after_request(_add_headers)
    app.register_error_handler(RoofclError, lambda error: ({"error": str(error)}, 409))
    app.register_error_handler(HTTPException, lambda error: ({"error": error.name}, error.code))
    app.get(f"/{token}/")(lambda: app.send_static_file("index.html"))

    @app.get(f"/{ticket}/")
    def admit() -> BaseResponse:
        try:
            keys.remove(ticket)
        except KeyError:
            raise Forbidden from None
        return redirect(f"/{token}/")

    @app.post(f"/{token}/api/<action>")
    def act(action: str) -> dict[str, Any]:
        with translate_errors():
            return _dispatch_action(session, action)

    return app


def _dispatch_action(session: Session, action: str) -> dict[str, Any]:
    """Run `action` and return the response body.

    Every response except that for thumbnails includes the state, so that each tab shows the changes
    made in other tabs.
    """
    response: dict[str, Any] = {}
    match action, request.get_json():
        case "pictures", {"ids": list(ids), "large": bool(large)}:
            return {
                id: asdict(thumbnail)
                for id, thumbnail in session.read_thumbnails(ids, large).items()
            }
        case "state", {"ids": list(ids)}:
            response = {"checks": session.get_checks(ids)}
        case "page", {"view": dict(view), "size": int(size), "passed": list(skipped_ids)}:
            size = min(max(size, 1), _MAX_PAGE_SIZE)
            response = {"roofs": session.get_page(_parse_view(view), size, skipped_ids)}
        case "decide", {"changes": list(changes)}:
            inverse_changes = session.save_annotations(list(map(_parse_change, changes)))
            response = {
                "undo": inverse_changes,
                "checks": session.get_checks([change["id"] for change in changes]),
            }
        case "add-classes", {"names": list(names)}:
            response = {"added": session.add_classes(list(map(str, names)))}
        case "rename-class", {"old": str(old), "new": str(new)}:
            response = {"name": session.rename_class(old, new)}
        case "draw", {"size": int(size)}:
            session.extend_audit(min(max(size, 1), _MAX_PAGE_SIZE))
        case "train", _:
            session.start_training()
        case "stop-training", _:
            session.training.stop()
        case _:
            raise BadRequest
    return response | {"state": session.get_state()}


def _parse_view(view: dict[str, Any]) -> View:
    if view.get("kind") not in get_args(ViewType):
        raise BadRequest
    return View(view["kind"], str(view.get("of", "")))


def _parse_change(change: Any) -> tuple[str, str, str | None]:
    match change:
        case {"id": str(id), "text": str(text), "expected": str() | None as expected}:
            return id, text, expected
    raise BadRequest


def _authorise_request(keys: list[str]) -> None:
    """Raise Forbidden unless the request is same-origin and its path begins with one of `keys`.

    Any site open in the browser can send requests here, also under its own host name (DNS
    rebinding).
    """
    port = request.environ["SERVER_PORT"]
    is_local_host = request.headers.get("Host") in (f"127.0.0.1:{port}", f"localhost:{port}")
    is_same_origin = request.origin in (None, f"http://{request.headers.get('Host')}")
    is_same_site = request.headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
    request_key = request.path.split("/")[1].encode()
    has_key = any(hmac.compare_digest(request_key, key.encode()) for key in keys)
    if not (is_local_host and is_same_origin and is_same_site and has_key):
        raise Forbidden


def _add_headers(response: Response) -> Response:
    if request.path.endswith(".js") and response.status_code == 200:
        response.mimetype = "text/javascript"  # the Windows registry may map it to text/plain
    response.headers.update(_HEADERS)
    return response
