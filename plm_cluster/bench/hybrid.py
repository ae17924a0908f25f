"""`bench hybrid`: data four times the GPU's cap, beside the two usual ways to treat it."""

from ..backends.base import pitch
from ..comm import Comm
from ..genotypes import CALLS, DOSAGES
from ..log import size_text
from ..options.bench import BenchHybridOptions
from .workbench import ForwardBench, check_same

_WAYS = {
    "plm forward": {},
    "streaming on every step": {"PLM_SEARCH": "plain", "PLM_CPU_SHARE": "0"},
    "CPU sums on every step": {"PLM_SEARCH": "plain", "PLM_CPU_SHARE": "1"},
}


def run(options: BenchHybridOptions, comm: Comm, started: float) -> None:
    with ForwardBench(options, comm, "gpu") as bench:
        bench.simulate(options.markers)
        cap = options.markers * pitch(DOSAGES if options.dosages else CALLS, options.samples) // 4
        arguments = ("--mode", "hybrid", "--device-memory", f"{cap // 1024}K")
        runs = {name: bench.forward(*arguments, env=env) for name, env in _WAYS.items()}
    ours = runs["plm forward"]
    bench.log.say(
        f"The GPU is capped at {size_text(cap)}. In all three, {ours.most('markers_on_device'):,} markers stay on it.\n"
    )
    bench.log.table(
        ("", "compute", "times ours", "passes", "CPU's share", "device memory", "host memory"),
        [
            (
                name,
                f"{one.compute:.3g} s",
                f"{one.compute / ours.compute:.1f}",
                one.passes,
                f"{one.most('cpu_share'):.1%}",
                size_text(one.most("device_bytes")),
                size_text(one.most("host_bytes")),
            )
            for name, one in runs.items()
        ],
    )
    bench.log.say("\n" + check_same(list(runs.values())))
