"""The tables of `kinship`'s principal components, and their line in the log."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from ..genotypes import Samples
from ..log import Log
from ..methods.kinship import PrincipalComponents
from .labels import TEXT, sample_columns

COMPONENTS = "components.tsv"
EIGENVALUES = "eigenvalues.tsv"
_SHOWN_SHARES = 10


def component_tables(
    components: PrincipalComponents, samples: Samples, analysed: np.ndarray
) -> dict[str, pd.DataFrame]:
    names = [f"PC{number}" for number in range(1, len(components.eigenvalues) + 1)]
    vectors = pd.DataFrame(components.vectors, columns=names)
    eigenvalues = {"component": pd.array(names, TEXT), "eigenvalue": components.eigenvalues, "share": components.shares}
    return {
        COMPONENTS: pd.concat([sample_columns(samples, analysed), vectors], axis=1),
        EIGENVALUES: pd.DataFrame(eigenvalues),
    }


def indexed_components(tables: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """What Python callers get in place of the written components, if the samples' IDs can be their index."""
    if tables and "id" in tables[COMPONENTS]:
        return {COMPONENTS: tables[COMPONENTS].set_index("id")}
    return {}


def say_shares(components: PrincipalComponents, log: Log) -> None:
    shares = ", ".join(f"{share:.1%}" for share in components.shares[:_SHOWN_SHARES])
    log.say(f"The components explain {shares} of the variance.")
