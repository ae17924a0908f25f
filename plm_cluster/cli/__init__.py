"""The `plm` command: parse, call, and turn the outcome into an exit status."""

import signal
import sys
import time
from collections.abc import Sequence
from typing import NoReturn

import click

from ..comm import STOPPED
from ..errors import PlmError
from ..launcher import Launch
from .commands import plm

_SCHEDULERS_SIGNALS = signal.SIGTERM, signal.SIGUSR1


def main(args: Sequence[str] | None = None) -> NoReturn:
    for stop in _SCHEDULERS_SIGNALS:  # they then unwind like Ctrl-C, which removes partial files
        signal.signal(stop, signal.default_int_handler)
    launch = Launch.detect()
    speaks = launch is None or launch.rank == 0
    try:
        sys.exit(plm.main(args, "plm", standalone_mode=False) or 0)
    except click.ClickException as error:
        status = error.exit_code
        if speaks:
            error.show()
    except PlmError as error:
        status = error.status
        if speaks:
            from ..log import printable

            click.echo(printable(f"Error: {error}"), err=True)
    except click.Abort:
        status = STOPPED
        if speaks:
            click.echo("Stopped by a signal. The same command starts again, and keeps a finished conversion.", err=True)
    if not speaks:
        for stop in (*_SCHEDULERS_SIGNALS, signal.SIGINT):
            signal.signal(stop, signal.SIG_IGN)
        time.sleep(1)  # a launcher may end all ranks when one exits, and the first must have time to speak
    sys.exit(status)
