"""What a study of pairs needs beyond any other: two sets of markers, their places on the genome, and calls."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..comm import Comm
from ..engine.pairs.space import Space
from ..engine.pairs.statistic import TraitKind
from ..engine.rounded import coding_of_classes
from ..errors import InputError, count
from ..formats.maps import MarkerMap
from ..genotypes import Coding
from ..methods.pairs.choices import TESTS
from ..options import EpistasisOptions
from ..run.job import Job
from ..store import Store
from .listed import MarkerList, marker_lists
from .places import read_places
from .status import Status

_CHROMOSOME_GAP = 1 << 40  # on the line of places; it is more than any --min-distance or --window


def status_of(options: EpistasisOptions) -> Status:
    """How to read a trait of cases and controls."""
    if options.test == "auto":
        return Status(is_required=False, case=options.case, if_quantitative="leave out --case")
    takes = TESTS[options.test].takes
    if takes == TraitKind.NUMBER:
        return Status(is_required=False, case=None, reads_numbers=False, as_numbers=True)
    return Status(is_required=takes == TraitKind.STATUS, case=options.case)


def coding_for(coding: Coding, options: EpistasisOptions, is_status: bool = False) -> Coding:
    """The coding of the genotypes as a trait's pairs will be tested, given that of the store.

    By default a status has the logistic test, and so the nearest calls. Loci that add up in their log odds seem to
    interact in least squares.
    """
    rounds = options.round_dosages or (options.test == "auto" and is_status)
    if coding.bits == 2 or (TESTS[options.test].imputes and not rounds):
        return coding
    if coding.ploidy > 2:
        raise InputError(
            f"The dosages range from {coding.low:g} to {coding.high:g}, which is more than the three genotype classes "
            "of a diploid. Use --test linear, without --round-dosages."
        )
    if not rounds:
        raise InputError(
            f"--test {options.test} needs calls, and the genotypes are dosages. "
            "Add --round-dosages to take the nearest call, or use --test linear."
        )
    return coding_of_classes(coding)


@dataclass(frozen=True)
class PairMarkers:
    """What decides which markers are paired. Each array has a value for every marker of the store."""

    places: np.ndarray  # on one line through all the chromosomes; negative, and far from any other, where not known
    in_set1: np.ndarray | None  # None if the set is all the markers
    in_set2: np.ndarray | None

    def sets_among(self, markers: np.ndarray) -> list[np.ndarray]:
        """Those of some markers that are in the first set, and those that are in the second."""
        return [markers if flags is None else markers[flags[markers]] for flags in (self.in_set1, self.in_set2)]

    def are_in_a_set(self, markers: np.ndarray) -> np.ndarray:
        if self.in_set1 is None or self.in_set2 is None:
            return np.ones(len(markers), bool)
        return self.in_set1[markers] | self.in_set2[markers]

    def space(self, markers: np.ndarray) -> Space:
        """The pairs to test among some markers."""
        return Space(*self.sets_among(markers))

    @property
    def n_bytes(self) -> int:
        """The host memory of these arrays, and of the lists of the markers that are tested."""
        return 24 * len(self.places)


def read_pair_markers(job: Job, store: Store, marker_map: MarkerMap | None) -> PairMarkers:
    """Collective."""
    options = job.options
    comm = job.comm
    log = job.log
    check_size = partial(job.machine.make_room, "The list of --set1 or --set2", remedy="shorten the list")
    sets = marker_lists({"--set1": options.set1, "--set2": options.set2}, check_size)
    flags = {option: _flags_of(names, store, comm) for option, names in sets.items()}

    places = _places_on_one_line(store, marker_map, comm)
    n_unplaced = int(np.count_nonzero(places < 0))
    if options.min_distance and n_unplaced:
        if n_unplaced == store.n_markers:
            raise InputError("--min-distance needs chromosomes and positions, which the genotypes lack. Give --map.")
        log.warn(f"--min-distance cannot apply to the {count(n_unplaced, 'marker')} with no position.")

    for names in sets.values():
        names.report_unknown(store, must_match=True, comm=comm, log=log)
    return PairMarkers(places, flags.get("--set1"), flags.get("--set2"))


def _flags_of(names: MarkerList, store: Store, comm: Comm) -> np.ndarray:
    """Collective. For every marker of the store, whether it is listed."""
    mine = [names.meet(store.texts("name", page)) for page in comm.share(store.n_pages)]
    return np.concatenate(comm.allgather(np.concatenate([np.empty(0, bool), *mine])))


def _places_on_one_line(store: Store, marker_map: MarkerMap | None, comm: Comm) -> np.ndarray:
    """Collective. The `places` of `PairMarkers`."""
    _, chromosomes, places = read_places(store, marker_map, comm)
    unplaced = np.flatnonzero((chromosomes < 0) | (places <= 0))  # PLINK writes 0 for a position that is not known
    places += chromosomes * np.int64(_CHROMOSOME_GAP)
    places[unplaced] = -(1 + unplaced) << 32
    return places
