"""When a signal may stop a run.

A signal is taken over only if it would raise KeyboardInterrupt: Ctrl-C anywhere, and the schedulers' two in `plm`.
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
    AT_ONCE = auto()
    AT_CHECKS = auto()  # a rank that left a collective halfway would leave the others in it
    LATER = auto()  # the code in hand asks `is_asked`, or has nearly finished


@dataclass
class _State:
    when: When = When.AT_ONCE
    asked_at: float | None = None


_state = _State()


@contextmanager
def stops(when: When) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    taken = [number for number in SIGNALS if signal.getsignal(number) is signal.default_int_handler]
    before, _state.when = _state.when, when
    try:
        for number in taken:
            signal.signal(number, _note)
        yield
    finally:
        _state.when = before
        for number in taken:
            _state.asked_at = None
            if signal.getsignal(number) is _note:
                signal.signal(number, signal.default_int_handler)


def go_to_end() -> None:
    """Ignore signals for the rest of the innermost `stops`."""
    if threading.current_thread() is threading.main_thread():
        _state.when = When.LATER


def is_asked() -> bool:
    return _state.asked_at is not None


def check() -> None:
    """A safe point."""
    if is_asked() and _state.when is not When.LATER:
        raise Stopped


def _note(number: int, _: object) -> None:
    if _state.asked_at is None:
        _state.asked_at = time.monotonic()
        if _state.when is When.AT_ONCE:
            raise Stopped
    elif number == signal.SIGINT and time.monotonic() > _state.asked_at + _IMPATIENT:
        raise KeyboardInterrupt
