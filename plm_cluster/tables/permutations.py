"""`permutations.tsv`: the least p of each permutation of a trait."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from .labels import trait_column

PERMUTATIONS = "permutations.tsv"


def permutation_table(trait: str, neg_log10_ps: Iterable[float]) -> pd.DataFrame:
    scores = np.fromiter(neg_log10_ps, float)
    return pd.DataFrame(
        {
            "trait": trait_column(trait, len(scores)),
            "permutation": 1 + np.arange(len(scores)),
            "p": 10.0**-scores,
            "neg_log10_p": scores,
        }
    )
