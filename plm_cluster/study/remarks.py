"""What the log says of the traits and their fixed effects, where they may not be what the user meant."""

import numpy as np

from ..errors import InputError, count, quoted, some
from ..log import Log
from ..models.design import Design
from ..options import AnalysisOptions, FitOptions
from ..stats.transforms import skewness

_SKEWED = 1.0  # the skewness from which a transform is suggested


class Remarks:
    """Show it each design, and then let it `finish`. What many traits may have in common is said once."""

    def __init__(self, log: Log, options: AnalysisOptions | FitOptions) -> None:
        self._log = log
        self._options = options
        self._skewed: list[str] = []
        self._like_plink: list[str] = []

    def note(self, design: Design) -> None:
        _say_classes(design, self._log)
        _warn_of_levels(design, self._log)
        if design.classes or self._options.transform:
            return
        if _is_like_plink_status(design.values):
            self._like_plink.append(design.trait)
        elif _is_skewed(design.values):
            self._skewed.append(design.trait)

    def finish(self, covariates: dict[str, np.ndarray]) -> None:
        if self._skewed:
            self._log.say(f"Skewed: {some(self._skewed)}. --transform rank, or log, gives such a trait more power.")
        if self._like_plink:
            self._ask_about_zeros()
        for name, values in covariates.items():
            _warn_of_codes(name, values, self._log)

    def _ask_about_zeros(self) -> None:
        """As with -9, a run that names its mark for a missing value is asked no more. Nor is a plain one."""
        doubt = (
            f"The values of {some(self._like_plink)} are 0, 1 and 2, which may be a quantity, or PLINK's missing, "
            "control and case. If 0 is missing, add --missing-value=0."
        )
        mark = self._options.missing_value
        if mark is None and not self._options.plain:
            raise InputError(f"{doubt} If it is a value, name the table's own mark, such as --missing-value=NA or =-9.")
        if (mark or "").upper() != "NA":
            self._log.warn(f"{doubt} Here it is taken as a value.")


def _is_like_plink_status(values: np.ndarray) -> bool:
    return bool(values.min() == 0 and values.max() == 2 and np.unique(values).tolist() == [0, 1, 2])


def _is_skewed(values: np.ndarray) -> bool:
    """Beyond chance, which gives a normal trait's skewness the variance 6 / n. Two values have no other scale."""
    least = max(_SKEWED, 4 * (6 / len(values)) ** 0.5)
    return abs(skewness(values)) > least and len(np.unique(values)) > 2


def _say_classes(design: Design, log: Log) -> None:
    if classes := design.classes:
        n_cases = int(design.values.sum())
        log.say(
            f"{design.trait}: {quoted(classes.case)} is a case ({count(n_cases, 'sample')}), and "
            f"{quoted(classes.control)} a control ({len(design.values) - n_cases:,})."
        )
        if classes.is_guess:
            log.warn(
                f"{design.trait}: {quoted(classes.case)} is taken as the case because it sorts last. --case chooses."
            )


def _warn_of_codes(name: str, values: np.ndarray, log: Log) -> None:
    """Codes are a few whole numbers, or a run of them from 0 or 1. With just two, a slope is as good as a factor."""
    values = values[~np.isnan(values)]
    distinct = np.unique(values)
    is_run = len(distinct) and distinct[0] in (0, 1) and distinct[-1] - distinct[0] < 1.25 * len(distinct)
    if 3 <= len(distinct) <= len(values) / 2 and not (distinct % 1).any() and (len(distinct) <= 10 or is_run):
        log.warn(
            f"The covariate {name} has only {len(distinct):,} whole values, from {distinct[0]:.0f} to "
            f"{distinct[-1]:.0f}, and is fitted as one slope. If they stand for groups, give it in --factors."
        )


def _warn_of_levels(design: Design, log: Log) -> None:
    for name, (levels, codes) in design.factors.items():
        if 2 * len(levels) > len(codes):
            log.warn(
                f"The factor {name} has {len(levels):,} levels for the {len(codes):,} samples of {design.trait}. "
                "If it is a number, give it in --covariates."
            )
