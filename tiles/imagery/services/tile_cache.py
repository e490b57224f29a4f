"""Fetch each tile once, over a small connection pool, into a persistent disk cache."""

import hashlib
import re
import shutil
import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from tiles.atomic import atomic_write
from tiles.errors import UnreadableError
from tiles.imagery import remote
from tiles.imagery.paths import is_url
from tiles.imagery.remote import ServerError
from tiles.imagery.services.capabilities import parse_ogc_exception
from tiles.imagery.services.decode import is_image

_SECONDS_PER_DAY = 86_400  # seconds
_RETENTION_DAYS = 30  # before an unused service's cache is deleted
_NOT_FOUND_STATUSES = (404, 410)
_MAX_CONSECUTIVE_FAILURES = 16
_FATAL_STATUSES = (None, 401, 429)  # failures that are independent of the tile
_URL_HINT = "Check the URL and its key."
_MARKER_NAME = "checked"
_CREDENTIALS = re.compile(
    r"(?<=://)[^/]*@|(?<=[?&])([\w-]*(key|token|secret|signature)|sig|auth|password)=[^&]*&?", re.I
)

_executor = ThreadPoolExecutor(remote.MAX_CONNECTIONS, "tiles")


def get_url_cache_key(url: str) -> str:
    """Return a digest of `url` that ignores credentials, so that it survives key rotation."""
    return hashlib.sha256(_CREDENTIALS.sub("", url).rstrip("?&").encode()).hexdigest()[:32]


class TileCache:
    """A service's tiles by URL or local path. A missing tile has empty content."""

    def __init__(self, name: str, directory: Path) -> None:
        self.name, self.folder = name, directory
        self._asked: dict[str, Future[None]] = {}  # pending or failed requests
        self._lock = threading.Lock()
        self._failures: list[ServerError] = []  # since the last successful fetch

    def __reduce__(self) -> tuple[type, tuple[str, Path]]:
        return TileCache, (self.name, self.folder)

    def is_uncached(self, url: str) -> bool:
        return is_url(url) and not self._get_path(url).exists()

    def prefetch(self, urls: Iterable[str]) -> None:
        """Start fetching those of `urls` that are not cached."""
        for url in urls:
            with self._lock:
                if url not in self._asked and self.is_uncached(url):
                    self._asked[url] = _executor.submit(self._download_tile, url)

    def read(self, address: str) -> bytes:
        """Return the tile at `url`; empty if it is missing, or uncached and never prefetched."""
        if future := self._asked.get(address):
            future.result()
            self._asked.pop(address, None)
        try:
            return self._get_path(address).read_bytes()
        except FileNotFoundError:
            return b""

    def cancel(self) -> None:
        for future in list(self._asked.values()):
            future.cancel()

    def discard(self, url: str) -> None:
        """Evict a corrupt tile, so that the next run fetches it again."""
        if is_url(url):
            failed_future = self._asked[url] = Future()
            failed_future.set_exception(UnreadableError(self.name, "has a corrupt tile."))
            self._get_path(url).unlink(missing_ok=True)

    def revalidate(self, probe_urls: list[str]) -> bool:
        """Revalidate the cache at most once per 24 hours by refetching `probe_urls`.

        Clear it and return True if any tile differs.
        """
        marker = self.folder / _MARKER_NAME
        if not self.folder.exists() or (marker.exists() and _get_age_days(marker) < 1):
            return False
        with suppress(UnreadableError):  # use the cache while the server is unavailable
            if marker.exists() and any(
                self._fetch_tile(url) != self.read(url) for url in probe_urls
            ):
                self.clear()
                return True
            marker.touch()
        for other_marker in self.folder.parent.glob(f"*/{_MARKER_NAME}"):
            if other_marker != marker and _get_age_days(other_marker) > _RETENTION_DAYS:
                shutil.rmtree(other_marker.parent, ignore_errors=True)
        return False

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _get_path(self, url: str) -> Path:
        if not is_url(url):
            return Path(url)
        cache_key = get_url_cache_key(url)
        return self.folder / cache_key[:2] / cache_key[2:]

    def _download_tile(self, url: str) -> None:
        content = self._fetch_tile(url)
        with atomic_write(self._get_path(url)) as temporary_path:
            temporary_path.write_bytes(content)

    def _fetch_tile(self, url: str) -> bytes:
        failures = self._failures
        is_over_limit = len(failures) >= _MAX_CONSECUTIVE_FAILURES
        if is_over_limit and all(
            error.status in _FATAL_STATUSES for error in failures[-_MAX_CONSECUTIVE_FAILURES:]
        ):
            raise ServerError(self.name, failures[-1].cause, failures[-1].status)
        try:
            retries = 0 if is_over_limit else remote.MAX_RETRIES
            content = remote.fetch_url(url, self.name, retries=retries).content
        except ServerError as error:
            if error.status not in _NOT_FOUND_STATUSES:
                failures.append(error)
                raise
            content = b""
        if content and not is_image(content):  # errors can also have HTTP status 200
            cause = f"returned no decodable image{parse_ogc_exception(content)}. {_URL_HINT}"
            raise ServerError(self.name, cause, 200)
        self._failures = []
        return content


def _get_age_days(path: Path) -> float:
    return (time.time() - path.stat().st_mtime) / _SECONDS_PER_DAY
