"""A study's chosen markers, chromosome by chromosome."""

from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError
from .study import Study

_MOST_CHROMOSOMES = 1000
_MARKER_BYTES = 32  # of host memory for each of the store's markers, while they are sorted out


class Section(NamedTuple):
    chromosome: str | None  # "" for the markers that have none; None for a section that is all the markers
    n_markers: int
    mine: np.ndarray  # the indices of this rank's share


def chromosome_sections(study: Study[Any]) -> list[Section]:
    """Collective. They are in the order of the file, with the markers on no chromosome last."""
    job = study.job
    job.machine.make_room("--by-chromosome", _MARKER_BYTES * study.store.n_markers, "a store for each chromosome")
    places = study.places()
    chosen = study.all_chosen()
    chrom = places.chrom[chosen]
    numbers = np.flatnonzero(np.bincount(chrom[chrom >= 0])).tolist()
    if not numbers:
        raise InputError("--by-chromosome needs chromosomes, which the markers lack. Give --map.")
    if len(numbers) > _MOST_CHROMOSOMES:
        raise InputError(
            f"The markers are on {len(numbers):,} chromosomes, and the limit for --by-chromosome is "
            f"{_MOST_CHROMOSOMES:,}. Choose some with --chrom, or join the scaffolds in --map."
        )
    sections = []
    for number in *numbers, -1:
        indices = chosen[chrom == number]
        share = job.comm.share(len(indices))
        if len(indices):
            name = places.chromosomes[number] if number >= 0 else ""
            sections.append(Section(name, len(indices), indices[share.start : share.stop].copy()))
    job.machine.set_aside(study.chosen.mine.nbytes, 0)
    return sections
