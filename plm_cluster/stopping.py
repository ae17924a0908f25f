"""When a signal may stop a run.

A signal is taken over only if it would raise KeyboardInterrupt. That is so for Ctrl-C in any program, and in the `plm`
command also for SIGTERM and SIGUSR1, which schedulers send.
"""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto

SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGUSR1
_IMPATIENT = 1.0  # seconds after which a second Ctrl-C is the user's, and not a launcher's copy of the first


class Stopped(KeyboardInterrupt):
    """Raised at a safe point, from which the other ranks can be told."""


class When(Enum):
    """When a signal raises `Stopped`."""

    AT_ONCE = auto()
    AT_CHECKS = auto()  # only in `check`, since a rank that left a collective halfway would leave the others in it
    LATER = auto()  # not in this block, whose code calls `is_asked` itself or has nearly finished


@dataclass
class _SignalState:
    when: When = When.AT_ONCE
    asked_at: float | None = None  # the time of the first signal


_state = _SignalState()


@contextmanager
def stops(when: When) -> Iterator[None]:
    """Within the block, a signal stops the run at the time that `when` says. Only the main thread gets signals."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    taken = [number for number in SIGNALS if signal.getsignal(number) is signal.default_int_handler]
    outer_when = _state.when
    _state.when = when
    try:
        for number in taken:
            signal.signal(number, _handle_signal)
        yield
    finally:
        _state.when = outer_when
        for number in taken:
            _state.asked_at = None
            if signal.getsignal(number) is _handle_signal:
                signal.signal(number, signal.default_int_handler)


def go_to_end() -> None:
    """Ignore signals for the rest of the innermost `stops`."""
    if threading.current_thread() is threading.main_thread():
        _state.when = When.LATER


def is_asked() -> bool:
    """Whether a signal has asked the run to stop."""
    return _state.asked_at is not None


def check() -> None:
    """Mark a safe point: raise `Stopped` here if a signal has come."""
    if is_asked() and _state.when is not When.LATER:
        raise Stopped


def _handle_signal(number: int, _: object) -> None:
    """Note the first signal. A later Ctrl-C interrupts the run wherever it is."""
    if _state.asked_at is None:
        _state.asked_at = time.monotonic()
        if _state.when is When.AT_ONCE:
            raise Stopped
    elif number == signal.SIGINT and time.monotonic() > _state.asked_at + _IMPATIENT:
        raise KeyboardInterrupt
