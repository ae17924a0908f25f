"""Whether every two lines of a trial can be compared: directly, or through lines that link their environments."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ...errors import InputError, count, some
from ...models.design import Factor
from .plots import Plots, indicators

_NAMED_PARTS = 4


def parts_of(lines: Factor, factor: Factor) -> tuple[np.ndarray, np.ndarray]:
    """The number of the part of each line, and of each level. No line has plots in two parts."""
    meets = indicators(lines.codes).T @ indicators(factor.codes)
    _, parts = connected_components(sparse.block_array([[None, meets], [meets.T, None]]), directed=False)
    return parts[: len(lines.levels)], parts[len(lines.levels) :]


def not_connected(plots: Plots) -> InputError:
    """Why some effect of the factors or covariates cannot be told from those of the lines."""
    start = f"The design of {plots.trait} is not connected"
    for name, factor in sorted(plots.factors.items(), key=lambda item: len(item[1].levels)):
        line_parts, level_parts = parts_of(plots.lines, factor)
        if level_parts.max() > 0:
            return InputError(
                f"{start}: no line links the {level_parts.max() + 1:,} parts of {name}, so their differences cannot be "
                f"told from those of their lines. {_parts_text(plots.lines, line_parts, factor, level_parts)} "
                f"Add the plots of lines that link them, take one part with --keep, or leave {name} out."
            )
    for name, values in plots.covariates.items():
        if np.ptp(values) > 0 and not varies_within(plots.lines.codes, values).any():
            return InputError(
                f"The covariate {name} is the same in all the plots of each line, so it cannot be told from the lines. "
                "Leave it out here, and give it to the analysis of the lines' values."
            )
    return InputError(
        f"{start}: together, {some([*plots.factors, *plots.covariates])} tell some lines from the others, so their "
        "effects cannot be told from those of the lines. Leave one of them out."
    )


def varies_within(lines: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each line up to the last, whether its plots differ in `values`."""
    one_value = np.zeros(lines.max(initial=-1) + 1, values.dtype)
    one_value[lines] = values
    return np.bincount(lines, one_value[lines] != values) > 0


def _parts_text(lines: Factor, line_parts: np.ndarray, factor: Factor, level_parts: np.ndarray) -> str:
    """A sentence for each of the largest parts."""
    by_size = np.argsort(-np.bincount(line_parts), kind="stable")
    sentences = []
    for number, part in enumerate(by_size[:_NAMED_PARTS], 1):
        levels = [factor.levels[level] for level in np.flatnonzero(level_parts == part)]
        names = [lines.levels[line] for line in np.flatnonzero(line_parts == part)]
        sentences.append(f"Part {number} is {some(levels)}, with {count(len(names), 'line')} ({some(names, 3)}).")
    return " ".join(sentences)
