"""The options of the commands that give lines their values."""

from pathlib import Path
from typing import Any

from . import kinds
from .base import REQUIRED, option, options_class
from .shared import AnalysisOptions, CommonOptions


@options_class
class MeansOptions(CommonOptions):
    """Give each line of a trial its BLUE and BLUP, with the variances, heritability and outlying plots."""

    pheno: Any = option(kinds.DATA, REQUIRED, "Table with a row for each plot.")
    trait: tuple[str, ...] = option(kinds.NAMES, (), "Columns to analyse; by default every other numeric one.")
    factors: tuple[str, ...] = option(
        kinds.NAMES, (), "Sites, years and blocks, as fixed effects. site:block nests the blocks in the sites."
    )
    covariates: tuple[str, ...] = option(kinds.NAMES, (), "Numeric columns that differ between a line's plots.")
    environment: str = option(
        kinds.TEXT,
        "auto",
        "The factor of line x environment, or none. auto takes one within which lines are replicated.",
    )
    keep: Any = option(kinds.LIST, None, "File of the lines to use.")
    remove: Any = option(kinds.LIST, None, "File of lines to leave out.")
    id_column: str | None = option(kinds.TEXT, None, "The column that names the lines, if its name does not show it.")
    missing_value: str | None = option(
        kinds.TEXT, None, "A mark for missing traits and covariates, such as -999; NA if no number is one."
    )
    sheet: tuple[str, ...] = option(kinds.NAMES, (), "The sheet of a workbook to read; by default its first.")
    out: Path | None = option(kinds.PATH, None, "The result folder.", scientific=False, required_in_shell=True)


@options_class
class PredictOptions(AnalysisOptions):
    """Predict every genotyped sample by GBLUP, or apply an earlier run's marker effects to new genotypes."""

    pheno: Any = option(kinds.DATA, None, "Table of traits, joined to the genotypes by sample ID.")
    kinship: Any = option(
        kinds.KINSHIP, "auto", "auto makes it from the markers. A kinship folder or a square table gives no effects."
    )
    plain: bool = option(
        kinds.FLAG,
        False,
        "Textbook GBLUP: no sex that was not asked for, no epistatic kinship, and no error for missing calls.",
    )
    folds: int | None = option(kinds.whole(2, 2000), None, "Cross-validate in this many random folds.")
    fold_by: str | None = option(kinds.TEXT, None, "Cross-validate by holding out each level of this column.")
    effects: Path | None = option(kinds.PATH, None, "The folder of an earlier run, whose marker effects to apply.")

    @property
    def has_folds(self) -> bool:
        return bool(self.folds or self.fold_by)
