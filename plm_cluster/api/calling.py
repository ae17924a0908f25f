"""From a command's name and the options that a user gave, in Python or in the shell, to its result."""

import importlib
import time
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from ..comm import connect
from ..commands import find_command
from ..gpu_start import start_gpu
from ..options import COMMANDS, MergeOptions
from ..options.shared import DeviceOptions
from .importing import importing_quickly


def call(name: str, given: Mapping[str, Any], comm: Any = None, is_for_shell: bool = False) -> Any:
    """Run a command as one collective job. The numerical libraries are imported only once the options are good."""
    started = time.perf_counter()
    ranks = connect(comm)
    with ranks.job():
        options: Any = COMMANDS[name].of(given)
        if isinstance(options, DeviceOptions) and options.mode != "cpu":
            start_gpu(is_only_rank=ranks.size == 1)
        is_merge = isinstance(options, MergeOptions)
        importing = importing_quickly if is_for_shell else nullcontext
        if is_merge:
            with importing():
                from ..commands.merge import command_of_parts

            name, options = command_of_parts(options, ranks)
        with importing():
            command_type = find_command(name)
        if command_type is None:
            return importlib.import_module(f"..commands.{name}", __package__).run(options, ranks, started)

        from ..run.driver import run_command

        outcome = run_command(command_type, options, ranks, started, is_merge, is_for_shell)
        if is_for_shell:
            return None

        from ..backends.cuda.leftovers import free_leftovers
        from .outcomes import result_of

        free_leftovers()
        return result_of(name, outcome.tables, outcome.record) or options.out
