"""The failures that we expect, and the phrases that their messages share."""

import difflib
from collections.abc import Iterable, Sequence


class PlmError(Exception):
    """A failure with a known cause, such as a full disk. Under MPI it is raised on every rank."""

    status = 1


class InputError(PlmError, ValueError):
    """Bad input or usage. The message names the place, the cause and the fix."""

    status = 2


class MissingPath(InputError):
    """A file or folder that is not there, perhaps only for the ranks of another host."""


class OutputClosed(PlmError):
    """Whoever read standard output has had enough, as `head` has. That needs no message."""

    status = 0


class OutOfMemory(PlmError, MemoryError):
    """The host refused an allocation."""


def out_of_memory(error: MemoryError) -> OutOfMemory:
    detail = f" ({error})" if str(error) else ""
    return OutOfMemory(f"The host ran out of memory{detail}. Give the job more, or run with a smaller --host-memory.")


def fault(what: str) -> PlmError:
    """The error to raise when a check of our own work fails."""
    return PlmError(f"{what}, which is a fault in plm. Please report it.")


def changed_while_read(name: object) -> InputError:
    return InputError(f"{name} changed while it was being read. Run again once nothing writes to it.")


def quoted(text: object, limit: int = 60) -> str:
    """A user's text in quotes, cut short if it is long."""
    text = str(text)
    if len(text) > limit:
        text = text[:limit] + "..."
    return f'"{text}"'


def some(names: Iterable[object], limit: int = 5, total: int | None = None) -> str:
    """The first few names, and how many more there are. With `total`, `names` need only be the first of so many."""
    names = list(names)
    total = len(names) if total is None else total
    shown = ", ".join(quoted(name) for name in names[:limit]) or "none"
    return shown if total <= limit else f"{shown} and {total - limit:,} more"


def suggest(name: str, known: Sequence[str], what: str) -> str:
    """A sentence that offers the known names nearest to a wrong one. If none is near, it lists the first few."""
    by_lower = {other.lower(): other for other in known}
    near = difflib.get_close_matches(name.lower(), by_lower, n=3)
    if near:
        return f"Did you mean {' or '.join(quoted(by_lower[other]) for other in near)}?"
    return f"The {what} are {some(known, 12)}."


def count(number: int, noun: str) -> str:
    """A number with its noun, as in "1 marker" and "3,093 markers"."""
    if number != 1:
        noun += "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}"


def ranges_text(numbers: Iterable[int]) -> str:
    """Numbers with their runs written as ranges, as in "3,7-9". Slurm's --array takes this form."""
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and number == runs[-1][-1] + 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    return ",".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
