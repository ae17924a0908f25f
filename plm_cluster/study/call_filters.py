"""--max-sample-missing, --max-het and --hwe, which judge the genotyping and so hold for every trait.

Each takes a pass before the study's own. That pass is bound by reading, so the CPU makes it.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..backends import open_backend
from ..backends.base import Array, Backend
from ..comm import Comm
from ..engine.census import MarkerCounter, SampleCounter, blocks_of, streamed
from ..engine.rounded import as_calls
from ..errors import InputError
from ..formats.maps import MarkerMap
from ..genotypes import CALLS
from ..log import Log
from ..methods.genotype_counts import Proportions
from ..methods.left_out import MARKER_REASONS, gathered, joined_keys, keys_of, reasons_text
from ..options.shared import MarkerFilters
from ..store import Store
from ..switches import Switches
from .chromosomes import Chromosomes, Inheritance
from .markers import Chosen

MARKER_BYTES = 80  # of host memory, while `passing` runs
_MOST_FAILING_HWE = 0.2  # of the markers; more than so many cannot be errors of genotyping


def check_is_genotyped(store: Store, what: str) -> None:
    if store.is_projected:
        raise InputError(
            f"{what} judges genotyping, and {store.path} holds projected genotypes. "
            "Use it on the founders and on the linkage markers, before `plm project`."
        )


class DiploidCounter:
    """Counts each marker's classes among those of the analysed samples that have two copies of it."""

    def __init__(self, backend: Backend, analysed: np.ndarray, chromosomes: Chromosomes) -> None:
        self.of_everyone = MarkerCounter(backend, CALLS, analysed)
        if chromosomes.sexes:
            self._of_one_sex = MarkerCounter(backend, CALLS, analysed & chromosomes.has_two_copies)

    def classes(self, rows: Array, inheritance: np.ndarray, of_everyone: np.ndarray) -> np.ndarray:
        """3 x markers, given the classes among all the analysed samples."""
        classes = of_everyone * (inheritance == Inheritance.AUTOSOMAL)
        is_sex_linked = inheritance == Inheritance.SEX_LINKED
        if is_sex_linked.any():
            classes += self._of_one_sex.classes(rows) * is_sex_linked
        return classes


@dataclass(frozen=True)
class CallFilters:
    """Its methods are collective."""

    store: Store
    map: MarkerMap | None
    comm: Comm
    log: Log
    threads: int

    def note_missing_shares(self) -> None:
        """Give the store's samples their shares of missing calls, among all the markers but those of Y or W."""
        store = self.store
        check_is_genotyped(store, "--max-sample-missing")
        counted = np.flatnonzero(self._chromosomes.inheritance != Inheritance.ONE_SEX).astype(np.int32)
        with self._pass(self.comm.share_of(counted), "Counting missing calls") as (backend, blocks):
            counter = SampleCounter(backend, 1, store.n_samples)
            for _, rows in blocks:
                counter.add(rows, np.ones((1, len(rows))), wants_heterozygous=False)
        n_called = np.sum(self.comm.allgather(counter.sums().called[0]), axis=0)
        shares = (len(counted) - n_called) / max(len(counted), 1)
        store.samples = replace(store.samples, missing_shares=shares.tolist())

    def passing(self, chosen: Chosen, is_kept: np.ndarray, options: MarkerFilters) -> Chosen:
        """Those of the chosen markers that pass --max-het and --hwe among the samples that `is_kept` flags."""
        comm = self.comm
        check_is_genotyped(self.store, "--hwe" if options.hwe else "--max-het")
        if options.hwe and self.store.coding.ploidy > 2:
            raise InputError(
                f"--hwe tests diploids, and the dosages go up to {self.store.coding.high:g}. Leave it out."
            )
        proportions = Proportions.of(self._diploid_classes(chosen.mine, is_kept), bool(options.hwe), self.threads)
        fails_het = proportions.fail_het(options.max_het)
        fails = {"max_het": fails_het, "hwe": proportions.fail_hwe(options.hwe) & ~fails_het}
        left_out = {reason: sum(comm.allgather(int(flags.sum()))) for reason, flags in fails.items()}
        passing = np.concatenate(comm.allgather(chosen.mine[~(fails["max_het"] | fails["hwe"])]))
        self._check_enough_pass(left_out, chosen.total)

        keys = [keys_of(chosen.mine[flags], MARKER_REASONS.index(reason)) for reason, flags in fails.items()]
        left_out_keys = joined_keys([chosen.left_out_keys, gathered(comm, np.concatenate(keys))])
        return Chosen(comm.share_of(passing).copy(), len(passing), chosen.left_out | left_out, left_out_keys)

    def _check_enough_pass(self, left_out: dict[str, int], n_markers: int) -> None:
        if sum(left_out.values()) == n_markers:
            raise InputError(
                f"--max-het and --hwe leave no marker. Left out were: {reasons_text(left_out)}. "
                "`plm qc` gives the filters that suit these genotypes."
            )
        if left_out["hwe"] > _MOST_FAILING_HWE * n_markers:
            self.log.warn(
                f"--hwe leaves out {left_out['hwe'] / n_markers:.0%} of the markers, so the samples are inbred, or "
                "from a cross or several populations. `plm qc` gives the filters that suit them."
            )

    def _diploid_classes(self, indices: np.ndarray, is_kept: np.ndarray) -> np.ndarray:
        inheritance = self._chromosomes.inheritance[indices]
        classes = np.empty((3, len(indices)), np.int32)
        with self._pass(indices, "Counting heterozygotes") as (backend, blocks):
            counter = DiploidCounter(backend, is_kept, self._chromosomes)
            for block, rows in blocks:
                classes[:, block] = counter.classes(rows, inheritance[block], counter.of_everyone.classes(rows))
        return classes

    @cached_property
    def _chromosomes(self) -> Chromosomes:
        return Chromosomes.of(self.store, self.map, self.comm)

    @contextmanager
    def _pass(self, indices: np.ndarray, doing: str) -> Iterator[tuple[Backend, Iterator[tuple[slice, Array]]]]:
        opening = closing(open_backend(None, self.threads, Switches.from_environment()))
        with opening as backend, self.log.progress(doing, len(indices), "markers") as done:
            yield backend, blocks_of(streamed(backend, as_calls(self.store), indices), done)
