"""The genotype tests in a mixed model, whose samples have the covariance V."""

import numpy as np

from ... import stopping
from ...engine.pairs.columns import PairColumns
from ...engine.reader import spans
from ...stats.pair_fits import PairFits, cells_of, fit_whitened_cells
from ...stats.robust_pairs import Terms
from .classes import Full, Interaction, cell_terms
from .mixed import Mixed

_BATCH_VALUES = 1 << 21  # in the indicators of the cells that are whitened together
_LEAST_BATCH = 16  # pairs, since each batch reads all the eigenvectors


class MixedFull(Mixed):
    """The F of `Full`, with the trait, the model's columns and the cells' indicators all whitened.

    As in `Mixed`, the screen is the plain test of V⁻¹r.
    """

    screened_by = Full
    most_traits = Full.most_traits
    needs_sides = True
    imputes = False
    beyond_classes = False  # whether the smaller model has each marker's classes

    def fit(self, first: np.ndarray, second: np.ndarray, trait: int = 0) -> PairFits:
        setting = self.setting
        parts = []
        for start, stop in spans(0, len(first), max(_BATCH_VALUES // (9 * self.null_fit.n), _LEAST_BATCH)):
            stopping.check()
            indices, places = np.unique([first[start:stop], second[start:stop]], return_inverse=True)
            a, b = setting.codes(setting.rows(indices))[places]
            parts.append(fit_whitened_cells(self.null_fit, self.traits[trait], cells_of(a, b), self.beyond_classes))
        return PairFits.joined(parts)

    def robust_terms(self, columns: PairColumns) -> Terms:
        return columns.class_terms(self.beyond_classes)

    def terms(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return cell_terms(a, b)


class MixedInteraction(MixedFull):
    """Likewise, the F of `Interaction`."""

    screened_by = Interaction
    beyond_classes = True
