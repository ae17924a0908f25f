"""A simulated NAM population as the inputs of `project`: its founders, its linkage markers and its families."""

from functools import partial

import numpy as np
import pandas as pd

from ..errors import InputError
from ..genotypes import CALLS, Batch, Markers, Samples, Source, by_ranges
from .populations import CHROMOSOME_BP, CHROMOSOME_CM, Nam, Population

_COMMON = "P0"


def crosses(people: Population, n_points: int) -> tuple[Source, Source, pd.DataFrame]:
    if not isinstance(people, Nam) or people.options.dosages or people.options.missing:
        raise InputError("--linkage-markers is for --design nam, with neither --dosages nor --missing.")
    if n_points < 2 * people.n_chromosomes:
        raise InputError(f"--linkage-markers must be at least {2 * people.n_chromosomes}: two for each chromosome.")
    names = list(dict.fromkeys(people.family_names))
    families = pd.DataFrame({"family": names, "parent0": _COMMON, "parent1": [f"P{name[1:]}" for name in names]})
    samples = Samples([_COMMON, *families["parent1"]])
    founders = Source(
        "the founders", samples, people.m, CALLS, partial(by_ranges, partial(_founders, people), people.m)
    )
    points = partial(by_ranges, partial(_linkage, people, n_points), n_points)
    return founders, Source("the linkage markers", people.samples, n_points, CALLS, points), families


def _founders(people: Nam, start: int, stop: int) -> Batch:
    size, n = people.stretch, people.options.families
    numbers = range(start // size, -(-stop // size))
    alleles = np.vstack([people.founder_alleles(number, min(size, people.m - number * size), n) for number in numbers])
    calls = np.pad(2 * alleles[start % size :][: stop - start].astype(np.uint8), ((0, 0), (1, 0)))
    return CALLS.pack(calls), people.markers(np.arange(start, stop))


def _linkage(people: Nam, n_points: int, start: int, stop: int) -> Batch:
    """They are evenly spaced, from end to end of each chromosome."""
    edges, points = np.arange(people.n_chromosomes + 1) * n_points // people.n_chromosomes, np.arange(start, stop)
    chrom = np.searchsorted(edges, points, side="right") - 1
    along = (points - edges[chrom]) / (np.diff(edges)[chrom] - 1)
    markers = Markers.named([f"link{point + 1}" for point in points.tolist()])
    markers.chrom, markers.pos = [str(own + 1) for own in chrom.tolist()], 1 + (along * CHROMOSOME_BP).astype(np.int64)
    markers.cm = np.round(along * CHROMOSOME_CM, 4)
    words = people.from_founder(chrom + along * (1 - 1e-9))
    return np.ascontiguousarray(words.view(np.uint8)[:, : CALLS.row_bytes(people.n)]), markers
