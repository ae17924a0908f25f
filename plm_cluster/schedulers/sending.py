"""Write a submission's folder and submit its requests, all or none; or show what that would do."""

import re
from collections.abc import Sequence

from ..errors import InputError, count, quoted
from ..files import writing
from ..log import Log
from . import roster
from .base import Scheduler
from .request import Request, word
from .roster import Queued
from .script import script_text

CONFIG = "config.toml"  # the jobs read this copy, so that the user's own may be edited meanwhile
_WAITS_FOR = {"convert": (), "run": ("convert",), "merge": ("convert", "run")}
_TITLES = {"convert": "the conversion", "run": "the run", "merge": "the merge"}


def show(scheduler: Scheduler, requests: Sequence[Request], config: str, queued: Sequence[Queued]) -> None:
    scripts = _scripts(scheduler, requests, config)
    print(f"# ==> {word(requests[0].folder / CONFIG)}\n{config}")
    jobs = [(own.role, own.id) for own in queued]
    for request, script in zip(requests, scripts, strict=True):
        print(f"# ==> {' '.join(map(word, scheduler.submit_command(request, _after(request, jobs))))}\n{script}")
        jobs.append((request.role, f"{request.role.upper()}_ID"))


def send(scheduler: Scheduler, requests: Sequence[Request], config: str, queued: Sequence[Queued], log: Log) -> None:
    _write(requests, _scripts(scheduler, requests, config), config)
    jobs = [(own.role, own.id) for own in queued]
    new: list[str] = []
    try:
        for request in requests:
            new.append(scheduler.submit(request, _after(request, jobs)))
            roster.enter(request, new[-1])
            jobs.append((request.role, new[-1]))
    except BaseException:
        _cancel(scheduler, new[::-1], log)  # the last first, or the end of one would release the next
        raise
    for request, job_id in zip(requests, new, strict=True):
        what = count(len(request.parts), "part") if request.parts else _TITLES[request.role]
        log.say(f"Submitted {what} as job {job_id}.")
    # An earlier merge does not wait for the new parts.
    _cancel(scheduler, [own.id for own in queued if own.role == "merge"], log)


def _scripts(scheduler: Scheduler, requests: Sequence[Request], config: str) -> list[str]:
    """Whatever cannot be written down is refused here, before anything is."""
    if line := re.search(r".*[\ud800-\udfff].*", config):
        raise InputError(f"A config file cannot hold {quoted(line[0], 200)}, which is not UTF-8. Rename it.")
    for request in requests:
        scheduler.submit_command(request, ())
    return [script_text(scheduler, request) for request in requests]


def _write(requests: Sequence[Request], scripts: Sequence[str], config: str) -> None:
    folder = requests[0].folder
    with writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        try:
            folder.mkdir()
        except FileExistsError:
            raise InputError(f"Another `plm submit` has just made {folder}. Let it end, and try again.") from None
        (folder / roster.IDS).mkdir()
        (folder / CONFIG).write_text(config, encoding="utf-8")
        for request, script in zip(requests, scripts, strict=True):
            request.script.write_text(script, encoding="utf-8")


def _after(request: Request, jobs: Sequence[tuple[str, str]]) -> list[str]:
    return [job_id for role, job_id in jobs if role in _WAITS_FOR[request.role]]


def _cancel(scheduler: Scheduler, ids: Sequence[str], log: Log) -> None:
    if not ids:
        return
    try:
        scheduler.cancel(ids)
        log.say(f"Cancelled {count(len(ids), 'job')} that would be of no use: {', '.join(ids)}.")
    except InputError as error:
        log.warn(f"Cancel {', '.join(ids)} by hand, if still in the queue. {error}")
