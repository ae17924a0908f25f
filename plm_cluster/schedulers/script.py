"""A job's script: it sets up, starts the ranks, passes a warning on to them, and then goes back into the queue."""

import re
import subprocess
import sys

from ..errors import InputError, quoted
from .base import ANY_LIBRARY, REQUEUED, Scheduler
from .request import JobRequest, fill_placeholders, shell_word

_DIRECTIVE_PREFIX = re.compile(r"\s*#(SBATCH|PBS|\$)\s*")

_TRAPS = """\
# USR1 warns of the time limit, and TERM cancels. Every launcher passes USR1 on, and the ranks then save their work.
plm_pid= plm_warned= plm_cancelled=
trap 'plm_warned=1; kill -USR1 $plm_pid 2>/dev/null || :' USR1
trap 'plm_cancelled=1; kill -USR1 $plm_pid 2>/dev/null || :' TERM"""

_TIMER = """\
(trap 'kill $!; exit' TERM; sleep {seconds} & wait $! && kill -USR1 $$) &
plm_timer=$!
trap 'kill $plm_timer 2>/dev/null || :' EXIT"""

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
if (({n_requeues} >= {max_requeues})); then
  echo "Stopped before the time limit, with no requeues left. Submit it again to continue, perhaps with more time."
  exit 75
fi
echo {requeued}"""


def script_text(scheduler: Scheduler, request: JobRequest) -> str:
    """The whole script. Its variables begin with plm, to keep clear of those in the user's set-up lines."""
    blocks = [_header(scheduler, request), scheduler.opening_lines(request), _command_lines(request)]
    if request.continues:
        blocks.append(_signal_lines(scheduler, request))
    blocks.append(_setup_lines(request))
    blocks.append(_launcher_lines(scheduler, request))
    if request.continues:
        blocks.append(_watch_lines(scheduler, request))
    else:
        blocks.append([f"exec {_START}"])
    paragraphs = ["\n".join(block) for block in blocks if block]
    text = "\n\n".join(paragraphs) + "\n"
    _check_syntax(text)
    return text


def _header(scheduler: Scheduler, request: JobRequest) -> list[str]:
    directives = scheduler.directives(request)
    for line in request.job.directives:
        if line:
            directives.append(_bare_directive(fill_placeholders(line, request.job)))
    return ["#!/bin/bash", *(f"{scheduler.directive_prefix} {line}" for line in directives)]


def _bare_directive(line: str) -> str:
    """A user's directive without the prefix that it may still have, if it was pasted from a script."""
    prefix = _DIRECTIVE_PREFIX.match(line)
    bare = line[prefix.end() :] if prefix else line.strip()
    if not bare.startswith("-"):
        raise InputError(f'[job] has the directive {quoted(line)}. Give an option of sbatch or qsub, as in "-q long".')
    return bare


def _command_lines(request: JobRequest) -> list[str]:
    arguments = [shell_word(argument) for argument in request.arguments]
    if request.parts:
        arguments.append(f'--part "$plm_part/{request.job.array}"')
    return [f"plm=({shell_word(sys.executable)} -P -m plm_cluster)", f"plm_arguments=({' '.join(arguments)})"]


def _signal_lines(scheduler: Scheduler, request: JobRequest) -> list[str]:
    """Catch the warning of the time limit. Where the scheduler can send none, a timer in the script sends it."""
    if scheduler.can_warn:
        return [_TRAPS]
    return [_TRAPS, _TIMER.format(seconds=request.job.time - request.job.notice)]


def _setup_lines(request: JobRequest) -> list[str]:
    for line in request.job.setup:
        # Grid Engine would obey a directive anywhere in the script, and the other schedulers would ignore it here.
        if _DIRECTIVE_PREFIX.match(line):
            raise InputError(f"setup in [job] has the line {quoted(line)}. Move it to the key directives.")
    return ["set -e", f"cd {shell_word(request.home)}", *request.job.setup, "set +eu"]


def _launcher_lines(scheduler: Scheduler, request: JobRequest) -> list[str]:
    """Only the running job can tell which MPI library it has, because the set-up lines may load one."""
    job = request.job
    if job.launcher:
        return [f"plm_launch=({fill_placeholders(job.launcher, job)})"]
    if job.total_ranks == 1:
        return ["plm_launch=()"]
    lines = ['case $("${plm[@]}" doctor) in']
    for library, launcher in scheduler.launchers(job).items():
        pattern = "*" if library == ANY_LIBRARY else f'*"MPI library: {library}"*'
        lines.append(f"  {pattern}) plm_launch=({launcher}) ;;")
    return [*lines, "esac"]


def _watch_lines(scheduler: Scheduler, request: JobRequest) -> list[str]:
    """Start the ranks and wait for them. If they stopped at the warning, requeue the job."""
    watch = _WATCH.format(
        start=_START,
        n_requeues=scheduler.requeue_count,
        max_requeues=request.job.requeues,
        requeued=shell_word(REQUEUED),
    )
    return [watch, *scheduler.requeue_lines(request)]


def _check_syntax(script: str) -> None:
    parsed = subprocess.run(["/bin/bash", "-n"], input=script, capture_output=True, encoding="utf-8", errors="replace")
    if parsed.returncode:
        raise InputError(f"setup or launcher in [job] is not valid bash: {parsed.stderr.strip()}")
