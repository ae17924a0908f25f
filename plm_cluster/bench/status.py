"""`bench status`: a logistic scan and logistic steps with few cases, and on the CPU the same scan by PLINK 2."""

import numpy as np
import pandas as pd

from ..comm import Comm
from ..errors import count
from ..options.bench import BenchStatusOptions
from ..stats.saddlepoint import CHECKED_P
from .plink import time_logistic_glm
from .workbench import Workbench, seconds_text

_N_COVARIATES = 10
_COVARIATE_EFFECT = 0.15  # on the liability, in standard deviations


def run(options: BenchStatusOptions, comm: Comm, started: float) -> None:
    with Workbench(options, comm, options.mode) as bench:
        n_markers = options.markers or (1_000_000 if bench.device else 200_000)
        bench.simulate_data(n_markers, options.samples, "panel", "--heritability", 0.3)
        table = _with_status(bench.read_pheno(), options.cases)
        bench.say_data(
            f"{n_markers:,} markers x {options.samples:,} samples, panel design, "
            f"{count(table['trait'].sum(), 'case')} and {_N_COVARIATES} covariates"
        )
        path = bench.data / "status.tsv"
        table.to_csv(path, sep="\t", index=False)
        model = "--pheno", path, "--trait", "trait", "--covariates", ",".join(table.columns[2:]), "--mode", bench.mode

        forward = bench.median_of(options.repeats, "forward", *model, "--steps", options.steps, "--enter", 1)
        n_steps = len(bench.table("steps.tsv"))
        scan = bench.median_of(options.repeats, "scan", *model)
        runs = {"scan, with every row written": scan, f"forward, {count(n_steps, 'step')}": forward}
        rows = [[name, seconds_text(run.compute), seconds_text(run.wall)] for name, run in runs.items()]
        bench.log.table(("logistic", "compute", "whole command"), rows)
        n_checked = int((bench.table("scan.tsv")["p_nominal"] < CHECKED_P).sum())
        bench.log.say(f"\nThe scan gave {count(n_checked, 'marker')} the saddlepoint p and Firth's fit.")
        if not bench.device and (theirs := time_logistic_glm(bench, table)) is not None:
            bench.log.say(f"plink2 --glm takes {seconds_text(theirs)}: {theirs / scan.wall:.1f} times as long.")


def _with_status(pheno: pd.DataFrame, share: float) -> pd.DataFrame:
    """The columns id and trait, and the covariates. The cases are the samples with the highest liability."""
    covariates = np.random.default_rng(0).normal(size=(len(pheno), _N_COVARIATES)).round(4)
    liability = pheno["trait"] / pheno["trait"].std() + _COVARIATE_EFFECT * covariates.sum(axis=1)
    status = (liability > liability.quantile(1 - share)).astype(int)
    return pheno[["id"]].assign(trait=status).join(pd.DataFrame(covariates).add_prefix("c"))
