"""The cache directory shared by all of a user's jobs."""

import os
from pathlib import Path

import platformdirs

CACHE_VARIABLE = "ROOFCL_CACHE"


def get_cache_directory() -> Path:
    return Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("roofcl"))
