"""`--sex auto`: find a store's sex chromosome and its samples' sexes, so that the models can fit sex as a factor."""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple, TypedDict

import numpy as np

from ..errors import InputError
from ..formats.maps import MarkerMap
from ..genotypes import FEMALE, MALE, UNKNOWN_SEX
from ..log import Log
from ..methods.sexes import differs_by_sex, heterozygous, sexes_by_division
from ..models.design import Design
from ..options import EpistasisOptions
from ..run.choices import chosen_once
from ..run.job import Job
from ..store import Store
from .designs import Designs
from .places import page_places
from .structure import common_markers

SEX = "sex"  # the name of the factor, and of the choice
_LEVELS = {UNKNOWN_SEX: "unknown", MALE: "male", FEMALE: "female"}
_SINGLE_SEX = {"x": MALE, "23": MALE, "z": FEMALE}  # by a chromosome's name, the sex that has one copy of it
_N_NUMBERED = 4  # after a species' autosomes, PLINK numbers X, Y, their shared region and the mitochondria
_N_AUTOSOMES = 4  # with which a division is compared
_MOST_PAGES = 128  # of the map, spread evenly
_MOST_CANDIDATES = 1024  # of a chromosome's markers
_ROUND = 32  # candidates that are looked at together
_ENOUGH_MARKERS = 64  # common ones
_LEAST_MARKERS = 3
_NOTHING_LEFT = 1e-6  # of a sum of squares to which one sample adds about 1
_DEPENDENT = 3.84  # a chi-square with p = 0.05


class SexChoice(TypedDict):
    """As checkpoints, parts and run.json store it."""

    chrom: str
    is_inferred: bool  # from the heterozygotes, since the store gives no sexes
    male: int
    female: int
    unknown: int


class Sexes(NamedTuple):
    chromosome: str
    codes: np.ndarray  # of each genotyped sample
    is_inferred: bool

    @property
    def labels(self) -> np.ndarray:
        return np.array([_LEVELS[code] for code in sorted(_LEVELS)], object)[self.codes]


def choose_sex(job: Job, store: Store, marker_map: MarkerMap | None, designs: Designs) -> None:
    """Collective. Add the factor to the designs, if the store has a sex chromosome and they do not fit sex already."""
    sexes = _find_sexes(job, store, marker_map)
    if sexes is None or _is_fitted(sexes, designs):
        return
    if not job.options.takes_factors:
        _check_harmless(job.options, sexes, designs)
        return
    _pass_over_sex_itself(job, sexes, designs)
    designs.add_factor(SEX, sexes.labels)
    _say(chosen_once(job, SEX, lambda: _choice(sexes)), job.log)


def _check_harmless(options: EpistasisOptions, sexes: Sexes, designs: Designs) -> None:
    """For a test that can fit no factor: stop if a trait depends on sex, and the sex chromosome is tested."""
    if options.chrom and sexes.chromosome not in options.chrom:
        return
    for design in designs:
        if _depends_on_sex(design, sexes):
            raise InputError(
                f"{design.trait} differs between the sexes, so chromosome {sexes.chromosome} would give false hits, "
                f"and --test {options.test} cannot fit sex. Use --test logistic, or choose the other chromosomes "
                "with --chrom. --sex none runs the test as it is."
            )


def _pass_over_sex_itself(job: Job, sexes: Sexes, designs: Designs) -> None:
    """The factor would leave nothing of such a trait."""
    for trait in [design.trait for design in designs if _is_sex(design, sexes)]:
        if trait in job.options.trait or len(designs.traits) == 1:
            raise InputError(
                f"The trait {trait} is the samples' sex, which is fitted as a factor since chromosome "
                f"{sexes.chromosome} is a sex chromosome. To map sex itself, add --sex none."
            )
        designs.pass_over(trait)
        job.log.say(f"Not taken as a trait, since it is the samples' sex: {trait}.")


def _find_sexes(job: Job, store: Store, marker_map: MarkerMap | None) -> Sexes | None:
    """Collective. It depends on the store and its map alone."""
    is_diploid = (store.coding.low, store.coding.high) == (0, 2)
    if job.options.plain or job.options.sex == "none" or store.is_projected or not is_diploid:
        return None
    return job.comm.on_root(_Survey(store, marker_map).sexes)


def _is_fitted(sexes: Sexes, designs: Designs) -> bool:
    """By its name, by other terms that tell the sexes apart, or because only one sex is analysed."""
    if SEX in map(str.casefold, [*designs.factors, *designs.covariates]):
        return True
    usable = designs.of_usable_samples()
    is_male = sexes.codes[usable.analysed] == MALE
    is_female = sexes.codes[usable.analysed] == FEMALE
    rest_ss = usable.fit().project(np.array([is_male, is_female], np.float64)).rest_ss
    return bool(rest_ss.max() < _NOTHING_LEFT)


def _is_sex(design: Design, sexes: Sexes) -> bool:
    """Whether the trait has one value in each sex, and not the same one."""
    codes = sexes.codes[design.analysed]
    of_males = design.values[codes == MALE]
    of_females = design.values[codes == FEMALE]
    if not (len(of_males) and len(of_females)):
        return False
    return bool(np.ptp(of_males) == 0 and np.ptp(of_females) == 0 and of_males[0] != of_females[0])


def _depends_on_sex(design: Design, sexes: Sexes) -> bool:
    """By n r², a chi-square with 1 df, for the trait's correlation r with sex."""
    codes = sexes.codes[design.analysed]
    is_known = codes != UNKNOWN_SEX
    columns = np.array([design.values[is_known], codes[is_known]])
    if is_known.sum() < 2 or not np.ptp(columns, axis=1).all():
        return False
    return bool(is_known.sum() * np.corrcoef(columns)[0, 1] ** 2 > _DEPENDENT)


def _choice(sexes: Sexes) -> SexChoice:
    sizes = np.bincount(sexes.codes, minlength=len(_LEVELS)).tolist()
    return SexChoice(
        chrom=sexes.chromosome,
        is_inferred=sexes.is_inferred,
        male=sizes[MALE],
        female=sizes[FEMALE],
        unknown=sizes[UNKNOWN_SEX],
    )


def _say(choice: SexChoice, log: Log) -> None:
    source = "By that division" if choice["is_inferred"] else "In the genotypes' file"
    log.say(
        f"Sex is fitted as a factor, since one sex has almost no heterozygotes on chromosome {choice['chrom']}. "
        f"{source}, {choice['male']:,} samples are male, {choice['female']:,} female and {choice['unknown']:,} "
        "unknown. --sex none leaves it out."
    )


class _Survey:
    def __init__(self, store: Store, marker_map: MarkerMap | None) -> None:
        self._store = store
        self._map = marker_map

    def sexes(self) -> Sexes | None:
        given = self._store.samples.sexes
        return self._confirmed(np.array(given)) if given else self._inferred()

    def _confirmed(self, codes: np.ndarray) -> Sexes | None:
        """Known sexes can confirm a chromosome of any name that a sex chromosome may have."""
        numbered = sorted(
            (name for name in self._markers if _bare(name).isdecimal()), key=lambda name: int(_bare(name))
        )
        for name in dict.fromkeys([*self._named, *numbered[-_N_NUMBERED:]]):
            if differs_by_sex(self._shares(name), codes):
                return Sexes(name, codes, is_inferred=False)
        return None

    def _inferred(self) -> Sexes | None:
        if not self._named:
            return None
        others = [name for name in self._markers if name not in self._named]
        largest = sorted(others, key=lambda name: -len(self._markers[name]))[:_N_AUTOSOMES]
        of_autosomes = [self._shares(name) for name in largest]
        for name in self._named:
            codes = sexes_by_division(self._shares(name), of_autosomes, _SINGLE_SEX[_bare(name)])
            if codes is not None:
                return Sexes(name, codes, is_inferred=True)
        return None

    @cached_property
    def _named(self) -> list[str]:
        return [name for name in self._markers if _bare(name) in _SINGLE_SEX]

    @cached_property
    def _markers(self) -> dict[str, np.ndarray]:
        """The indices of each chromosome's markers, on some pages of the map."""
        store = self._store
        parts = defaultdict(list)
        for number in _spread(store.n_pages, _MOST_PAGES).tolist():
            page = page_places(store, self._map, number)
            for code, name in enumerate(page.names):
                parts[name].append(number * store.page_markers + np.flatnonzero(page.chrom == code))
        return {name: np.concatenate(indices) for name, indices in parts.items() if name not in ("", "0")}

    def _shares(self, chromosome: str) -> np.ndarray:
        """Each sample's share of heterozygotes, among its calls at some common markers from all of a chromosome."""
        store = self._store
        markers = self._markers[chromosome]
        candidates = markers[_spread(len(markers), _MOST_CANDIDATES)]
        n_rounds = -(-len(candidates) // _ROUND)
        n_heterozygous = np.zeros(store.n_samples)
        n_called = np.zeros(store.n_samples)
        n_common = 0
        for start in range(n_rounds):
            for common in common_markers(store, candidates[start::n_rounds], np.arange(store.n_samples)):
                n_heterozygous += heterozygous(common.codes, store.coding).sum(axis=0)
                n_called += (common.codes != store.coding.missing).sum(axis=0)
                n_common += len(common.indices)
            if n_common >= _ENOUGH_MARKERS:
                break
        return n_heterozygous / np.where(n_called >= _LEAST_MARKERS, n_called, np.nan)


def _bare(chromosome: str) -> str:
    return chromosome.casefold().removeprefix("chr")


def _spread(n: int, most: int) -> np.ndarray:
    """At most so many numbers under n, evenly spaced from the first to the last."""
    return np.linspace(0, n - 1, min(n, most)).round().astype(np.int64)
