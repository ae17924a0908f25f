"""Run a command on toy data, as a step of another."""

import io
import time
from contextlib import redirect_stderr
from typing import Any

from ..comm import Comm
from ..options import RUNS, CommonOptions
from ..run.driver import Outcome, run_command
from . import find_command


def run_unseen(name: str, given: dict[str, Any], comm: Comm) -> Outcome:
    """Collective. Warnings about toy data would mean nothing, so none is shown."""
    command_type = find_command(name)
    options = RUNS[name].of(given | {"quiet": True})
    assert command_type and isinstance(options, CommonOptions)
    with redirect_stderr(io.StringIO()):
        return run_command(command_type, options, comm, time.perf_counter(), is_merge=False, is_for_shell=False)
