"""`predict --effects`: apply the marker effects of an earlier run to other genotypes."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from ..errors import InputError, count, some
from ..methods.predict.markers import apply_effects
from ..run.command import TraitResult
from ..run.job import Job
from ..store import Store
from ..study.known_effects import SWAPPED, KnownEffects, MatchedEffects, unused_text
from ..study.samples import sifted, unwanted_samples
from ..study.study import open_study
from ..tables.left_out import LeftOut
from ..tables.predict import PREDICTIONS, applied_table

_NEARLY_ALL = 0.99  # of the effects' weight; with less, the run warns
_MOST_TURNED = 0.05  # of the markers with no named alleles, whose frequency may be far nearer to the other allele's
_MOST_MISSING = 0.5  # of a sample's calls; with more, the run warns


class FromEffects:
    """Making one is collective. Only the root reads the effects."""

    def __init__(self, job: Job, store: Store) -> None:
        self._job = job
        options = job.options
        self.study = open_study(
            job, store, lambda: sifted(store.n_samples, unwanted_samples(options, store.samples, job.log))
        )
        if not self.study.samples.analysed.any():
            raise InputError("There is no sample to predict. Check --keep, --remove and --max-sample-missing.")
        self._known = KnownEffects(options.effects, options.trait) if job.comm.is_root else None
        self.traits = job.comm.broadcast(self._known.traits if self._known else [])
        self._records: dict[str, Any] = job.comm.broadcast(self._known.record["traits"] if self._known else {})
        self._chosen = self.study.all_chosen()

    def group_of(self, trait: str) -> Hashable:
        return None

    def result(self, trait: str) -> TraitResult:
        """Collective. A marker that is not used, and a missing call, count as the training samples' mean."""
        job = self._job
        store = self.study.store
        samples = self.study.samples
        matched = job.comm.broadcast(self._known.matched(trait, store, self._chosen) if self._known else None)
        assert matched
        mine = np.array(job.comm.share(len(matched.indices)), np.intp)
        with job.computing():
            of_markers = matched.indices[mine], matched.centres[mine], matched.effects[mine]
            genetic, n_missing, means = apply_effects(job.machine.backend, store, samples.analysed, *of_markers)
            job.comm.add_up(genetic)
            n_missing = np.sum(job.comm.allgather(n_missing), axis=0)
        if not matched.has_alleles:
            self._check_frequencies(matched, np.concatenate(job.comm.allgather(means)))
        self._say(trait, matched)
        self._warn_of_sparse_samples(trait, n_missing > _MOST_MISSING * len(matched.indices))
        baseline = self._records[trait]["baseline"]
        record = {
            "n": len(genetic),
            "baseline": baseline,
            "markers_known": len(matched.outcomes),
            "markers_used": len(matched.indices),
            "share_of_effects": matched.share,
            "samples_left_out": samples.left_out,
        }
        return TraitResult(
            {PREDICTIONS: applied_table(trait, store.samples, samples.analysed, baseline, genetic)}, record
        )

    def left_out(self, found: dict[str, TraitResult]) -> LeftOut:
        samples = dict.fromkeys(found, self.study.samples.left_out_keys.view)
        return LeftOut(samples, unchosen=self.study.chosen.left_out_keys)

    def _check_frequencies(self, matched: MatchedEffects, means: np.ndarray) -> None:
        """Two tables of numbers may each count its own minor allele, which only the frequencies can show."""
        coding = self.study.store.coding
        known, new = ((dosages - coding.low) / (coding.high - coding.low) for dosages in (matched.centres, means))
        is_telling = (np.abs(known - 0.5) > 0.3) & ~np.isnan(new)
        is_turned = is_telling & (np.abs(new - known) > 0.6)
        if self.study.samples.analysed.sum() >= 20 and is_turned.sum() > max(_MOST_TURNED * is_telling.sum(), 2):
            raise InputError(
                f"The alleles have no names, and at {count(int(is_turned.sum()), 'marker')} the rare allele of "
                f"{self._job.options.effects} is the common one here, so the files seem to count different alleles. "
                "Use files that name them, such as VCF or HapMap, or predict from one file with all the samples."
            )

    def _warn_of_sparse_samples(self, trait: str, is_sparse: np.ndarray) -> None:
        """Effects give no standard error that would show it."""
        labels = np.array(self.study.store.samples.labels, object)[self.study.samples.analysed][is_sparse]
        if len(labels):
            self._job.log.warn(
                f"{trait}: over {_MOST_MISSING:.0%} of the calls are missing in {count(len(labels), 'sample')}, whose "
                f"predictions are therefore near the mean: {some(labels.tolist())}."
            )

    def _say(self, trait: str, matched: MatchedEffects) -> None:
        log = self._job.log
        n_swapped = np.count_nonzero(matched.outcomes == SWAPPED)
        log.say(f"\n{trait}: {len(matched.indices):,} of the {count(len(matched.outcomes), 'marker')} are used.")
        if matched.has_alleles:
            log.say(
                f"Of those, {n_swapped:,} count the other allele, and {matched.n_flipped:,} are on the other strand."
            )
        else:
            log.warn(f"{trait}: the alleles have no names, so both files are taken to count the same ones.")
        if matched.share < _NEARLY_ALL:
            log.warn(
                f"{trait}: the markers that are used have {matched.share:.0%} of the effects. {unused_text(matched)} "
                "For better predictions, train on the markers that both have, with --extract."
            )
        elif unused := unused_text(matched):
            log.say(unused)
