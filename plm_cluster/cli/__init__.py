"""The `plm` command: parse, call, and turn the outcome into an exit status."""

import gc
import signal
import sys
import time
from collections.abc import Sequence
from typing import NoReturn

import click

from .. import stopping
from ..comm import STOPPED
from ..errors import OutputClosed, PlmError
from ..launcher import Launch
from .commands import plm


def main(args: Sequence[str] | None = None) -> NoReturn:
    launch = Launch.detect()
    speaks = launch is None or launch.rank == 0
    for number in (signal.SIGTERM, signal.SIGUSR1):  # they then act like Ctrl-C
        signal.signal(number, signal.default_int_handler)
    # A rank that left before MPI had started would leave the others waiting.
    with stopping.stops(stopping.When.AT_CHECKS if launch else stopping.When.AT_ONCE):
        failure: BaseException | None = None
        try:
            status = plm.main(args, "plm", standalone_mode=False) or 0
        except (click.ClickException, click.Abort, PlmError, KeyboardInterrupt) as error:
            failure = error
        stopping.go_to_end()
        for number in stopping.SIGNALS:
            signal.signal(number, signal.SIG_IGN)
    if failure:
        status = _report(failure, speaks)
        if not speaks:
            time.sleep(1)  # a launcher may end all ranks when one exits, and the first must have time to speak
    gc.freeze()  # or Python would search all that is left for garbage as it exits
    sys.exit(status)


def _report(error: BaseException, speaks: bool) -> int:
    if isinstance(error, click.ClickException):
        if speaks:
            error.show()
        return error.exit_code
    if speaks and not isinstance(error, OutputClosed):
        from ..log import printable

        text = f"Error: {error}" if isinstance(error, PlmError) else "Stopped by a signal."
        cause = error.__cause__ if isinstance(error, click.Abort) else error
        click.echo(printable(" ".join([text, *getattr(cause, "__notes__", ())])), err=True)
    return error.status if isinstance(error, PlmError) else STOPPED
