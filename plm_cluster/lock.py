"""One job at a time for a folder, for one part of its run, or for a file.

A job makes a file of its own in the folder and locks it, and the system drops that lock however the job ends. A rival
job that finds the lock held is refused. A rival that finds the lock free deletes the file. Some shared file systems
have no locks, or keep them within one host, so that a live job's lock looks free. The live job then finds its file gone
before it next writes, and gives way.
"""

import errno
import fcntl
import os
import random
import secrets
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import xxhash

from .errors import InputError, PlmError

WHOLE = "run"  # the name of a job that has all of the folder
_TRIES = 6  # two jobs that start together see each other, and a killed job's ranks take a moment to end


class Holder(NamedTuple):
    """A job that has a lock file in a folder."""

    path: Path
    name: str  # the part that the job works on, or `WHOLE`
    who: str  # its process and host, for messages

    @property
    def is_alive(self) -> bool:
        """Whether the job still holds the lock on its file."""
        with suppress(OSError), self.path.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False


def holders(folder: Path, prefix: str = "lock") -> list[Holder]:
    """The jobs that have a file in the folder, whether or not they still run."""
    found = []
    for path in folder.glob(f".{prefix}.*.*.*.*"):
        name, _token, pid, host = path.name.split(".", 5)[2:]  # the file is .PREFIX.NAME.TOKEN.PID.HOST
        found.append(Holder(path, name, f"process {pid} on {host}"))
    return found


class Lock:
    """A lock on the part `name` of a folder's run. Locks with different prefixes have nothing to do with each other."""

    def __init__(self, folder: Path, name: str, prefix: str = "lock") -> None:
        self._folder = folder
        self._name = name
        self._prefix = prefix
        self._place = f"in {folder}"
        self._option = "--out"
        self._path = folder / f".{prefix}.{name}.{secrets.token_hex(4)}.{os.getpid()}.{socket.gethostname()}"
        self._descriptor: int | None = None

    def take(self) -> None:
        """Take the lock, and delete the files of rivals that have ended. Refuse if a rival is still at work."""
        for attempt in range(_TRIES):
            if attempt:
                time.sleep(random.SystemRandom().uniform(0.1, 0.3))
            self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
            with suppress(OSError):  # the file system may have no locks
                fcntl.flock(self._descriptor, fcntl.LOCK_EX)
            rivals = [other for other in self.others() if self._is_rival(other)]
            alive = [other for other in rivals if other.is_alive]
            if not alive and self.is_held:
                for other in rivals:
                    other.path.unlink(missing_ok=True)
                return
            self.release()
        raise self._refusal(alive)

    def _refusal(self, alive: list[Holder]) -> InputError:
        if not alive:
            which = ""
        elif alive[0].name == WHOLE:
            which = f" ({alive[0].who})"
        else:
            which = f" ({alive[0].who}, part {alive[0].name})"
        return InputError(
            f"Another job is at work {self._place}{which}. Wait for it to end, or choose another {self._option}."
        )

    def others(self) -> list[Holder]:
        return [other for other in holders(self._folder, self._prefix) if other.path != self._path]

    @property
    def is_held(self) -> bool:
        """Whether this job's file is still there. Opening it asks an NFS server, where a look-up may ask a cache."""
        try:
            self._path.open("rb").close()
        except FileNotFoundError:
            return False
        except OSError as error:
            return error.errno != errno.ESTALE
        return True

    def check(self) -> None:
        if not self.is_held:
            raise PlmError(
                f"Another job has taken over this work {self._place}, or the folder is gone. This one stops here."
            )

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)  # this comes first, or NFS would keep the open file under another name
            self._descriptor = None
            self._path.unlink(missing_ok=True)

    def _is_rival(self, other: Holder) -> bool:
        return other.name == self._name or WHOLE in (other.name, self._name)


class FileLock(Lock):
    """A lock on a file that is to be written. `option` is the option that chose the file's name."""

    def __init__(self, path: Path, option: str) -> None:
        super().__init__(path.parent, WHOLE, f"lock-{xxhash.xxh3_64_hexdigest(os.fsencode(path.name))}")
        self._place = f"on {path}"
        self._option = option
