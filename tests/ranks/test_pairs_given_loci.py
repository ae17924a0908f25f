"""The main loci, the calibrated p of pairs and their local steps are those of one rank."""

import numpy as np
import pandas as pd
import pytest

import plm_cluster

from ..calibration.pairs import mosaics

pytestmark = pytest.mark.mpi(min_size=2)


@pytest.mark.parametrize("options", [{"permutations": 2, "pair_steps": 2}, {"test": "genotype-interaction"}])
def test_ranks_change_no_default_pair(options, mode):
    from mpi4py import MPI

    random = np.random.default_rng(0)
    x = mosaics(random, 50)
    y = x[:, 10] + (x[:, 30] - 1) * (x[:, 45] - 1) + random.lognormal(size=len(x))
    given = {"pheno": y, "top": 20, "candidates": 300, "mode": mode, "quiet": True} | options
    together, alone = (plm_cluster.epistasis(x, comm=comm, **given) for comm in (MPI.COMM_WORLD, MPI.COMM_SELF))
    for name in ("pairs", "loci", "pair_steps", "permutations"):
        pd.testing.assert_frame_equal(getattr(together, name), getattr(alone, name), rtol=1e-9)
    record = alone.run["traits"]["trait"]
    assert record["long_tails"] and record["conditioned_on"] == together.run["traits"]["trait"]["conditioned_on"] != []
    assert (alone.pairs["p"] > alone.pairs["p_nominal"]).any()
