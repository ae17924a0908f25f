"""A stand-in for CuPy, with as much of it as opening and closing a GPU needs. See `gpus.py`."""

import os
from pathlib import Path

from . import cuda

__all__ = ["cuda"]

# As the real one does.
Path(os.environ.get("CUPY_CACHE_DIR", "~/.cupy/kernel_cache")).expanduser().mkdir(parents=True, exist_ok=True)
