"""A trait's model before any test: the design, the markers of --condition and the covariance of --kinship."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from ..comm import Comm
from ..engine.nested import by_family
from ..engine.reader import Rows, read_codes
from ..errors import InputError, count, quoted
from ..formats.kinship import MAX_MIXED_SAMPLES, Kinship
from ..formats.lists import listed_markers
from ..log import Log
from ..options import AnalysisOptions, ScanningOptions
from ..stats.model import Mixing, Model
from ..store import Store
from .design import Design, Designs
from .named import conditioned_markers
from .status import Status


@dataclass(frozen=True)
class Base:
    design: Design
    source: Rows
    conditioned: list[int]
    is_nested: bool = False  # whether a marker has a slope in each level of the first factor
    mixing: Mixing | None = None
    components: dict[str, float] | None = None

    @property
    def levels(self) -> list[str | None]:
        """Of a marker's coefficients."""
        return list(next(iter(self.design.factors.values()))[0]) if self.is_nested else [None]

    def model(self, markers: Iterable[int] = ()) -> Model:
        model = self.design.model(self.mixing)
        for index in (*self.conditioned, *markers):
            model.extend(self.columns(model, np.array([index])))
        return model

    def columns(self, model: Model, indices: np.ndarray) -> np.ndarray:
        """Those that some markers, in rising order, would add."""
        dosages = self.source.coding.impute(read_codes(self.source, indices)[:, self.design.samples])
        return by_family(model, dosages) if self.is_nested else dosages

    def widths(self, n_markers: int) -> list[int]:
        """Of the terms of a model with so many markers beside those of --condition."""
        return [len(term.levels) for term in self.design.terms] + [len(self.levels)] * (
            len(self.conditioned) + n_markers
        )

    def record(self) -> dict[str, Any]:
        conditioned = {"conditioned_on": [index + 1 for index in self.conditioned]} if self.conditioned else {}
        return conditioned | (self.components or {})


class Bases:
    """Making one checks all the traits. That and `of` are collective."""

    def __init__(
        self,
        options: AnalysisOptions,
        store: Store,
        comm: Comm,
        log: Log,
        threads: int = 1,
        strata: str | None = None,
        status: Status | None = None,
        nest: str | None = None,
    ) -> None:
        self._store, self._comm, self._threads, self._is_nested = store, comm, threads, bool(nest)
        source = options.kinship if isinstance(options, ScanningOptions) else None
        self._kinship = (
            Kinship(source, store.samples, options.sheet, log) if source is not None and comm.is_root else None
        )
        in_kinship = comm.broadcast(self._kinship.rows >= 0 if self._kinship else None)
        self.loco: list[str] = comm.broadcast(self._kinship.chromosomes if self._kinship else [])
        self.is_mixed = source is not None
        if nest:
            options = replace(options, factors=tuple(dict.fromkeys((nest, *options.factors))))
        self.designs = Designs(options, store.samples, log, strata, status, in_kinship)
        _refuse_traits_among_markers(self.designs, store, options)
        if self.is_mixed and (most := max(self.designs.sizes)) > MAX_MIXED_SAMPLES:
            raise InputError(
                f"There are {most:,} samples to analyse, and the limit with --kinship is {MAX_MIXED_SAMPLES:,}. "
                "Fit principal components with --covariate-file instead."
            )
        self.conditioned = comm.on_root(lambda: conditioned_markers(options.condition, self.designs.traits, store))
        self._spectrum: tuple[Any, Any] = None, None  # the last, and what it was of

    def plain(self, design: Design) -> Base:
        """Without the covariance, which takes long. This is not collective."""
        return Base(design, self._store, self.conditioned[design.trait], self._is_nested)

    def of(self, design: Design, without: str | None = None) -> Base:
        """`without` is a chromosome to leave out of the kinship."""
        base = self.plain(design)
        if not self.is_mixed:
            return base
        from ..stats.reml import Spectrum, fit_reml  # SciPy's solvers are slow to import

        def decomposed() -> Spectrum:
            assert self._kinship
            found = Spectrum.of(self._kinship.among(design.analysed, without))
            if found.lowest < -0.01 or not len(found.values):
                raise InputError(
                    f"Among the {count(len(design.values), 'sample')} of {design.trait}, {self._kinship.name} is no "
                    "covariance: it is constant, or has large negative eigenvalues. Make one with `plm kinship`."
                )
            return found

        def fitted() -> tuple[dict[str, float], np.ndarray]:
            model = replace(base, mixing=Mixing(spectrum.vectors[:0], np.empty(0))).model()
            if model.is_perfect or model.df_resid < 2:
                raise nothing_left(design.trait)
            components, mixing = fit_reml(model, spectrum)
            return components._asdict(), mixing.excess

        with threadpool_limits(self._threads, "blas"):
            if self._spectrum[1] != (key := (without, design.analysed.tobytes())):
                self._spectrum = None, None
                self._spectrum = self._comm.on_root(decomposed), key
            spectrum = self._spectrum[0]
            components, excess = self._comm.on_root(fitted)
        return replace(base, mixing=Mixing(spectrum.vectors[: len(excess)], excess), components=components)


def _refuse_traits_among_markers(designs: Designs, store: Store, options: AnalysisOptions) -> None:
    """A trait of 0 and 1 in a table of genotypes looks like a marker, and would explain itself.

    It shows by its name and its values. Traits stand before or after the markers, so only the ends are looked at.
    """
    traits = set(designs.traits)
    for page in sorted({0, store.n_pages - 1}):
        for index, name in enumerate(store.texts("name", page), page * store.page_markers):
            if name not in traits or not _is_chosen(name, options):
                continue
            design = designs[name]
            dosages = store.coding.decode(read_codes(store, np.array([index]))[0, design.samples])
            if np.ptp(dosages - design.values) < 0.02:  # a status of 1 and 2 has become 0 and 1
                raise InputError(
                    f"The trait {quoted(name)} is among the markers too, with the same values. If it is not a marker, "
                    "take it out of the genotypes, or name it in a file for --exclude."
                )


def _is_chosen(name: str, options: AnalysisOptions) -> bool:
    if options.exclude is not None and name in listed_markers(options.exclude):
        return False
    return options.extract is None or name in listed_markers(options.extract)


def nothing_left(trait: str) -> InputError:
    return InputError(
        f"The covariates, factors and markers of --condition leave nothing of {trait} to explain. Use fewer."
    )


def say_components(components: dict[str, float] | None, log: Log) -> None:
    if components:
        text = "Mixed model, by REML: vg = {vg:.5g} and ve = {ve:.5g}, a heritability of {heritability:.3f}."
        log.say(text.format(**components))
