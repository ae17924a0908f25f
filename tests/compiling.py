"""Compile the kernels that most tests use, before the workers of `make test` start and each compiles them.

Two processes share the work. The analyses of markers and those of pairs have few kernels in common.
"""

from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

from plm_cluster.comm import Comm
from plm_cluster.commands.unseen import run_unseen

N_SAMPLES = 200
OF_MARKERS = [
    ("forward", {"trait": "y", "factors": "family", "enter": 1, "steps": 2}),
    ("scan", {"trait": "y,status", "permutations": 20}),
    ("predict", {"trait": "y"}),
    ("epistasis", {"trait": "y", "plain": True}),
]
OF_PAIRS = [
    ("epistasis", {"trait": "status", "test": "boost", "plain": True}),
    ("epistasis", {"trait": "y", "test": "genotype-full", "plain": True}),
]


def run_all(analyses):
    rng = np.random.default_rng(0)
    calls = rng.choice([0, 1, 2, np.nan], (N_SAMPLES, 30), p=[0.33, 0.33, 0.33, 0.01])
    y = rng.normal(size=N_SAMPLES)
    pheno = pd.DataFrame({"y": y, "status": 1 * (y > 0), "family": np.arange(N_SAMPLES) % 4})
    for command, options in analyses:
        run_unseen(command, {"genotypes": calls, "pheno": pheno, "mode": "cpu"} | options, Comm())


if __name__ == "__main__":
    with ProcessPoolExecutor(2) as pool:
        list(pool.map(run_all, [OF_MARKERS, OF_PAIRS]))
