"""The chapter of `scan`."""

from typing import Any

from ..errors import count
from ..work.plots import LEADS
from .chapter import Chapter
from .effects import show_effects
from .manhattan import show_tests
from .page import Page
from .words import cells, named, p_of, permutation_words, places, score_of

_THRESHOLDS = {"bonferroni": "Bonferroni", "fdr": "FDR", "permutation": "Permutations"}


class Scan(Chapter):
    title = "Single-marker scan"
    overview = (
        ("Markers tested", "markers_tested", ","),
        ("Past Bonferroni", "n_bonferroni", ","),
        ("Past the FDR", "n_fdr", ","),
        ("Inflation", "inflation", ".2f"),
    )

    def finding(self, trait: str, record: dict[str, Any]) -> str:
        kind = "permutation" if record["n_permutation"] is not None else "bonferroni"
        n, leads = record[f"n_{kind}"], self.run.plots(trait).get(LEADS, ())
        text = (
            f"{f'{n:,}' if n else 'none'} of {count(record['markers_tested'], 'marker')} "
            f"{'pass' if n and n > 1 else 'passes'} the "
            f"{'permutation' if kind == 'permutation' else 'Bonferroni'} threshold of p = "
            f"{p_of(score_of(record[f'{kind}_p']))}, in {count(record['n'], 'sample')}."
        )
        if len(leads):
            text += f" The strongest is {named(leads)}, with p = {p_of(leads['neg_log10_p'].iloc[0])}."
        return text + (f" The inflation factor is {record['inflation']:.2f}." if record["inflation"] else "")

    def show_trait(self, page: Page, name: str, trait: str, record: dict[str, Any]) -> None:
        plots, thresholds = self.run.plots(trait), {label: record[f"{kind}_p"] for kind, label in _THRESHOLDS.items()}
        show_tests(page, name, plots, record, thresholds)
        if LEADS not in plots or not len(leads := plots[LEADS]):
            return
        columns = {
            "Marker": list(leads["marker"]),
            "Place": places(leads),
            "Allele": list(leads["effect_allele"].fillna("")),
        }
        columns |= {
            "Frequency": cells(leads["freq"], ".3f"),
            "Effect": cells(leads["beta"]),
            "SE": cells(leads["se"], ".2g"),
        }
        columns["p"] = list(map(p_of, leads["neg_log10_p"]))
        passing = ", if it passes --max-p or is among the best 10" * (self.options["max_p"] < 1)
        note = f"The best marker of each chromosome{passing}." if any(columns["Place"]) else "The best markers."
        page.table(columns, note)
        show_effects(page, name, self.run, trait, leads)

    def method(self) -> str:
        options = self.options
        return (
            f"Each marker was tested alone, by an F test. {self.shared_method()} "
            f"A missing call was the marker's mean. The Bonferroni and the Benjamini-Hochberg thresholds were at "
            f"{options['alpha']:g}.{permutation_words(options)}"
        )
