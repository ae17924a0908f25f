"""The means of genotype classes, drawn so that a class of few samples does not look certain."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from scipy import special

FEW_SAMPLES = 5


def draw_class_means(
    axes: Axes, x: np.ndarray, means: np.ndarray, n: np.ndarray, colour: str, areas: np.ndarray | float, label: str
) -> None:
    """Dots joined by lines. A class of under `FEW_SAMPLES` is hollow, and the lines to it are dotted."""
    is_sure = n >= FEW_SAMPLES
    axes.plot(x, means, ":", color=colour, lw=0.8)
    axes.plot(x[is_sure], means[is_sure], color=colour, lw=1.3, label=label)
    axes.scatter(x, means, s=areas, c=np.where(is_sure, colour, "white"), edgecolors=colour, lw=0.8, zorder=3)


def draw_bars(axes: Axes, x: np.ndarray, means: np.ndarray, n: np.ndarray, sd: np.ndarray, colour: str) -> None:
    """The bars of small classes do not stretch the axis."""
    ends = means[:, None] + np.outer(half_widths(n, sd), [-1, 1])
    bars = np.stack(np.broadcast_arrays(x[:, None], ends), axis=2)
    axes.add_collection(LineCollection(list(bars), colors=colour, lw=1), autolim=False)
    axes.update_datalim(bars[n >= FEW_SAMPLES].reshape(-1, 2))


def half_widths(n: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """Of the classes' 95% intervals, t s / √n. Each variance has a few more df from all the classes together.

    So a class of one sample, which has no variance of its own, gets a wide one.
    """
    squares = np.nan_to_num((n - 1) * sd**2)
    pooled = squares.sum() / max((n - 1).sum(), 1)
    df = n - 1 + FEW_SAMPLES
    return special.stdtrit(df, 0.975) * np.sqrt((squares + FEW_SAMPLES * pooled) / df / n)
