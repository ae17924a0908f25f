"""Permutations as the commands ask for them: the checks of their options, and a checkpoint for each batch."""

import math
from collections.abc import Sequence

import numpy as np

from ..engine.teams import Task
from ..errors import InputError
from ..methods.permutations import Permuter, n_above
from ..options import ResampleOptions, ScanningOptions, StepOptions
from ..run.ledger import Checkpoint


def check_permutations(options: ScanningOptions | ResampleOptions, alpha: float | None = None) -> None:
    """With `alpha`, they must be enough to give a threshold at that level."""
    if getattr(options, "permute_within", None) and not options.permutations:
        raise InputError("--permute-within needs --permutations, to say how many.")
    if alpha and options.permutations and not n_above(alpha, options.permutations):
        least = math.ceil(1 / alpha - 1e-9) - 1
        raise InputError(f"A threshold at --alpha {alpha:g} needs at least {least:,} --permutations.")
    if isinstance(options, StepOptions) and options.permutations and options.enter:
        raise InputError("--permutations sets the threshold, so it cannot go with --enter. Choose one.")


def check_strata(strata: np.ndarray) -> None:
    if strata.max() + 1 == len(strata):
        raise InputError(
            "Every level of --permute-within has one sample, so nothing would be permuted. "
            "Name a column with larger levels."
        )


def checkpoint_of(batch: range, checkpoint: Checkpoint) -> Checkpoint:
    """Its entry is an array: the best -log10 p of each permutation in the batch."""
    return checkpoint.sub(f"permutations {batch[0]} to {batch[-1]}")


def null_scores(
    permuter: Permuter, residual: np.ndarray, strata: np.ndarray, batches: Sequence[range], checkpoint: Checkpoint
) -> Task[np.ndarray]:
    """Collective. The best -log10 p of each permutation in some batches. Those that were saved are not done again."""
    scores = {batch: checkpoint_of(batch, checkpoint).recall() for batch in batches}

    def keep(batch: range, found: np.ndarray) -> None:
        scores[batch] = found
        checkpoint_of(batch, checkpoint).keep(found, done=0)

    yield from permuter.run(residual, strata, [batch for batch in batches if scores[batch] is None], keep)
    return np.concatenate([[], *scores.values()])
