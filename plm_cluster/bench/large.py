"""`bench large`: tens of millions of markers, with all the memory and with little."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..comm import Comm
from ..log import size_text
from ..options.bench import BenchLargeOptions
from ..store import Store
from .workbench import ForwardBench, TimedRun, check_same, median_run, seconds_text

_READ_BYTES = 1 << 22


def run(options: BenchLargeOptions, comm: Comm, started: float) -> None:
    with ForwardBench(options, comm) as bench:
        bench.simulate(options.markers)
        cap = f"{options.memory // 1024}K"
        whole = _time_forward(bench, options.repeats)
        capped = _time_forward(bench, options.repeats, "--device-memory", cap, "--host-memory", cap)
        with Store(bench.store) as store:
            bytes_per_pass = capped.max_over_ranks("markers_in_store") * store.row_bytes
        read_seconds = sum(_time_reading(bench.store, bytes_per_pass, bench.threads) for _ in range(capped.passes))

    log = bench.log
    rows = [_row("no caps", whole), _row(f"caps of {size_text(options.memory)}", capped)]
    log.table(list(rows[0]), [list(row.values()) for row in rows])
    if bytes_per_pass:
        log.say(
            f"\nReading {size_text(bytes_per_pass)} on each of {capped.passes} passes, and nothing else, takes "
            f"{read_seconds:.3g} s. The capped run's compute, with its reads, is {capped.compute / read_seconds:.2f} "
            "times that."
        )
    log.say(check_same([whole, capped]))


def _time_forward(bench: ForwardBench, repeats: int, *arguments: object) -> TimedRun:
    runs = [bench.forward(*arguments) for _ in range(repeats)]
    check_same(runs)
    return median_run(runs, lambda timed: timed.compute)


def _row(name: str, timed: TimedRun) -> dict[str, object]:
    return {
        "": name,
        "mode": timed.record["ranks"][0]["mode"],
        "on GPU": f"{timed.max_over_ranks('markers_on_device'):,}",
        "on host": f"{timed.max_over_ranks('markers_on_host'):,}",
        "in store": f"{timed.max_over_ranks('markers_in_store'):,}",
        "passes": timed.passes,
        "read": seconds_text(timed.read),
        "compute": seconds_text(timed.compute),
        "command": seconds_text(timed.wall),
        "GPU memory": size_text(timed.max_over_ranks("device_bytes")),
        "host memory": size_text(timed.max_over_ranks("host_bytes")),
    }


def _time_reading(path: Path, n_bytes: int, threads: int) -> float:
    """The seconds to read the last `n_bytes` of a file, with no checksum. Each thread reuses one buffer."""
    size = path.stat().st_size
    starts = range(size - n_bytes, size, _READ_BYTES)
    with path.open("rb") as file, ThreadPoolExecutor(threads) as pool:

        def read(thread: int) -> None:
            buffer = bytearray(_READ_BYTES)
            for start in starts[thread::threads]:
                os.preadv(file.fileno(), [buffer], start)

        began = time.perf_counter()
        list(pool.map(read, range(threads)))
        return time.perf_counter() - began
