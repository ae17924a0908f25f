"""One run's part of a report. Each command has a subclass, which says what was found, shows it, and says how."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..errors import count
from .left_out import show_left_out
from .method_text import model_sentences
from .page import ReportPage
from .runs import FinishedRun
from .timing import show_time
from .words import number_cells

LISTED_TRAITS = 200


class OverviewColumn(NamedTuple):
    """A column of the table that compares a run's traits."""

    heading: str
    key: str  # in each trait's record
    spec: str  # the format of its numbers


class Chapter:
    """The chapter of a run, which shows `traits` in full.

    Every subclass gives `title` and `method`. A command that analyses traits also gives `trait_finding` and
    `show_trait`. Any other command overrides `findings`, and `show_results` if it has anything to show.
    """

    title: str
    overview: tuple[OverviewColumn, ...] = ()

    def __init__(self, run: FinishedRun, traits: Sequence[str]) -> None:
        self.run = run
        self.traits = traits
        self.options = run.options

    def trait_finding(self, trait: str, record: dict[str, Any]) -> str:
        """A few sentences on what was found for a trait. They follow the trait's name and a colon."""
        raise NotImplementedError

    def show_trait(self, page: ReportPage, prefix: str, trait: str, record: dict[str, Any]) -> None:
        """Add a trait's figures and tables. The names of the figures' files begin with `prefix`."""
        raise NotImplementedError

    def method(self) -> str:
        """The Methods paragraph."""
        raise NotImplementedError

    def model_method(self) -> str:
        """The sentences of the Methods paragraph on the model."""
        return model_sentences(self.run)

    def findings(self) -> list[str]:
        """The run's items in the summary at the top of the page."""
        items = [f"{trait}: {self._trait_summary(trait)}" for trait in self.traits]
        n_others = len(self.run.traits) - len(self.traits)
        if n_others:
            items.append(f"The run has {count(n_others, 'other trait')}, which `plm report --trait` can show.")
        return items

    def _trait_summary(self, trait: str) -> str:
        """A trait's finding, followed by the facts about its model that any command may have recorded."""
        record = self.run.traits[trait]
        if record.get("markers_tested") == 0:
            return "no marker could be tested."
        text = self.trait_finding(trait, record)
        if conditioned_on := record.get("conditioned_on"):
            was_chosen = "condition" in self.run.record.get("choices", {})
            source = "that the run selected itself" if was_chosen else "of --condition"
            text += f" The model began with {count(len(conditioned_on), 'marker')} {source}."
        if "heritability" in record:
            text += f" The mixed model's heritability is {record['heritability']:.2f}."
        if record.get("loco"):
            values = [chromosome["heritability"] for chromosome in record["loco"].values()]
            text += f" Without each chromosome in turn, the heritability is {min(values):.2f} to {max(values):.2f}."
        return text

    def show(self, page: ReportPage) -> None:
        """Add the whole chapter, below its heading."""
        self.show_results(page)
        if self.traits or not self.run.traits:
            show_left_out(page, self.run, self.traits)
        show_time(page, self.run)
        self._show_methods(page)

    def show_results(self, page: ReportPage) -> None:
        self.show_overview(page)
        for trait in self.traits:
            page.heading(3, trait)
            self.show_trait(page, f"{self.run.name} {trait}", trait, self.run.traits[trait])

    def show_overview(self, page: ReportPage) -> None:
        """Add a table that compares the run's traits, if it has several."""
        if len(self.run.traits) <= 1:
            return
        traits = list(self.run.traits)[:LISTED_TRAITS]
        columns = {"Trait": traits}
        for column in OverviewColumn("Samples", "n", ","), *self.overview:
            values = [self.run.traits[trait].get(column.key) for trait in traits]
            columns[column.heading] = number_cells(values, column.spec)
        note = f"The first {LISTED_TRAITS} traits." if len(self.run.traits) > LISTED_TRAITS else ""
        page.table(columns, note)

    def _show_methods(self, page: ReportPage) -> None:
        record = self.run.record
        page.heading(3, "Methods")
        page.text(f"{self.method()} The program was plm-cluster {record['version']}, with this command:")
        page.code(self.run.command_line)
        if "parts" in record:
            page.text(f"It ran as {count(len(record['parts']), 'part')}, with --part, and `plm merge` joined those.")
        page.note(f"It finished at {record['finished']}. run.json has every option, and the checksums of the inputs.")
