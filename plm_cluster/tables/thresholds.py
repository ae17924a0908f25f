"""`thresholds.tsv` of a scan, and the warning of its inflation factors."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from ..errors import count
from ..formats.kinship import MAX_MIXED_SAMPLES
from ..log import Log
from ..options import ScanOptions
from ..stats.distributions import is_inflated
from .labels import REAL, TEXT, WHOLE, WHOLE_OR_MISSING, frame_of
from .model import VARIANCE_COLUMNS

THRESHOLDS = "thresholds.tsv"
THRESHOLD_KINDS = "bonferroni", "fdr", "permutation"


def warn_of_inflation(records: Mapping[str, dict[str, Any]], options: ScanOptions, log: Log) -> None:
    """`records` are those of the traits that have no mixed model."""
    inflated = {
        trait: record["inflation"]
        for trait, record in records.items()
        if record["inflation"] and is_inflated(record["inflation"], record["inflation_markers"])
    }
    if not inflated:
        return
    worst = max(inflated, key=inflated.__getitem__)
    others = f", and high for {count(len(inflated) - 1, 'other trait')}" if len(inflated) > 1 else ""
    remedy = "run `plm kinship` and give its folder with --kinship"
    if records[worst]["n"] > MAX_MIXED_SAMPLES:
        remedy = "add --loco, with a store of the whole genome"
    if options.against_kinship:
        remedy = f"leave out {' and '.join(options.against_kinship)}, for a mixed model"
    log.warn(
        f"The inflation factor is {inflated[worst]:.2f} for {worst}{others}, so many hits may be false. If the samples "
        f"are related, {remedy}. Long linkage raises the factor too."
    )


def threshold_table(records: Mapping[str, dict[str, Any]]) -> pd.DataFrame:
    columns = {"trait": TEXT, "n": WHOLE, "markers_tested": WHOLE, "inflation": REAL}
    for kind in THRESHOLD_KINDS:
        columns |= {f"{kind}_p": REAL, f"n_{kind}": WHOLE_OR_MISSING}
    columns |= VARIANCE_COLUMNS
    return frame_of([{"trait": trait} | record for trait, record in records.items()], columns)
