"""The steps of Newton's method for a batch of logistic fits, whatever they lower and wherever their data lie."""

import numpy as np

SETTLED = 1e-10  # a fall in deviance after which Newton's method needs only one more step
LONGEST_STEP = 5.0  # in log odds
MOST_STEPS = 200


class Descent:
    """`start` is fits x coefficients. Each fit stops by itself, so none depends on its batch.

    A step that raises a fit's objective by more than `slack` is halved. The methods' arrays are of the unsettled fits.
    """

    def __init__(self, start: np.ndarray, slack: float) -> None:
        self.coefs = start.copy()  # the best so far
        self.steps = np.zeros_like(start)  # from those to the next that are tried
        self.lowest = np.full(len(start), np.inf)
        self.unsettled = np.arange(len(start))
        self._last_falls = np.full(len(start), np.inf)
        self._slack = slack

    @property
    def next_coefs(self) -> np.ndarray:
        return self.coefs[self.unsettled] + self.steps[self.unsettled]

    @property
    def last_falls(self) -> np.ndarray:
        """What the steps to `next_coefs` promised."""
        return self._last_falls[self.unsettled]

    @property
    def is_last_step(self) -> np.ndarray:
        """Whether the step to `next_coefs` promised so little that no other is needed."""
        return self.last_falls < SETTLED

    def advance(
        self, objective: np.ndarray, full_steps: np.ndarray, lengths: np.ndarray, falls: np.ndarray
    ) -> np.ndarray:
        """Take the objective at `next_coefs`, and Newton's steps from there, with the falls that they promise.

        It gives a flag for each fit that has moved there.
        """
        is_better = objective <= self.lowest[self.unsettled] + self._slack
        better = self.unsettled[is_better]
        self.coefs[better] += self.steps[better]
        self.lowest[better] = objective[is_better]
        self._last_falls[better] = falls[is_better]
        self.steps[better] = full_steps[is_better] * LONGEST_STEP / np.maximum(lengths[is_better, None], LONGEST_STEP)
        self.steps[self.unsettled[~is_better]] /= 2
        return is_better

    def settle(self, flags: np.ndarray) -> None:
        self.unsettled = self.unsettled[~flags]
