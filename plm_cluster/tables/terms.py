"""What the tables and the log have of markers with several columns."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from ..log import Log
from ..options.analyses import TermOptions

_TESTS = {
    "dominance": "Each test is of dominance, given the additive effect. A marker needs all three genotypes for it.",
    "genotypic": "Each test is of the additive effect and dominance together, with 1 df where a genotype is absent.",
}


def say_terms(options: TermOptions, record: Mapping[str, Any], log: Log) -> None:
    if options.coding == "additive":
        return
    log.say(_TESTS[options.coding])
    if options.coding == "dominance" and record["markers_left_out"]["aliased"] and not record["markers_tested"]:
        log.warn("No marker has all three genotypes. Inbred lines and backcrosses cannot show dominance.")


def with_dominance_columns(model: pd.DataFrame) -> pd.DataFrame:
    """A model's table, with each marker's second row as two more columns of its first."""
    is_marker = model["index"].notna()
    is_first = is_marker & (model["level"] == "additive")
    following = model[["beta", "se"]].shift(-1).where(is_first, axis=0)
    table = model.assign(
        level=model["level"].mask(is_marker), beta_dominance=following["beta"], se_dominance=following["se"]
    )
    return table[is_first | ~is_marker].reset_index(drop=True)
