"""A linear model of named terms: its coefficients, its sequential ANOVA, and its value for every sample."""

import itertools
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..engine.reader import read_codes
from ..errors import InputError, count, quoted
from ..formats.maps import MarkerMap
from ..models.design import Design
from ..options import FitOptions
from ..stats.distributions import f_neg_log10_ps
from ..stats.summary import fit_terms
from ..store import Store
from ..study.designs import Designs
from ..study.named import MODEL, only_place, places_of
from .labels import marker_labels
from .model import TermLabel, model_table

ANOVA, FITTED = "anova.tsv", "fitted.tsv"
_MOST_COLUMNS = 5000


class Term(NamedTuple):
    label: dict[str, Any]
    levels: list[str | None]
    columns: np.ndarray  # over all the samples; NaN where it is not known


class Formula:
    """The terms that the options name. They stand in this order: factors, covariates, markers, products."""

    def __init__(
        self, options: FitOptions, designs: Designs, store: Store | None, marker_map: MarkerMap | None
    ) -> None:
        self._designs, self._store, fixed = designs, store, {*designs.factors, *designs.covariates}
        splits = {
            text: [(text[:at].strip(), own, text[at + 1 :].strip()) for at, own in enumerate(text) if own in ":*"]
            for text in options.products
        }
        wanted = {*options.marker_terms, *(name for own in splits.values() for a, _, b in own for name in (a, b))}
        if options.marker_terms and not store:
            raise InputError("--marker-terms needs GENOTYPES, the file or store that holds them.")
        places = places_of(wanted - fixed, store) if store else {}
        known = fixed | {name for name, own in places.items() if own}
        self._products = [_one_reading(text, own, known) for text, own in splits.items()]
        parts = [name for a, sign, b in self._products for name in (a, b) if name not in fixed and sign == "*"]
        self._markers = [name for name in dict.fromkeys((*options.marker_terms, *parts)) if name not in fixed]
        used = {*self._markers, *(name for a, _, b in self._products for name in (a, b))} - fixed
        self._places = {
            name: only_place(name, places[name], "The marker {}", "Check its name.") for name in sorted(used)
        }
        self._labels = marker_labels(store, marker_map, list(self._places.values())) if store else {}

    def fit(self, design: Design) -> tuple[dict[str, pd.DataFrame], np.ndarray]:
        """The model and the ANOVA; and every sample's fitted value, or NaN."""
        terms, model = self._terms(design), design.fit()
        widths = [len(term.levels) for term in terms]
        if sum(widths) > _MOST_COLUMNS:
            raise InputError(
                f"The model has {sum(widths):,} coefficients, and the limit is {_MOST_COLUMNS:,}. "
                "Use fewer terms or levels."
            )
        for term in terms[len(design.terms) :]:
            model.extend(term.columns[:, design.analysed])
        if model.df_resid < 1:
            raise InputError(f"{design.trait} has {count(model.n, 'sample')}, too few for these terms. Use fewer.")
        fits = fit_terms(model, widths)
        beta = np.nan_to_num(np.concatenate([own.beta for own in fits]))
        fitted = beta @ np.vstack([term.columns for term in terms])
        fitted[
            np.any(
                [~np.isin(self._designs.factors[name], levels) for name, (levels, _) in design.factors.items()], axis=0
            )
        ] = np.nan

        # Each fitted column has one effect, in order. That of the intercept is shared among the first factor's.
        df = np.array([np.count_nonzero(~np.isnan(own.beta)) for own in fits])
        edges = np.append(0, df.cumsum()[1:])
        ss = np.array([np.sum(np.square(model.effects[start:stop])) for start, stop in itertools.pairwise(edges)])
        ss, df, variance = ss[df[1:] > 0], df[1:], max(model.rss, model.rss_floor) / model.df_resid
        names, df = [term.label["term"] for term, own in zip(terms[1:], df, strict=True) if own], df[df > 0]
        scores = np.append(f_neg_log10_ps(ss / df / variance, df, model.df_resid), np.nan)
        anova = pd.DataFrame({"trait": design.trait, "term": [*names, "Residuals"]}, dtype="string")
        anova = anova.assign(
            df=[*df, model.df_resid], sum_sq=[*ss, model.rss], mean_sq=[*ss / df, model.rss / model.df_resid]
        )
        anova = anova.assign(F=[*ss / df / variance, np.nan], p=10.0**-scores, neg_log10_p=scores)
        return {
            MODEL: model_table(design.trait, [TermLabel(*term[:2]) for term in terms], fits, model.tss),
            ANOVA: anova,
        }, fitted

    def _terms(self, design: Design) -> list[Term]:
        main = [*design.factors, *design.covariates, *self._markers]
        terms = [Term({"term": "(Intercept)"}, [None], np.ones((1, len(design.analysed))))]
        terms += [self._term(name, design, True) for name in main]
        for a, _, b in self._products:
            # As in R, a factor keeps its first level unless the other part is in the model.
            first, second = self._term(a, design, b in main), self._term(b, design, a in main)
            if len(first.levels) * len(second.levels) > _MOST_COLUMNS:
                raise InputError(
                    f"The product of {a} and {b} has more than {_MOST_COLUMNS:,} coefficients, the limit. "
                    "Use fewer levels."
                )
            levels = [":".join(filter(None, (x, y))) or None for y in second.levels for x in first.levels]
            terms.append(
                Term(
                    {"term": f"{a}:{b}"},
                    levels,
                    (second.columns[:, None] * first.columns).reshape(-1, len(design.analysed)),
                )
            )
        return terms

    def _term(self, name: str, design: Design, has_baseline: bool) -> Term:
        if name in design.factors:
            levels = design.factors[name][0][has_baseline:]
            return Term(
                {"term": name}, list(levels), (np.array(levels, object)[:, None] == self._designs.factors[name]) * 1.0
            )
        if name in design.covariates:
            return Term({"term": name}, [None], self._designs.covariates[name][None])
        assert self._store
        coding, codes = self._store.coding, read_codes(self._store, np.array([self._places[name]]))
        mean = coding.impute(codes[:, design.analysed]).mean()
        return Term(self._labels[self._places[name]], [None], np.nan_to_num(coding.decode(codes), nan=mean))


def _one_reading(text: str, readings: list[tuple[str, str, str]], known: Collection[str]) -> tuple[str, str, str]:
    """A marker's own name may have colons in it."""
    if len(found := [own for own in readings if own[0] in known and own[2] in known]) != 1:
        raise InputError(
            f"--products: {quoted(text)} must be a:b or a*b, in just one way, where each of the two is a marker or is "
            "among --covariates or --factors."
        )
    return found[0]
