"""The look of the figures, and the axis along a genome."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .words import label

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, SKY, RED, ORANGE, GREEN, PINK, GREY = "#0072b2", "#56b4e9", "#d55e00", "#e69f00", "#009e73", "#cc79a7", "#8a93a3"
WIDTH = 7.2  # inches: two columns of a journal
SCORE = "−log₁₀ p"
_STYLE = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "pdf.fonttype": 42,  # text that a journal can edit
    "text.parse_math": False,  # a $ in a name is a $
}


@contextmanager
def style() -> Iterator[None]:
    """Whatever the user's own settings are. A letter that the font lacks becomes a box, and the page still has it."""
    defaults = {name: value for name, value in matplotlib.rcParamsDefault.items() if name != "backend"}
    with matplotlib.rc_context(defaults | _STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def one_plot(height: float, width: float = WIDTH) -> tuple[Figure, Axes]:
    return (figure := Figure((width, height))), figure.subplots()


def panels(n: int, **shared: Any) -> tuple[Figure, list[Axes]]:
    """In rows of three."""
    rows, columns = -(-n // 3), 2 if n == 4 else min(n, 3)
    figure = Figure((0.5 + 2.23 * columns, 0.25 + 1.95 * rows))
    every = list(figure.subplots(rows, columns, squeeze=False, gridspec_kw={"hspace": 0.1}, **shared).flat)
    for axes in every[n:]:
        axes.remove()
    return figure, every[:n]


class Genome:
    """Chromosomes side by side: the numbered ones, the others in file order, and last the markers that are on none.

    A marker with a chromosome and no position lies between its neighbours in the file. A chromosome with no positions
    at all has its markers in file order.
    """

    def __init__(self, *tables: pd.DataFrame) -> None:
        """Each has the columns index, chrom and pos."""
        markers = pd.concat([own[["index", "chrom", "pos"]] for own in tables if len(own)]).sort_values("index")
        keys, positions = _chromosomes_and_positions(markers)
        is_placed = (keys != "") & (positions > 0)
        self.has_unplaced = bool(is_placed.any() and not is_placed.all())
        placed = pd.DataFrame({"index": markers["index"].to_numpy(float), "pos": positions})[is_placed]
        self._placed = dict(iter(placed.groupby(keys[is_placed])))
        spans = self._keyed(markers).groupby("key", sort=False)["at"].agg(["min", "max"]).astype(float)
        order = sorted(spans.index, key=lambda key: (key == "", not key.isdecimal(), key.zfill(9) * key.isdecimal()))
        self._spans = spans = spans.loc[order]
        sizes = (spans["max"] - spans["min"]).clip(lower=1)
        spans["scale"] = 1.0
        is_in_file_order = ~spans.index.isin(self._placed)
        if self.has_unplaced and is_in_file_order.any():
            width = 0.05 * sizes[~is_in_file_order].sum() / min(is_in_file_order.sum() ** 0.5, 10)
            spans.loc[is_in_file_order, "scale"] = width / sizes[is_in_file_order]
        spans["size"] = sizes * spans["scale"]
        gap = spans["size"].sum() * min(0.008, 0.15 / len(spans))
        spans["start"] = (spans["size"] + gap).cumsum() - spans["size"]
        self.end = float(spans["start"].iloc[-1] + spans["size"].iloc[-1] + gap)

    def _keyed(self, table: pd.DataFrame) -> pd.DataFrame:
        """Each marker's chromosome as `key`, and its place on that as `at`."""
        keys, positions = _chromosomes_and_positions(table)
        indices = table["index"].to_numpy(float)
        at = np.where((keys != "") & (positions > 0), positions, indices)
        unplaced = np.flatnonzero(~(positions > 0))
        for key in set(keys[unplaced]).intersection(self._placed):
            rows = unplaced[keys[unplaced] == key]
            at[rows] = np.interp(indices[rows], self._placed[key]["index"], self._placed[key]["pos"])
        return pd.DataFrame({"key": keys, "at": at})

    def locate(self, table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Each marker's place on the axis, and the number of its chromosome."""
        keyed = self._keyed(table)
        numbers = self._spans.index.get_indexer(keyed["key"])
        spans = self._spans.iloc[numbers]
        return (spans["start"] + (keyed["at"].to_numpy() - spans["min"]) * spans["scale"]).to_numpy(), numbers

    def edges(self) -> np.ndarray:
        """Each chromosome's start and end."""
        return np.column_stack([self._spans["start"], self._spans["start"] + self._spans["size"]])

    def mark(self, axes: Axes, which: str = "x") -> None:
        axis, spans = getattr(axes, f"{which}axis"), self._spans
        axes.set(**{f"{which}lim": (0, self.end)})
        if len(spans) == 1:
            name, (low, high, *_, start) = spans.index[0], spans.iloc[0]
            has_positions = name in self._placed
            unit, unit_name = (1e6, "Mb") if has_positions and high - low > 5e6 else (1, "bp")
            ticks = matplotlib.ticker.MaxNLocator(6, integer=True).tick_values(low / unit, high / unit)
            ticks = ticks[(ticks * unit >= low) & (ticks * unit <= high)]
            axis.set_ticks(start + ticks * unit - low, [f"{tick:,.0f}" for tick in ticks])
            axis.set_label_text(f"Chromosome {label(name)} ({unit_name})" if has_positions else "Marker, in file order")
            return
        names, middles = [label(name, 12) or "?" for name in spans.index], self.edges().mean(axis=1)
        is_turned, ticks, inches = (
            max(map(len, names)) > 5 and which == "x",
            list[int](),
            axes.figure.bbox.width / axes.figure.dpi,
        )
        for number, name in enumerate(names):
            room = 0.1 if is_turned or which == "y" else 0.062 * len(name) + 0.03
            if not ticks or (middles[number] - middles[ticks[-1]]) / self.end * (inches - 1) > room:
                ticks.append(number)
        axis.set_ticks(middles[ticks], [names[number] for number in ticks], rotation=90 * is_turned)
        axis.set_tick_params(length=0, labelsize=7 if len(names) > 12 else 8)
        axis.set_label_text("Chromosome")


def _chromosomes_and_positions(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    return table["chrom"].fillna("").to_numpy(object), table["pos"].to_numpy(float, na_value=np.nan)


def by_turns(numbers: np.ndarray) -> np.ndarray:
    """A colour for each chromosome."""
    return matplotlib.colors.to_rgba_array([BLUE, SKY])[numbers % 2]
