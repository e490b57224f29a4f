"""HTTP requests with retries and backoff. Errors omit the URL, which may contain an API key.

GDAL fetches a raster's pixels itself, but gives little detail when that fails.
"""

import hashlib
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from tiles.errors import UnreadableError
from tiles.imagery.paths import get_display_name, get_host

USER_AGENT = "roofcl (roof classification)"
MAX_CONNECTIONS = 8
MAX_RETRIES = 4
FIRST_DELAY = 0.25  # seconds; it doubles with each retry
TIMEOUT = 120
_MAX_RETRY_AFTER = 120  # seconds; a longer Retry-After is not retried
_RETRYABLE_STATUSES = (408, 429, 500, 502, 503, 504)
_HEAD_BYTES = 2**14
_NO_VALIDATOR_BYTES = 2**25
_MAX_RESPONSE_BYTES = 2**26
_ACCESS_DENIED_MESSAGE = (
    "was refused by its server (HTTP {}). Check the URL's key, which may have expired."
)
_STATUS_MESSAGES = {
    200: "is on a server that does not support range requests (HTTP {}). "
    "Download it, and pass the local file.",
    400: "rejected the request as invalid (HTTP {}). Check the URL.",
    401: _ACCESS_DENIED_MESSAGE,
    403: _ACCESS_DENIED_MESSAGE,
    404: "was not found on its server (HTTP {}). Check the URL.",
    429: "is rate-limited by its server (HTTP {}). Try again later.",
}

_thread_local = threading.local()
_retry_after_deadline: dict[str, float] = {}  # by host, shared by all connections


class ServerError(UnreadableError):
    def __init__(self, name: str, cause: str, status: int | None = None) -> None:
        """`status` is the HTTP status, or None if the server did not respond."""
        super().__init__(name, cause)
        self.status = status

    @property
    def is_retryable(self) -> bool:
        return self.status is None or self.status in _RETRYABLE_STATUSES


@dataclass(frozen=True)
class Response:
    content: bytes
    headers: Mapping[str, str]


def fetch_url(url: str, name: str, byte_range: str = "", retries: int = MAX_RETRIES) -> Response:
    """GET `url`, retrying transient errors. Raise a `ServerError` for `name` on failure."""
    host = get_host(url)
    attempt = 0
    while True:
        while (remaining := _retry_after_deadline.get(host, 0) - time.monotonic()) > 0:
            time.sleep(remaining)
        retry_after = None
        try:
            with _send_request(url, name, byte_range) as response:
                if response.status_code in ((206,) if byte_range else (200, 204)):
                    return Response(_read_content(response, name), response.headers)
                retry_after, status = _parse_retry_after(response), response.status_code
                cause = _STATUS_MESSAGES.get(
                    status, "returned a server error (HTTP {}). Try again later."
                )
                raise ServerError(name, cause.format(status), status)
        except ServerError as error:
            if (
                not error.is_retryable
                or attempt == retries
                or (retry_after or 0) > _MAX_RETRY_AFTER
            ):
                raise
        if retry_after:
            _retry_after_deadline[host] = max(
                _retry_after_deadline.get(host, 0), time.monotonic() + retry_after
            )
        else:
            time.sleep(FIRST_DELAY * 2**attempt)
        attempt += 1


def fetch_range(url: str, start: int, count: int) -> Response:
    """Fetch `byte_count` bytes of the file at `url`, from offset `start`."""
    return fetch_url(url, get_display_name(url), f"{start}-{start + count - 1}")


def fetch_file_size(url: str) -> int:
    return _parse_file_size(fetch_range(url, 0, 1), url)


def fetch_signature(url: str) -> str:
    """Return a digest that changes with the file or with `url`, whose query may select content."""
    response = fetch_range(url, 0, _HEAD_BYTES)
    validators = tuple(filter(None, map(response.headers.get, ("ETag", "Last-Modified"))))
    if not validators:
        # Hash the content instead: all of a small file, or a large file's block sizes.
        response = fetch_range(url, 0, _NO_VALIDATOR_BYTES)
    metadata = url, _parse_file_size(response, url), validators
    return hashlib.sha256(repr(metadata).encode() + response.content).hexdigest()


@contextmanager
def _send_request(url: str, name: str, byte_range: str) -> Iterator[requests.Response]:
    """Send a streaming GET request on a per-thread session, which reuses its connections."""
    if not hasattr(_thread_local, "session"):
        _thread_local.session = requests.Session()
    headers = {"User-Agent": USER_AGENT}
    if byte_range:
        headers |= {"Range": f"bytes={byte_range}", "Accept-Encoding": "identity"}
    try:
        with _thread_local.session.get(
            url, headers=headers, stream=True, timeout=TIMEOUT
        ) as response:
            yield response
    except (requests.RequestException, ValueError) as error:
        cause = f"cannot be fetched ({type(error).__name__}). Check the URL and the network."
        raise ServerError(name, cause) from None


def _read_content(response: requests.Response, name: str) -> bytes:
    content = bytearray()
    for chunk in response.iter_content(2**18):
        content += chunk
        if len(content) > _MAX_RESPONSE_BYTES:
            cause = (
                f"returned a response larger than {_MAX_RESPONSE_BYTES >> 20} MB. Check the URL."
            )
            raise ServerError(name, cause, response.status_code)
    return bytes(content)


def _parse_retry_after(response: requests.Response) -> float | None:
    with suppress(KeyError, InvalidHeader):
        return Retry().parse_retry_after(response.headers["Retry-After"])
    return None


def _parse_file_size(response: Response, url: str) -> int:
    size = response.headers.get("Content-Range", "").rpartition("/")[2]
    if not size.isdecimal():
        raise ServerError(get_display_name(url), _STATUS_MESSAGES[200].format(206), 206)
    return int(size)
