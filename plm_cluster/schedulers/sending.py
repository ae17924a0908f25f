"""Write a submission's folder and submit its requests, all or none; or show what that would do."""

import re
from collections.abc import Sequence

from ..errors import InputError, count, quoted
from ..files import writing
from ..log import Log
from . import roster
from .base import Scheduler
from .request import JobRequest, shell_word
from .roster import Queued
from .script import script_text

CONFIG = "config.toml"  # The jobs read this copy, so that the user may edit the original meanwhile.
_WAITS_FOR = {"convert": (), "run": ("convert",), "merge": ("convert", "run")}
_TITLES = {"convert": "the conversion", "run": "the run", "merge": "the merge"}


def show(scheduler: Scheduler, requests: Sequence[JobRequest], config: str, queued: Sequence[Queued]) -> None:
    """Print the config and each script, below the command that would submit it."""
    scripts = _scripts(scheduler, requests, config)
    print(f"# ==> {shell_word(requests[0].folder / CONFIG)}\n{config}")
    earlier = [(job.role, job.id) for job in queued]
    for request, script in zip(requests, scripts, strict=True):
        command = scheduler.submit_command(request, _awaited_ids(request, earlier))
        print(f"# ==> {' '.join(map(shell_word, command))}\n{script}")
        earlier.append((request.role, f"{request.role.upper()}_ID"))


def send(scheduler: Scheduler, requests: Sequence[JobRequest], config: str, queued: Sequence[Queued], log: Log) -> None:
    """Submit the requests in turn. If one fails, cancel those before it."""
    _write_folder(requests, _scripts(scheduler, requests, config), config)
    earlier = [(job.role, job.id) for job in queued]
    new_ids = []
    try:
        for request in requests:
            job_id = scheduler.submit(request, _awaited_ids(request, earlier))
            new_ids.append(job_id)
            roster.enter(request, job_id)
            earlier.append((request.role, job_id))
    except BaseException:
        # The last job is cancelled first, or the end of one job would release the next.
        _cancel(scheduler, new_ids[::-1], log)
        raise
    for request, job_id in zip(requests, new_ids, strict=True):
        what = count(len(request.parts), "part") if request.parts else _TITLES[request.role]
        log.say(f"Submitted {what} as job {job_id}.")
    # An earlier merge does not wait for the new parts.
    _cancel(scheduler, [job.id for job in queued if job.role == "merge"], log)


def _scripts(scheduler: Scheduler, requests: Sequence[JobRequest], config: str) -> list[str]:
    """Each request's script. Whatever cannot be written down is refused here, before any file is written."""
    bad_line = re.search(r".*[\ud800-\udfff].*", config)
    if bad_line:
        raise InputError(f"A config file cannot hold {quoted(bad_line[0], 200)}, which is not UTF-8. Rename it.")
    for request in requests:
        scheduler.submit_command(request, ())  # This refuses a folder that the scheduler cannot use.
    return [script_text(scheduler, request) for request in requests]


def _write_folder(requests: Sequence[JobRequest], scripts: Sequence[str], config: str) -> None:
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


def _awaited_ids(request: JobRequest, earlier: Sequence[tuple[str, str]]) -> list[str]:
    """The jobs that a request must wait for, given the role and the ID of each earlier job."""
    return [job_id for role, job_id in earlier if role in _WAITS_FOR[request.role]]


def _cancel(scheduler: Scheduler, ids: Sequence[str], log: Log) -> None:
    if not ids:
        return
    try:
        scheduler.cancel(ids)
        log.say(f"Cancelled {count(len(ids), 'job')} that would be of no use: {', '.join(ids)}.")
    except InputError as error:
        log.warn(f"Cancel {', '.join(ids)} by hand, if still in the queue. {error}")
