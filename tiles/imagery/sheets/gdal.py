"""Open and read rasters through GDAL, translating its failures to `UnreadableError`."""

import logging
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import rasterio
from rasterio import _env, _err
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from tiles.errors import TilesError, UnreadableError
from tiles.imagery import remote
from tiles.imagery.paths import get_display_name, is_url, redact_credentials

# Inside a TIFF, GDAL only warns of a corrupt JPEG block, and decodes it as grey.
_CORRUPTION_WARNING = re.compile(
    r"premature end|bad huffman|instead of rst|\d\d extraneous bytes", re.I
)
_RETRY_WARNING = "Retrying again"
_thread_local = threading.local()

# Missing georeferencing raises its own error, and readers skip georeferencing on purpose.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)


class OutageError(UnreadableError):
    """The server still failed after every retry."""


class _WarningCapture(logging.LoggerAdapter):
    """Captures GDAL's warnings before the logger's level filter, which a handler cannot do."""

    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        text = redact_credentials(str(msg) % args if args else str(msg))
        if level >= logging.WARNING:
            getattr(_thread_local, "warnings", []).append(text)
        super().log(level, text, **kwargs)


for _module in (_env, _err):
    _module.log = _WarningCapture(_module.log)


def create_gdal_env() -> rasterio.Env:
    """Return the thread-local GDAL environment for opening and reading rasters."""
    return rasterio.Env(
        GDAL_DISABLE_READDIR_ON_OPEN="TRUE",  # listing thousands of files on each open is slow
        GDAL_ERROR_ON_LIBJPEG_WARNING="TRUE",  # else a corrupt block reads as grey
        VRT_NUM_THREADS="1",  # warnings from GDAL's worker threads would not be captured
        GDAL_HTTP_USERAGENT=remote.USER_AGENT,
        CPL_VSIL_GZIP_WRITE_PROPERTIES="NO",  # write no sidecar file next to the input
        GDAL_HTTP_TIMEOUT=remote.TIMEOUT,
        GDAL_HTTP_MAX_RETRY=remote.MAX_RETRIES,
        GDAL_HTTP_RETRY_DELAY=str(remote.FIRST_DELAY),
        CPL_VSIL_CURL_NON_CACHED="/vsicurl/",  # else stale data and errors outlive a handle
    )


def open_raster(location: str, **options: object) -> closing[DatasetReader]:
    """Open `location`. Call it inside `create_gdal_env`.

    `rasterio.open` is avoided because it sets up a new environment for every file.
    """
    name = get_display_name(location)
    try:
        return closing(DatasetReader(location, **options))
    except UnicodeEncodeError:
        raise TilesError(
            f"The path {location!a} is not valid UTF-8, so GDAL cannot open it. Rename it."
        ) from None
    except RasterioError as error:
        detail = redact_credentials(str(error).replace(location, name))
    if is_url(location):
        remote.fetch_range(location, 0, 1)  # raises a specific error if the server is the cause
    raise UnreadableError(
        name, f"cannot be opened as a raster ({detail}). Check that it is a complete image file."
    )


@contextmanager
def wrap_read_errors(name: str) -> Iterator[None]:
    """Raise `UnreadableError` if this thread's reads fail or GDAL warns of corrupt pixels."""
    logged_warnings: list[str] = []
    _thread_local.warnings = logged_warnings
    try:
        yield
    except RasterioError:
        if sum(_RETRY_WARNING in text for text in logged_warnings) >= remote.MAX_RETRIES:
            raise OutageError(name, "returned repeated server errors. Try again later.") from None
        raise UnreadableError(name, "cannot be decoded.") from None
    finally:
        del _thread_local.warnings
    if any(map(_CORRUPTION_WARNING.search, logged_warnings)):
        raise UnreadableError(name, "has a corrupt JPEG block.")
