"""What a run tells its user: lines, warnings, tables, progress, and where the time went."""

import math
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from tabulate import tabulate

from . import stopping

PHASES = ("start", "read", "compute", "communicate", "write")
_BAR_DELAY = 2  # seconds
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Escape control characters, so that a name from a file cannot steer the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def size_text(n_bytes: float) -> str:
    """Bytes in decimal units, as in "1.25 GB"."""
    units = ("B", "kB", "MB", "GB", "TB")
    n_digits = len(str(int(n_bytes * 1.0005)))  # what would round to 1000 of one unit takes the next
    power = min((n_digits - 1) // 3, len(units) - 1)
    return f"{n_bytes / 1000**power:.3g} {units[power]}"


def span_text(start: float, end: float) -> str:
    """A stretch of a chromosome, as in "31.1-34.5 Mb", with enough digits to give its length to two."""
    unit, name = (1e6, "Mb") if end >= 1e6 else (1e3, "kb") if end >= 1e4 else (1, "bp")
    n_decimals = max(1 - math.floor(math.log10(max(end - start, 10) / unit)), 0)
    return f"{start / unit:.{n_decimals}f}-{end / unit:.{n_decimals}f} {name}"


def _warning_line(text: str) -> str:
    return printable(f"Warning: {text}")


class Log:
    """Keeps every line for `run.log`, and shows them on the rank that speaks."""

    def __init__(self, speaks: bool = True, quiet: bool = False) -> None:
        self.lines: list[str] = []
        self.warnings: list[str] = []
        self.is_on_stderr = False  # this is set when the result itself goes to standard output
        self.has_joined_rewritten_ids = False
        self._speaks = speaks
        self._n_lines_before_report = 0
        self._n_warnings_before_report = 0
        self._shown = speaks and not quiet

    def say(self, text: str = "") -> None:
        self.lines.append(printable(text))
        if self._shown:
            with suppress(BrokenPipeError):  # `plm ... | head` must not cost the result
                print(self.lines[-1], file=sys.stderr if self.is_on_stderr else sys.stdout, flush=True)

    def say_once(self, text: str) -> None:
        """For a line that each of several traits may give."""
        if printable(text) not in self.lines:
            self.say(text)

    def warn(self, text: str) -> None:
        self.warnings.append(text)
        self.lines.append(_warning_line(text))
        if self._speaks:
            print(self.lines[-1], file=sys.stderr, flush=True)

    def begin_report(self) -> None:
        """Mark the point from which `report` gives the lines and warnings."""
        self._n_lines_before_report = len(self.lines)
        self._n_warnings_before_report = len(self.warnings)

    def report(self) -> tuple[list[str], list[str]]:
        """The lines and the warnings since `begin_report`."""
        return self.lines[self._n_lines_before_report :], self.warnings[self._n_warnings_before_report :]

    def repeat(self, lines: Sequence[str], warnings: Sequence[str]) -> None:
        """Say again what another job reported."""
        by_line = {_warning_line(text): text for text in warnings}
        for line in lines:
            if line in by_line:
                self.warn(by_line[line])
            else:
                self.say(line)

    def text(self, last_line: str) -> str:
        """The contents of `run.log`, ending with `last_line`."""
        return "".join(f"{line}\n" for line in [*self.lines, printable(last_line)])

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        cells = [[printable(str(cell)) for cell in row] for row in rows]
        self.say(tabulate(cells, header, disable_numparse=True))

    @contextmanager
    def progress(self, doing: str, total: int | None, unit: str) -> Iterator[Callable[[int], object]]:
        """Give a function that counts work done, and is a safe point for a signal.

        A bar with the time left appears once the work proves long.
        """
        began = time.time()
        n_done = 0
        bar = None

        def done(n: int) -> None:
            nonlocal n_done, bar
            n_done += n
            if bar is None and self._shown and time.time() > began + _BAR_DELAY:
                bar = _progress_bar(doing, total, unit, began)
            if bar is not None:
                bar.update(n_done - bar.n)
            stopping.check()

        try:
            yield done
        finally:
            if bar is not None:
                bar.close()


def _progress_bar(doing: str, total: int | None, unit: str, began: float) -> Any:
    from tqdm import tqdm  # which a short run never needs

    bar = tqdm(
        desc=printable(doing),
        total=total,
        unit=f" {unit}",
        unit_scale=total is None or total > 9999,
        leave=False,
        delay=_BAR_DELAY,
        mininterval=0.2 if sys.stderr.isatty() else 10,
    )
    bar.start_t = began
    bar.last_print_t = began
    return bar


class Clock:
    """Wall time by phase. Every moment belongs to exactly one phase."""

    def __init__(self, started: float) -> None:
        self._seconds = dict.fromkeys(PHASES, 0.0)
        self._phase = "start"
        self._since = started

    def enter(self, phase: str) -> None:
        now = time.perf_counter()
        self._seconds[self._phase] += now - self._since
        self._phase = phase
        self._since = now

    def move(self, seconds: float, source: str, target: str) -> None:
        """Count some seconds under the phase `target` instead of `source`."""
        self._seconds[source] -= seconds
        self._seconds[target] += seconds

    def seconds(self) -> dict[str, float]:
        self.enter(self._phase)
        return {**self._seconds, "total": sum(self._seconds.values())}
