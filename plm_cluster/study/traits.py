"""The traits of a study, each with its design and its model. This is where the options choose the kind of model."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ..comm import Comm
from ..engine.reader import read_codes
from ..errors import InputError, quoted
from ..formats.lists import listed_markers
from ..formats.maps import MarkerMap
from ..log import Log
from ..models.base import TraitModel
from ..models.linear import LeastSquares
from ..models.mixed import MixedModel
from ..models.nested import NestedSlopes
from ..options import AnalysisOptions
from ..options.analyses import TermOptions
from ..run.job import Job
from ..store import Store
from .choice import CheckRelated, ModelChoice, designs_and_kinship
from .designs import Designs
from .named import conditioned_markers
from .sexes import choose_sex
from .status import Status

if TYPE_CHECKING:
    from ..models.logistic import LogisticModel, ModelFields


class Traits:
    """Making one is collective, and checks all the traits.

    `strata` names the column within which samples are permuted or drawn. With `status`, a trait may be a status.
    """

    def __init__(
        self,
        options: AnalysisOptions,
        store: Store,
        comm: Comm,
        log: Log,
        strata: str | None = None,
        status: Status | None = None,
    ) -> None:
        self._options = options
        self._store = store
        self._comm = comm
        self._nest: str | None = getattr(options, "nest", None)
        if self._nest:
            options = replace(options, factors=tuple(dict.fromkeys((self._nest, *options.factors))))

        def designs_of(log: Log, in_kinship: np.ndarray | None) -> Designs:
            return Designs(options, store.samples, log, strata, status, in_kinship)

        self.designs, self._given_kinship = designs_and_kinship(options, store.samples, comm, log, designs_of)
        self.names = self.designs.traits
        self._refuse_traits_among_markers()
        self._conditioned = comm.on_root(lambda: conditioned_markers(options.condition, self.names, store))

    def choose_models(self, job: Job, marker_map: MarkerMap | None, check_related: CheckRelated | None = None) -> None:
        """Collective. It must come before any `model`, and is apart because it needs the map."""
        choose_sex(job, self._store, marker_map, self.designs)
        self.choice = ModelChoice(job, self._store, marker_map, self.designs, self._given_kinship, check_related)
        self._terms = None
        if isinstance(self._options, TermOptions) and self._options.term_flag:
            from .terms import TermChoice  # which most runs never need

            self._terms = TermChoice(job, self._store, self.designs, self.choice)

    def model(self, trait: str) -> TraitModel:
        """This is quick, and not collective. Whatever takes long is left to the model's `estimated`."""
        options = self._options
        model = replace(self._model_of_kind(trait), min_mac=options.min_mac, is_calibrated=not options.plain)
        return self._terms.model(model) if self._terms else model

    def _model_of_kind(self, trait: str) -> TraitModel:
        options = self._options
        if self.choice.is_logistic(trait):
            return self.logistic_model(trait)
        fields = self._fields(trait)
        if kinship := self.choice.resident_kinship(trait):
            from ..models.iterative import IterativeModel  # which most runs never need

            return IterativeModel(*fields, kinship, refits_variances=not options.plain)
        if relatedness := self.choice.relatedness(trait):
            return MixedModel(
                *fields, relatedness, refits_variances=not options.plain, may_fit_square=not options.plain
            )
        if self._nest:
            return NestedSlopes(replace(fields[0], absorbs_first=True), *fields[1:])
        return LeastSquares(*fields)

    def logistic_model(self, trait: str) -> "LogisticModel":
        """Likewise, for a status."""
        from ..models.logistic import logistic_model  # which most runs never need

        options = self._options
        model = logistic_model(self._fields(trait), self._comm, self.choice.relatives(trait), options.plain)
        return replace(model, min_mac=options.min_mac)

    def most_demanding(self) -> TraitModel:
        """A model of the kind that needs the most, to plan with: a mixed one with no matrix, for a status, or any."""
        mixed = list(filter(self.choice.relatedness, self.names))
        without_matrix = list(filter(self.choice.resident_kinship, mixed))
        logistic = list(filter(self.choice.is_logistic, mixed))
        return self.model((without_matrix or logistic or mixed or self.names)[0])

    def _fields(self, trait: str) -> "ModelFields":
        options = self._options
        return self.designs[trait], self._store, self._conditioned[trait], options.max_missing, options.min_maf

    def _refuse_traits_among_markers(self) -> None:
        """A trait of 0 and 1 in a table of genotypes looks like a marker, and would explain itself.

        It shows by its name and its values. Traits stand before or after the markers, so only the ends are looked at.
        """
        store = self._store
        traits = set(self.names)
        for page in sorted({0, store.n_pages - 1}):
            for index, name in enumerate(store.texts("name", page), page * store.page_markers):
                if name not in traits or not self._is_chosen(name):
                    continue
                design = self.designs[name]
                dosages = store.coding.decode(read_codes(store, np.array([index]))[0, design.samples])
                if np.ptp(dosages - design.values) < 0.02:  # a status of 1 and 2 has become 0 and 1
                    raise InputError(
                        f"The trait {quoted(name)} is among the markers too, with the same values. If it is not a "
                        "marker, take it out of the genotypes, or name it in a file for --exclude."
                    )

    def _is_chosen(self, marker: str) -> bool:
        options = self._options
        if options.exclude is not None and marker in listed_markers(options.exclude):
            return False
        return options.extract is None or marker in listed_markers(options.extract)
