"""One run's part of a report. Each command's own says what was found, shows it, and says how."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import count
from ..log import PHASES
from ..results import LEFT_OUT
from .drawing import BLUE, GREEN, GREY, ORANGE, SKY, one_plot
from .page import Page
from .runs import Run
from .words import cells, listed, model_words

_LISTED_TRAITS, _NAMED_SAMPLES = 200, 20
_REASONS = {
    "not_genotyped": "They have a row of traits, but no genotypes",
    "not_in_keep": "They are not in --keep",
    "in_remove": "They are in --remove",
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
    "constant": "They do not vary",
    "aliased": "They cannot be told from the other terms",
    "too_close": "They are closer than --min-distance",
    "small_cell": "A genotype has fewer samples than --min-cell",
    "high_ld": "Their r² is above --max-ld",
    "malformed": "They are not written as ACGT[A/G]TTGC",
    "too_short": "They are shorter than -l",
    "no_match": "Nothing matches",
    "partial_match": "Only a part matches",
    "ambiguous": "Two places are as good",
}


class Chapter:
    """`traits` are those to show in full."""

    title: str
    overview: tuple[tuple[str, str, str], ...] = ()  # for each trait: a heading, a key of its record, and a format

    def __init__(self, run: Run, traits: Sequence[str]) -> None:
        self.run, self.traits, self.options = run, traits, run.options

    def findings(self) -> list[str]:
        found = [f"{trait}: {self._with_model(trait, self.run.traits[trait])}" for trait in self.traits]
        if n := len(self.run.traits) - len(self.traits):
            found.append(f"The run has {count(n, 'other trait')}, which `plm report --trait` can show.")
        return found

    def _with_model(self, trait: str, record: dict[str, Any]) -> str:
        if record.get("markers_tested") == 0:
            return "no marker could be tested."
        text = self.finding(trait, record)
        if given := record.get("conditioned_on"):
            text += f" The model began with {count(len(given), 'marker')} of --condition."
        if "heritability" in record:
            text += f" The mixed model's heritability is {record['heritability']:.2f}."
        if each := [own["heritability"] for own in record.get("loco", {}).values()]:
            text += f" Without each chromosome in turn, the heritability is {min(each):.2f} to {max(each):.2f}."
        return text

    def finding(self, trait: str, record: dict[str, Any]) -> str:
        raise NotImplementedError

    def show_trait(self, page: Page, name: str, trait: str, record: dict[str, Any]) -> None:
        """`name` begins those of the figures' files."""
        raise NotImplementedError

    def show_results(self, page: Page) -> None:
        if len(self.run.traits) > 1:
            records = list(self.run.traits.values())[:_LISTED_TRAITS]
            columns = {"Trait": list(self.run.traits)[:_LISTED_TRAITS]}
            for heading, key, form in ("Samples", "n", ","), *self.overview:
                columns[heading] = cells((own.get(key) for own in records), form)
            page.table(columns, f"The first {_LISTED_TRAITS} traits." * (len(self.run.traits) > _LISTED_TRAITS))
        for trait in self.traits:
            page.heading(3, trait)
            self.show_trait(page, f"{self.run.name} {trait}", trait, self.run.traits[trait])

    def method(self) -> str:
        raise NotImplementedError

    def shared_method(self) -> str:
        """The sentences on the model, which all the traits have."""
        return model_words(self.options, next(iter(self.run.traits.values())))

    def show(self, page: Page) -> None:
        record = self.run.record
        self.show_results(page)
        if self.traits or not self.run.traits:
            self._show_left_out(page)
        self._show_time(page)
        page.heading(3, "Methods")
        page.text(f"{self.method()} The program was plm-cluster {record['version']}, with this command:")
        page.code(self.run.command_line)
        if "parts" in record:
            page.text(f"It ran as {count(len(record['parts']), 'part')}, with --part, and `plm merge` joined those.")
        page.note(f"It finished at {record['finished']}. run.json has every option, and the checksums of the inputs.")

    def _show_left_out(self, page: Page) -> None:
        run, rows = self.run, []
        is_clear = run.has(LEFT_OUT) and ("NA" not in run.traits or len(run.traits) == 1)  # there, NA is every trait
        samples = run.rows(LEFT_OUT, most=100_000).query("kind == 'sample'") if is_clear else None
        for trait, record in {trait: run.traits[trait] for trait in self.traits}.items() or [("NA", run.record)]:
            own = samples[samples["trait"].isin(["NA", trait])] if samples is not None else None
            names = {reason: list(rows["name"]) for reason, rows in own.groupby("reason")} if own is not None else {}
            counts = Counter({("samples", "not_genotyped"): len(names.get("not_genotyped", ()))})
            for kind in "samples", "markers", "pairs":
                counts.update({(kind, reason): n for reason, n in record.get(f"{kind}_left_out", {}).items()})
            for (kind, reason), n in (+counts).items():
                who = listed(names[reason], _NAMED_SAMPLES) if kind == "samples" and reason in names else ""
                rows.append((trait, count(n, kind[:-1]), _REASONS.get(reason, reason), who))
        page.heading(3, "Who was left out, and why")
        if not rows:
            page.text("Nothing was left out.")
            return
        columns = dict(zip(("Trait", "Left out", "Why", "Who"), zip(*rows, strict=True), strict=True))
        shown = {name: own for name, own in columns.items() if name != "Trait" or len(self.traits) > 1}
        page.table(shown, f"Each is counted under its first reason.{f' {LEFT_OUT} has the names.' * run.has(LEFT_OUT)}")

    def _show_time(self, page: Page) -> None:
        record = self.run.record
        ranks = record.get("ranks", [])
        where = Counter(own["device"] or count(own["threads"], "CPU thread") for own in ranks)
        used = (
            f" It had {listed(f'''{count(n, 'rank')} with {name}{' each' * (n > 1)}''' for name, n in where.items())}."
            if where
            else ""
        )
        page.heading(3, "Time")
        page.text(
            f"The run took {record['seconds']['total']:,.1f} s{', over all its parts' * ('parts' in record)}.{used}"
        )
        each = [own["seconds"] for own in ranks if "seconds" in own] or [record["seconds"]]
        (figure, axes), edges = one_plot(min(0.95 + 0.14 * len(each), 3.4)), np.arange(len(each) + 1) - 0.5
        before = np.zeros(len(each))
        for phase, colour in zip(PHASES, (GREY, SKY, BLUE, ORANGE, GREEN), strict=True):
            after = before + [own[phase] for own in each]
            axes.stairs(after, edges, baseline=before, orientation="horizontal", fill=True, color=colour, label=phase)
            before = after
        axes.hlines(edges[: 40 * (len(each) < 40)], 0, before.max(), color="white", lw=1.5)
        axes.set(
            xlabel="Seconds", ylabel="Rank", ylim=(edges[-1], edges[0]), yticks=range(0, len(each), len(each) // 17 + 1)
        )
        figure.legend(loc="outside upper right", ncols=len(PHASES))
        order = ", part by part" * ("parts" in record)
        caption = (
            f"Each rank's time by phase{order}. Starting is imports and compiling, and communicating includes waiting."
        )
        page.figure(figure, f"{self.run.name} time", caption)
