"""`bench large`: tens of millions of markers, with all the memory and with little."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..comm import Comm
from ..log import size_text
from ..options.bench import BenchLargeOptions
from ..store import Store
from .workbench import ForwardBench, check_same

_PIECE = 1 << 22


def run(options: BenchLargeOptions, comm: Comm, started: float) -> None:
    with ForwardBench(options, comm) as bench:
        bench.simulate(options.markers)
        cap = f"{options.memory // 1024}K"
        whole, capped = bench.forward(), bench.forward("--device-memory", cap, "--host-memory", cap)
        with Store(bench.store) as store:
            n_bytes = capped.most("markers_in_store") * store.row_bytes
        reads = sum(read_alone(bench.store, n_bytes, bench.threads) for _ in range(capped.passes))
    log = bench.log
    log.table(
        (
            "",
            "mode",
            "on GPU",
            "on host",
            "in store",
            "passes",
            "read",
            "compute",
            "command",
            "GPU memory",
            "host memory",
        ),
        [
            (
                name,
                one.record["ranks"][0]["mode"],
                *(f"{one.most(f'markers_{home}'):,}" for home in ("on_device", "on_host", "in_store")),
                one.passes,
                *(f"{seconds:.3g} s" for seconds in (one.record["seconds"]["read"], one.compute, one.wall)),
                *(size_text(one.most(f"{where}_bytes")) for where in ("device", "host")),
            )
            for name, one in (("no caps", whole), (f"caps of {size_text(options.memory)}", capped))
        ],
    )
    if n_bytes:
        log.say(
            f"\nReading {size_text(n_bytes)} on each of {capped.passes} passes, and nothing else, takes {reads:.3g} s. "
            f"The capped run's compute, with its reads, is {capped.compute / reads:.2f} times that."
        )
    log.say(check_same([whole, capped]))


def read_alone(path: Path, n_bytes: int, threads: int) -> float:
    """The seconds to read the end of a file, with no checksum, each thread into one buffer of its own."""
    size = path.stat().st_size
    starts = range(size - n_bytes, size, _PIECE)
    with path.open("rb") as file, ThreadPoolExecutor(threads) as pool:

        def read(thread: int) -> None:
            buffer = bytearray(_PIECE)
            for start in starts[thread::threads]:
                os.preadv(file.fileno(), [buffer], start)

        began = time.perf_counter()
        list(pool.map(read, range(threads)))
        return time.perf_counter() - began
