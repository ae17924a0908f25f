"""What the tables and the log have of markers with several columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..errors import some
from ..log import Log
from ..models.base import EnvironmentRecord, TraitModel
from ..options.analyses import TermOptions

_VALUES_FOR_COVARIANCE = 15  # for each that is estimated; with fewer, the inflation is under about 0.8
_TESTS = {
    "dominance": "Each test is of dominance, given the additive effect. A marker needs all three genotypes for it.",
    "genotypic": "Each test is of the additive effect and dominance together, with 1 df where a genotype is absent.",
}


def say_terms(options: TermOptions, model: TraitModel, record: Mapping[str, Any], log: Log) -> None:
    if options.interact:
        levels = some([str(level) for level in model.levels], 6)
        log.say(f"Each test is of whether a marker's slope differs between the levels of {options.interact}: {levels}.")
    elif options.term_flag:
        log.say(_TESTS[options.coding])
    if "within_levels" in record:
        log.say(f"By REML, {record['within_levels']:.0%} of the genetic variance is not shared between those levels.")
    if "environments" in record:
        _say_environments(options.interact or "", record["environments"], log)
    if options.coding == "dominance" and record["markers_left_out"]["aliased"] and not record["markers_tested"]:
        log.warn("No marker has all three genotypes. Inbred lines and backcrosses cannot show dominance.")


def _say_environments(factor: str, environments: EnvironmentRecord, log: Log) -> None:
    correlations = np.array(environments["correlations"])
    with_others = (correlations.sum(axis=1) - 1) / (len(correlations) - 1)
    columns = {
        factor: environments["levels"],
        "lines": [f"{n:,}" for n in environments["n"]],
        "variance": [f"{variance:.5g}" for variance in environments["variances"]],
        "mean correlation": [f"{correlation:.3f}" for correlation in with_others],
    }
    if "heritabilities" in environments:
        columns["heritability"] = [f"{share:.3f}" for share in environments["heritabilities"]]
    log.say(f"The tests are on the lines' {sum(environments['n']):,} values in those, which are correlated. By REML:\n")
    log.table(list(columns), zip(*columns.values(), strict=True))
    log.say()
    n_levels = len(correlations)
    if "heritabilities" in environments and sum(environments["n"]) < _VALUES_FOR_COVARIANCE * n_levels * (n_levels + 1):
        log.say(
            f"Those are few values for the covariances of {n_levels} levels, so the p are safe but too large. "
            "Fewer levels, such as regions, would have more power."
        )


def with_dominance_columns(model: pd.DataFrame) -> pd.DataFrame:
    """A model's table, with each marker's second row as two more columns of its first."""
    is_marker = model["index"].notna()
    is_first = is_marker & (model["level"] == "additive")
    following = model[["beta", "se"]].shift(-1).where(is_first, axis=0)
    table = model.assign(
        level=model["level"].mask(is_marker), beta_dominance=following["beta"], se_dominance=following["se"]
    )
    return table[is_first | ~is_marker].reset_index(drop=True)
