"""Serve the labelling page on the loopback interface, to the current user only."""

import secrets
import threading
import webbrowser
from types import TracebackType
from typing import Self

from cheroot.wsgi import Server

from roofcl.errors import RoofclError
from roofcl.labeller.app import create_app
from roofcl.labeller.session import Session
from roofcl.results import LabelResult

_HOST = "127.0.0.1"


class LabelPage:
    """A running labelling server. It keeps the Python process alive until it is closed."""

    def __init__(self, session: Session, port: int, browser: bool) -> None:
        token, self._ticket = secrets.token_urlsafe(24), secrets.token_urlsafe(24)
        self._session, self._closed = session, threading.Event()
        self._server = Server(
            (_HOST, port), create_app(session, token, self._ticket), shutdown_timeout=1
        )
        try:
            self._server.prepare()
        except OSError:
            session.close()
            raise RoofclError(
                f"Port {port} is in use, or not allowed. Choose another --port, or omit the option."
            ) from None
        self._base_url = f"http://{_HOST}:{self._server.bind_addr[1]}"
        self.address = f"{self._base_url}/{token}/"
        threading.Thread(target=self._server.serve, name="labelling page").start()
        if browser:
            self._open_in_browser()

    def _open_in_browser(self) -> None:
        """Open the single-use URL: other users could read a token on the browser's command line."""
        webbrowser.open(f"{self._base_url}/{self._ticket}/")

    def wait(self) -> LabelResult:
        """Serve until Ctrl-C, or until another thread closes the page."""
        try:
            while not self._closed.wait(0.5):  # on Windows, Ctrl-C needs a wait with a timeout
                pass
        except KeyboardInterrupt:
            pass
        return self.close()

    def close(self) -> LabelResult:
        """Stop serving and training, and write the last checks to the GeoPackage."""
        self._server.stop()
        result = self._session.close()
        self._closed.set()
        return result

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, error_type: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<LabelPage at {self.address}>"
