"""One module for each command, with the command's name.

A command that leaves a result folder has a `COMMAND`, which `run.driver` runs: it says what its units of work are,
computes them, and makes its tables. Any other has a function `run`. A module is imported only when it is used.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..run.command import Command


def find_command(name: str) -> "type[Command[Any]] | None":
    return getattr(importlib.import_module(f".{name}", __package__), "COMMAND", None)
