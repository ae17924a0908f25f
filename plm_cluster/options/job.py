"""The [job] table of a config file: what `plm submit` asks the scheduler for."""

import re
from typing import Any

from . import kinds
from .base import Options, option, options_class

_CLOCK = re.compile(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)")
_UNITS = re.compile(r"(?:(\d+)d *)?(?:(\d+)h *)?(?:(\d+)m(?:in)? *)?(?:(\d+)s)?")
_NAME = re.compile(r"[\w@*][\w@*.,:/+=-]*", re.ASCII)


def _seconds(value: Any) -> int:
    """A duration in seconds. The schedulers disagree on what 90 and 2:00 mean, so neither is taken."""
    text = str(value).strip().lower()
    match = _CLOCK.fullmatch(text) or _UNITS.fullmatch(text)
    if not match:
        raise ValueError(value)
    days, hours, minutes, seconds = map(int, match.groups(default="0"))
    total = 86400 * days + 3600 * hours + 60 * minutes + seconds
    return kinds.whole(1, 366 * 86400).parse(total)


def _memory(value: Any) -> int:
    """A bare number is megabytes to Slurm and bytes to the others, so it is not taken."""
    if not re.search("[MGT]", str(value).upper()):
        raise ValueError(value)
    return kinds.SIZE.parse(value)


def _name(value: Any) -> str:
    """A name that needs no quotes. It goes into a directive, and the schedulers have no way of quoting in common."""
    if type(value) not in (str, int) or not _NAME.fullmatch(str(value)):
        raise ValueError(value)
    return str(value)


def _lines(value: Any) -> tuple[str, ...]:
    """The lines of a text, or of a list of texts. Control characters other than tabs are refused."""
    text = "\n".join(value if isinstance(value, list) else [value]).replace("\r\n", "\n")
    if re.search(r"[\x00-\x08\x0b-\x1f]", text):
        raise ValueError(value)
    return tuple(text.strip("\n").split("\n")) if text.strip() else ()


def _line(value: Any) -> str:
    (line,) = _lines([value])
    return line


DURATION = kinds.ValueKind("TIME", 'a time with its units, such as "90m", "2h", "1d12h" or "02:00:00"', _seconds)
MEMORY = kinds.ValueKind("SIZE", 'a size with its unit, such as "64G" or "500M"', _memory)
NAME = kinds.ValueKind("NAME", "a name of letters, digits and _@*.,:/+=- only", _name)
LINES = kinds.ValueKind("LINES", "text, or a list of lines", _lines)
LINE = kinds.ValueKind("LINE", "one line of text", _line)


@options_class
class JobOptions(Options):
    """What one job asks the scheduler for. In an array, each part is one such job."""

    scheduler: str | None = option(kinds.choice("slurm", "pbs", "sge"), None, "By default the one on the PATH.")
    time: int = option(DURATION, 0, "The time limit of each job.")
    nodes: int = option(kinds.whole(1, 100_000), 1, "Nodes.")
    gpus: int = option(kinds.whole(0, 1024), 0, "GPUs on each node.")
    ranks: int | None = option(kinds.whole(1, 4096), None, "Ranks on each node; by default one for each GPU, or one.")
    cpus: int = option(kinds.whole(1, 4096), 1, "Cores for each rank.")
    memory: int | None = option(MEMORY, None, "Memory on each node.")
    array: int | None = option(
        kinds.whole(1, kinds.MOST_PARTS), None, "Split the run into this many parts, and merge them."
    )
    account: str | None = option(NAME, None, "The account to charge.")
    queue: str | None = option(NAME, None, "The queue, or partition.")
    setup: tuple[str, ...] = option(LINES, (), "Lines of bash that each job runs first.")
    launcher: str | None = option(LINE, None, "The command that starts the ranks; by default srun or mpiexec.")
    directives: tuple[str, ...] = option(LINES, (), "More options for sbatch or qsub, one on a line.")
    cpu_queue: str | None = option(NAME, None, "Replaces queue for the conversion and the merge.")
    cpu_directives: tuple[str, ...] | None = option(LINES, None, "Replaces directives for those two.")
    warning: int | None = option(
        DURATION, None, "How long before its limit a job stops; by default a quarter of the time, and at most 5m."
    )
    requeues: int = option(kinds.whole(0, 10_000), 20, "How often a job that has stopped may go back into the queue.")

    @property
    def node_ranks(self) -> int:
        return self.ranks or self.gpus or 1

    @property
    def total_ranks(self) -> int:
        return self.nodes * self.node_ranks

    @property
    def total_cpus(self) -> int:
        return self.total_ranks * self.cpus

    @property
    def has_gpu_directive(self) -> bool:
        """Whether the user asks for the GPUs in the site's own words."""
        return any("{gpus}" in line for line in self.directives)

    @property
    def notice(self) -> int:
        """Seconds from the warning to the limit."""
        return self.warning or min(300, self.time // 4)
