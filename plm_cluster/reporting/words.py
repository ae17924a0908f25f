"""Numbers and names as the report writes them."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from ..errors import count
from ..log import printable
from ..tsv import p_text


def label(name: object, most: int = 24) -> str:
    """A name that is short enough for a figure."""
    text = printable(str(name)).replace("\n", " ")
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2 - 1) :]}"


def listed(names: Iterable[object], most: int = 12) -> str:
    *others, last = [*(names := list(map(str, names)))[:most], *[f"{len(names) - most:,} more"] * (len(names) > most)]
    return f"{', '.join(others)} and {last}" if others else last


def p_of(score: float) -> str:
    return "" if math.isnan(score) else p_text(score, 2)


def score_of(p: float) -> float:
    return -math.log10(max(p, 1e-323))


def percent(share: float) -> str:
    """With the digits to tell one model in thousands from none, and from all."""
    return f"{100 * share:.4g}%" if share > 0.99 else f"{100 * share:.2g}%"


def cells(values: Iterable[Any], form: str = ".3g") -> list[str]:
    return ["" if pd.isna(value) else format(value, form) for value in values]


def places(table: pd.DataFrame, side: str = "") -> list[str]:
    """As in 3:12,500,000."""
    each = zip(table[f"chrom{side}"].fillna(""), cells(table[f"pos{side}"].astype(float), ",.0f"), strict=True)
    return [f"{chrom}:{pos or '?'}" if chrom else pos for chrom, pos in each]


def named(table: pd.DataFrame, side: str = "") -> str:
    """The first row's marker, with its place."""
    name, place = table[f"marker{side}"].iloc[0], places(table[:1], side)[0]
    return f"{name} ({place})" if place else name


def factors_of(options: Mapping[str, Any]) -> list[str]:
    return list(dict.fromkeys(filter(None, [options.get("nest"), *options["factors"]])))


def model_words(options: Mapping[str, Any], record: Mapping[str, Any]) -> str:
    """The sentences of a methods paragraph that the analyses of traits share."""
    terms = ["an intercept"]
    for kind, names in ("factor", factors_of(options)), ("covariate", options["covariates"]):
        terms += [f"the {kind}{'s' * (len(names) > 1)} {listed(names)}"] if names else []
    if given := record.get("conditioned_on"):
        terms.append(f"{count(len(given), 'marker')} chosen beforehand")
    text = f"Every model had {listed(terms)}."
    if options.get("kinship"):
        without, each = (", without the tested chromosome", " a chromosome") if options.get("loco") else ("", "")
        text += (
            f" A random effect had the covariance of a kinship matrix{without}. Its variance was fitted once{each} "
            "by REML, and the tests were by generalised least squares."
        )
    return text + filter_words(options)


def filter_words(options: Mapping[str, Any]) -> str:
    rules = [f"a minor allele frequency under {options['min_maf']:g}"] if options.get("min_maf") else []
    rules += (
        [f"over {100 * options['max_missing']:g}% of their calls missing"] if options.get("max_missing", 1) < 1 else []
    )
    return f" Markers with {' or '.join(rules)} were left out." if rules else ""


def permutation_words(options: Mapping[str, Any], are_enough: bool = True) -> str:
    if not options.get("permutations"):
        return ""
    within = f" within {options['permute_within']}" if options["permute_within"] else ""
    made, level = count(options["permutations"], "permutation") + within, options.get("alpha", 0.05)
    if not are_enough:
        return f" Adjusted p came from {made}, too few for a threshold at {level:g}."
    return f" A genome-wide threshold at {level:g} came from {made}."
