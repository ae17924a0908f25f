"""The look of the figures."""

import math
import warnings
from collections.abc import Iterator, Sized
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# These are Okabe and Ito's colours, which colour-blind readers can tell apart, and a grey.
BLUE = "#0072b2"
SKY = "#56b4e9"
RED = "#d55e00"
ORANGE = "#e69f00"
GREEN = "#009e73"
PINK = "#cc79a7"
GREY = "#8a93a3"

DOTS: dict[str, Any] = {"marker": "o", "ls": "", "ms": 3, "mew": 0, "alpha": 0.5, "color": BLUE, "rasterized": True}
WIDTH = 7.2  # inches: two columns of a journal
NEG_LOG10_P = "−log₁₀ p"
_STYLE = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "pdf.fonttype": 42,  # A journal can edit such text.
    "text.parse_math": False,  # A $ in a name stays a $.
}


@contextmanager
def style() -> Iterator[None]:
    """Draw in our style, whatever the user's matplotlib settings are.

    A letter that the font lacks becomes a box, with no warning, because the page's text still has the letter.
    """
    defaults = {name: value for name, value in matplotlib.rcParamsDefault.items() if name != "backend"}
    with matplotlib.rc_context(defaults | _STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def one_plot(height: float, width: float = WIDTH) -> tuple[Figure, Axes]:
    """A figure with one plot. Its sizes are in inches."""
    figure = Figure((width, height))
    return figure, figure.subplots()


def panels(n_panels: int, sharey: bool = False) -> tuple[Figure, list[Axes]]:
    """A figure with its panels in rows of three. Four panels make a square."""
    n_rows = math.ceil(n_panels / 3)
    n_columns = 2 if n_panels == 4 else min(n_panels, 3)
    figure = Figure((0.5 + 2.23 * n_columns, 0.25 + 1.95 * n_rows))
    grid = figure.subplots(n_rows, n_columns, squeeze=False, gridspec_kw={"hspace": 0.1}, sharey=sharey)
    all_axes = list(grid.flat)
    for unused in all_axes[n_panels:]:
        unused.remove()
    return figure, all_axes[:n_panels]


def draw_histogram(axes: Axes, values: Sized) -> None:
    axes.hist(values, bins=min(40, max(5, len(values) // 8)), color=BLUE)


def chromosome_colours(chromosome_numbers: np.ndarray) -> np.ndarray:
    """Two blues, by turns, as an RGBA row for each number."""
    return matplotlib.colors.to_rgba_array([BLUE, SKY])[chromosome_numbers % 2]
