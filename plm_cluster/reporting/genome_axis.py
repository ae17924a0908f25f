"""The axis of a figure that runs along the genome."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator

from .words import short_label


class GenomeAxis:
    """Chromosomes side by side: the numbered ones, the others in file order, and last the markers that are on none.

    A marker with a chromosome and no position lies between its neighbours in the file. A chromosome with no positions
    at all has its markers in file order. So a marker's coordinate on its chromosome is a position or an index, and its
    place on the axis is start + (coordinate - min) * scale, with those three from its chromosome's row of `_spans`.
    """

    def __init__(self, *tables: pd.DataFrame) -> None:
        """Make room for the markers of all the tables, which have the columns index, chrom and pos."""
        markers = pd.concat([table[["index", "chrom", "pos"]] for table in tables if len(table)]).sort_values("index")
        chromosomes, positions = _chromosomes_and_positions(markers)
        is_placed = (chromosomes != "") & (positions > 0)
        self.has_unplaced = bool(is_placed.any() and not is_placed.all())
        placed = pd.DataFrame({"index": markers["index"].to_numpy(float), "pos": positions})[is_placed]
        self._placed_by_chromosome = dict(iter(placed.groupby(chromosomes[is_placed])))

        by_chromosome = self._coordinates(markers).groupby("chrom", sort=False)
        spans = by_chromosome["coordinate"].agg(["min", "max"]).astype(float)
        spans = spans.loc[sorted(spans.index, key=chromosome_order)]
        lengths = (spans["max"] - spans["min"]).clip(lower=1)
        spans["scale"] = self._scales(lengths)
        spans["size"] = lengths * spans["scale"]
        gap = spans["size"].sum() * min(0.008, 0.15 / len(spans))
        spans["start"] = (spans["size"] + gap).cumsum() - spans["size"]
        self._spans = spans
        self.end = float(spans["start"].iloc[-1] + spans["size"].iloc[-1] + gap)

    def _coordinates(self, markers: pd.DataFrame) -> pd.DataFrame:
        """Each marker's chromosome, and its coordinate on that chromosome."""
        chromosomes, positions = _chromosomes_and_positions(markers)
        indices = markers["index"].to_numpy(float)
        has_position = positions > 0
        coordinates = np.where((chromosomes != "") & has_position, positions, indices)
        unplaced = np.flatnonzero(~has_position)
        for chromosome in set(chromosomes[unplaced]).intersection(self._placed_by_chromosome):
            rows = unplaced[chromosomes[unplaced] == chromosome]
            neighbours = self._placed_by_chromosome[chromosome]
            coordinates[rows] = np.interp(indices[rows], neighbours["index"], neighbours["pos"])
        return pd.DataFrame({"chrom": chromosomes, "coordinate": coordinates})

    def _scales(self, lengths: pd.Series) -> pd.Series:
        """Each chromosome's scale. One that counts markers is stretched, to be seen beside those that count bases."""
        scales = pd.Series(1.0, lengths.index)
        is_in_file_order = ~lengths.index.isin(self._placed_by_chromosome)
        if self.has_unplaced and is_in_file_order.any():
            width = 0.05 * lengths[~is_in_file_order].sum() / min(is_in_file_order.sum() ** 0.5, 10)
            scales[is_in_file_order] = width / lengths[is_in_file_order]
        return scales

    def locate(self, markers: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Each marker's place on the axis, and the number of its chromosome along the axis, from 0."""
        coordinates = self._coordinates(markers)
        chromosome_numbers = self._spans.index.get_indexer(coordinates["chrom"])
        spans = self._spans.iloc[chromosome_numbers]
        places = spans["start"] + (coordinates["coordinate"].to_numpy() - spans["min"]) * spans["scale"]
        return places.to_numpy(), chromosome_numbers

    def edges(self) -> np.ndarray:
        """Each chromosome's start and end on the axis, as chromosomes x 2."""
        return np.column_stack([self._spans["start"], self._spans["start"] + self._spans["size"]])

    def label(self, axes: Axes, which: str = "x") -> None:
        """Give the x or the y axis of a plot its limits, ticks and title."""
        axis = axes.xaxis if which == "x" else axes.yaxis
        axes.set(**{f"{which}lim": (0, self.end)})
        if len(self._spans) == 1:
            self._label_positions(axis)
        else:
            self._label_chromosomes(axis, is_vertical=which == "y")

    def _label_positions(self, axis: Axis) -> None:
        """Put ticks along the only chromosome."""
        chromosome = self._spans.index[0]
        low, high, start = self._spans.iloc[0][["min", "max", "start"]]
        has_positions = chromosome in self._placed_by_chromosome
        unit_name = "Mb" if has_positions and high - low > 5e6 else "bp"
        unit = 1e6 if unit_name == "Mb" else 1
        ticks = MaxNLocator(6, integer=True).tick_values(low / unit, high / unit)
        ticks = ticks[(ticks * unit >= low) & (ticks * unit <= high)]
        axis.set_ticks(start + ticks * unit - low, [f"{tick:,.0f}" for tick in ticks])
        if has_positions:
            axis.set_label_text(f"Chromosome {short_label(chromosome)} ({unit_name})")
        else:
            axis.set_label_text("Marker, in file order")

    def _label_chromosomes(self, axis: Axis, is_vertical: bool) -> None:
        """Name each chromosome at its middle, unless its name would touch the name before it."""
        names = [short_label(name, 12) or "?" for name in self._spans.index]
        middles = self.edges().mean(axis=1)
        is_rotated = not is_vertical and any(len(name) > 5 for name in names)
        axis_inches = axis.figure.bbox.width / axis.figure.dpi - 1
        shown = [0]
        for number in range(1, len(names)):
            needed_inches = 0.1 if is_rotated or is_vertical else 0.062 * len(names[number]) + 0.03
            free_inches = (middles[number] - middles[shown[-1]]) / self.end * axis_inches
            if free_inches > needed_inches:
                shown.append(number)
        axis.set_ticks(middles[shown], [names[number] for number in shown], rotation=90 if is_rotated else 0)
        axis.set_tick_params(length=0, labelsize=7 if len(names) > 12 else 8)
        axis.set_label_text("Chromosome")


def chromosome_order(name: str) -> tuple[int, str]:
    """A key that sorts numbered chromosomes by number, leaves the others in their order, and puts no name last."""
    if name.isdecimal():
        return 0, name.zfill(9)
    if name:
        return 1, ""
    return 2, ""


def _chromosomes_and_positions(markers: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    return markers["chrom"].fillna("").to_numpy(object), markers["pos"].to_numpy(float, na_value=np.nan)
