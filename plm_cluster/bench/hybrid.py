"""`bench hybrid`: data four times the GPU's cap, beside the two usual ways to treat it."""

from ..backends.base import pitch
from ..comm import Comm
from ..genotypes import CALLS, DOSAGES
from ..log import size_text
from ..options.bench import BenchHybridOptions
from .workbench import ForwardBench, TimedRun, check_same, seconds_text

# Each way is forced by some environment variables.
_WAYS = {
    "plm forward": {},
    "streaming on every step": {"PLM_SEARCH": "plain", "PLM_CPU_SHARE": "0"},
    "CPU sums on every step": {"PLM_SEARCH": "plain", "PLM_CPU_SHARE": "1"},
}


def run(options: BenchHybridOptions, comm: Comm, started: float) -> None:
    with ForwardBench(options, comm, "gpu") as bench:
        bench.simulate(options.markers)
        marker_bytes = pitch(DOSAGES if options.dosages else CALLS, options.samples)
        cap = options.markers * marker_bytes // 4
        arguments = ("--mode", "hybrid", "--device-memory", f"{cap // 1024}K")
        runs = {name: bench.forward(*arguments, env=env) for name, env in _WAYS.items()}
    ours = runs["plm forward"]
    n_resident = ours.max_over_ranks("markers_on_device")
    bench.log.say(f"The GPU is capped at {size_text(cap)}. In all three, {n_resident:,} markers stay on it.\n")
    header = "", "compute", "times ours", "passes", "CPU's share", "device memory", "host memory"
    bench.log.table(header, [_row(name, timed, ours) for name, timed in runs.items()])
    bench.log.say("\n" + check_same(list(runs.values())))


def _row(name: str, timed: TimedRun, ours: TimedRun) -> list[object]:
    return [
        name,
        seconds_text(timed.compute),
        f"{timed.compute / ours.compute:.1f}",
        timed.passes,
        f"{timed.max_over_ranks('cpu_share'):.1%}",
        size_text(timed.max_over_ranks("device_bytes")),
        size_text(timed.max_over_ranks("host_bytes")),
    ]
