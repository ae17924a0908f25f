"""The section of a chapter that says which samples, markers and pairs were left out, and why."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from ..errors import count
from ..results import EVERY_TRAIT, LEFT_OUT
from .page import ReportPage
from .runs import FinishedRun
from .words import join_with_and

_NAMED_SAMPLES = 20
_REASONS = {
    "not_genotyped": "They have a row of traits, but no genotypes",
    "not_in_keep": "They are not in --keep",
    "in_remove": "They are in --remove",
    "max_sample_missing": "More of their calls are missing than --max-sample-missing allows",
    "no_phenotype_row": "They have genotypes, but no row of traits",
    "not_in_kinship": "The kinship matrix lacks them",
    "missing_trait": "The trait is missing",
    "missing_covariate": "A covariate is missing",
    "missing_factor": "A factor is missing",
    "not_in_chrom": "They are on none of --chrom",
    "not_in_extract": "They are not in --extract",
    "in_exclude": "They are in --exclude",
    "in_neither_set": "They are in neither --set1 nor --set2",
    "max_missing": "More calls are missing than --max-missing allows",
    "min_maf": "They are rarer than --min-maf",
    "min_mac": "They have fewer copies of their minor allele than --min-mac",
    "max_het": "More calls are heterozygous than --max-het allows",
    "hwe": "Their Hardy-Weinberg p is under --hwe",
    "constant": "They do not vary",
    "aliased": "They cannot be told from the other terms",
    "too_close": "They are closer than --min-distance",
    "small_cell": "The genotypes with --min-cell samples leave no interaction to test",
    "high_ld": "Their r² is above --max-ld",
    "separated": "Some cells hold only cases or only controls, so the odds ratio has no finite estimate",
    "malformed": "They are not written as ACGT[A/G]TTGC",
    "too_short": "They are shorter than -l",
    "no_match": "Nothing matches",
    "partial_match": "Only a part matches",
    "ambiguous": "Two places are as good",
}


def show_left_out(page: ReportPage, run: FinishedRun, traits: Sequence[str]) -> None:
    """Add a row for each trait and reason. A command with no traits has its counts in the run's record."""
    samples = _listed_samples(run, traits)
    records = {trait: run.traits[trait] for trait in traits} or {EVERY_TRAIT: run.record}
    rows: list[tuple[str, str, str, str]] = []
    for trait, record in records.items():
        rows.extend(_rows_of_trait(trait, record, _names_by_reason(samples, trait)))

    page.heading(3, "Who was left out, and why")
    if not rows:
        page.text("Nothing was left out.")
        return
    trait_cells, counts, reasons, names = zip(*rows, strict=True)
    columns = {"Trait": trait_cells, "Left out": counts, "Why": reasons, "Who": names}
    if len(traits) <= 1:
        del columns["Trait"]
    note = "Each is counted under its first reason."
    if run.has(LEFT_OUT):
        note += f" {LEFT_OUT} has the names."
    page.table(columns, note)


def _listed_samples(run: FinishedRun, traits: Sequence[str]) -> pd.DataFrame | None:
    """The run's list of the samples that some traits lack. It is of no use if one of several traits is named NA."""
    is_ambiguous = EVERY_TRAIT in run.traits and len(run.traits) > 1
    if is_ambiguous or not run.has(LEFT_OUT):
        return None
    kept = []
    for chunk in run.chunks(LEFT_OUT):
        is_sample = chunk["kind"] == "sample"
        kept.append(chunk[is_sample & chunk["trait"].isin([EVERY_TRAIT, *traits])])
        if not is_sample.all():  # The samples stand before the markers.
            break
    return pd.concat(kept)


def _names_by_reason(samples: pd.DataFrame | None, trait: str) -> dict[str, list[str]]:
    if samples is None:
        return {}
    of_trait = samples[samples["trait"].isin([EVERY_TRAIT, trait])]
    return {reason: list(rows["name"]) for reason, rows in of_trait.groupby("reason")}


def _rows_of_trait(
    trait: str, record: Mapping[str, Any], sample_names: Mapping[str, list[str]]
) -> Iterator[tuple[str, str, str, str]]:
    """For each reason, yield the trait, how many were left out, why, and the names of any samples."""
    counts = Counter({("sample", "not_genotyped"): len(sample_names.get("not_genotyped", ()))})
    for noun in "sample", "marker", "pair":
        for reason, n in record.get(f"{noun}s_left_out", {}).items():
            counts[noun, reason] += n
    for (noun, reason), n in counts.items():
        if n <= 0:
            continue
        names = ""
        if noun == "sample" and reason in sample_names:
            names = join_with_and(sample_names[reason], _NAMED_SAMPLES)
        yield trait, count(n, noun), _REASONS.get(reason, reason), names
