"""A job's script: it sets up, starts the ranks, passes a warning on to them, and then goes back into the queue."""

import re
import subprocess
import sys

from ..errors import InputError, quoted
from .base import REQUEUED, Scheduler
from .request import Request, filled, word

_DIRECTIVE = re.compile(r"\s*#(SBATCH|PBS|\$)\s*")

_TRAPS = """\
# USR1 warns of the time limit, and TERM cancels. Every launcher passes USR1 on, and the ranks then save their work.
plm_pid= plm_warned= plm_cancelled=
trap 'plm_warned=1; kill -USR1 $plm_pid 2>/dev/null || :' USR1
trap 'plm_cancelled=1; kill -USR1 $plm_pid 2>/dev/null || :' TERM"""

_TIMER = """\
(trap 'kill $!; exit' TERM; sleep {seconds} & wait $! && kill -USR1 $$) &
plm_timer=$!
trap 'kill $plm_timer 2>/dev/null || :' EXIT"""

_LAUNCH = """\
case $("${{plm[@]}}" doctor) in
  *"MPI library: Open MPI"*) plm_launch=({}) ;;
  *) plm_launch=({}) ;;
esac"""

_START = '"${plm_launch[@]}" "${plm[@]}" "${plm_arguments[@]}"'

_WATCH = """\
plm_status=75
if [[ ! $plm_warned$plm_cancelled ]]; then
  {start} &
  plm_pid=$!
  while kill -0 $plm_pid 2>/dev/null; do wait $plm_pid; done  # a signal ends a wait early
  wait $plm_pid
  plm_status=$? plm_pid=
fi
if [[ $plm_status == 0 || ! $plm_warned || $plm_cancelled ]]; then exit $plm_status; fi
if (({count} >= {most})); then
  echo "Stopped before the time limit, with no requeues left. Submit it again to continue, perhaps with more time."
  exit 75
fi
echo {requeued}"""


def script_text(scheduler: Scheduler, request: Request) -> str:
    """Our variables begin with plm, to keep clear of those in the set-up lines."""
    job = request.job
    directives = [*scheduler.directives(request), *(_directive(filled(line, job)) for line in job.directives if line)]
    arguments = [*map(word, request.arguments), *([f'--part "$plm_part/{job.array}"'] if request.parts else [])]
    blocks = [
        ["#!/bin/bash", *(f"{scheduler.prefix} {line}" for line in directives)],
        scheduler.opening(request),
        [f"plm=({word(sys.executable)} -P -m plm_cluster)", f"plm_arguments=({' '.join(arguments)})"],
        _signals(scheduler, request) if request.continues else [],
        ["set -e", f"cd {word(request.home)}", *map(_setup, job.setup), "set +eu"],
        [_launch(scheduler, request)],
        _watch(scheduler, request) if request.continues else [f"exec {_START}"],
    ]
    text = "\n\n".join("\n".join(block) for block in blocks if block) + "\n"
    parsed = subprocess.run(["/bin/bash", "-n"], input=text, capture_output=True, encoding="utf-8", errors="replace")
    if parsed.returncode:
        raise InputError(f"setup or launcher in [job] is not valid bash: {parsed.stderr.strip()}")
    return text


def _directive(line: str) -> str:
    """A line that was pasted from a script may still have its prefix."""
    bare = line[match.end() :] if (match := _DIRECTIVE.match(line)) else line.strip()
    if not bare.startswith("-"):
        raise InputError(f'[job] has the directive {quoted(line)}. Give an option of sbatch or qsub, as in "-q long".')
    return bare


def _setup(line: str) -> str:
    """Grid Engine would obey a directive anywhere in the script, and the others would ignore it here."""
    if _DIRECTIVE.match(line):
        raise InputError(f"setup in [job] has the line {quoted(line)}. Move it to the key directives.")
    return line


def _signals(scheduler: Scheduler, request: Request) -> list[str]:
    return [_TRAPS] if scheduler.warns else [_TRAPS, _TIMER.format(seconds=request.job.time - request.job.notice)]


def _launch(scheduler: Scheduler, request: Request) -> str:
    """Only the job can tell which MPI library it has, because the set-up lines may load one."""
    job = request.job
    if job.launcher or job.total_ranks == 1:
        return f"plm_launch=({filled(job.launcher or '', job)})"
    return _LAUNCH.format(*scheduler.launchers(job))


def _watch(scheduler: Scheduler, request: Request) -> list[str]:
    watch = _WATCH.format(
        start=_START, count=scheduler.requeue_count, most=request.job.requeues, requeued=word(REQUEUED)
    )
    return [watch, *scheduler.requeue(request)]
