"""`compile`: fill the caches of kernels, by running the usual analyses on toy data."""

import compileall
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..backends import find_gpus
from ..comm import Comm
from ..errors import InputError
from ..formats.packed import plain_numbers
from ..log import Log
from ..names import Names
from ..numerals import real_texts, whole_texts
from ..options import CompileOptions
from ..texts import Texts, lines_of
from .unseen import run_unseen

_N_SAMPLES = 200
_N_MARKERS = 100
# A kernel is compiled for the kind of genotypes, of model and of test, and not for their sizes.
_ANALYSES: dict[str, list[dict[str, Any]]] = {
    "forward": [{"trait": "trait", "factors": "family", "enter": 1, "steps": 2}],
    "scan": [{"trait": "trait", "permutations": 20}, {"trait": "status"}],
    "epistasis": [{"trait": "trait"}, {"trait": "trait", "factors": "family"}],
}


def run(options: CompileOptions, comm: Comm, started: float) -> None:
    """The CPU's kernels are compiled beside a GPU too, since hybrid mode uses them."""
    if comm.size > 1:
        raise InputError("`plm compile` needs only one process. Start it without a launcher.")
    log = Log()
    compileall.compile_dir(Path(__file__).parents[1], quiet=2)  # pip does so too, but not for an editable install
    _use_text_kernels()
    modes = ["gpu", "cpu"] if find_gpus().usable else ["cpu"]
    for mode in modes:
        for name, variants in _ANALYSES.items():
            before = time.perf_counter()
            for genotypes in _toy_genotypes():
                for variant in variants:
                    run_unseen(name, {"genotypes": genotypes, "pheno": _toy_traits(), "mode": mode, **variant}, comm)
            log.say(f"{name} on the {mode.upper()}: {time.perf_counter() - before:.1f} s")
    log.say(f"Done in {time.perf_counter() - started:.1f} s.")


def _use_text_kernels() -> None:
    """Those that read and write large tables, and look up names, which the toy data does not have."""
    numbers = plain_numbers(Texts.of(["1"]))
    lines_of([real_texts(numbers), whole_texts(numbers)])
    names = Names()
    names.add(["m1"])
    names.numbers(["m1"])


def _toy_genotypes() -> Iterator[np.ndarray]:
    """Samples x markers: calls and dosages, each whole and with some missing."""
    random = np.random.default_rng(0)
    shape = _N_SAMPLES, _N_MARKERS
    for values in random.integers(3, size=shape).astype(float), random.uniform(0, 2, shape):
        yield values
        yield np.where(random.random(shape) < 0.02, np.nan, values)


def _toy_traits() -> pd.DataFrame:
    trait = np.random.default_rng(1).normal(size=_N_SAMPLES)
    return pd.DataFrame({"trait": trait, "status": 1 * (trait > 0), "family": np.arange(_N_SAMPLES) % 4})
