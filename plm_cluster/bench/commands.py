"""Run `plm` as users do, in a fresh process, so that a timing includes everything."""

import json
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import PlmError


def timed_run(arguments: Sequence[object], out: Path) -> dict[str, Any]:
    """The record of a run, with the wall time of the whole command as `wall`."""
    command = [sys.executable, "-m", "plm_cluster", *map(str, arguments), "--quiet", "--overwrite", "--out", str(out)]
    began = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    wall = time.perf_counter() - began
    if done.returncode:
        raise PlmError(f"`plm {arguments[0]}` failed: {done.stderr.strip()}")
    return json.loads((out / "run.json").read_text()) | {"wall": wall}
