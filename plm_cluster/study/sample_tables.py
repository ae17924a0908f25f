"""The tables of --pheno and --covariate-file, and which of them holds a column."""

from ..errors import InputError, quoted, some, suggest
from ..formats.frames import Cells
from ..formats.phenotypes import SampleTable, read_samples_table
from ..formats.tables import has_id_column
from ..genotypes import Samples
from ..log import Log
from ..options import AnalysisOptions, FitOptions, GenotypeOptions


def read_tables(
    options: AnalysisOptions | FitOptions, samples: Samples, log: Log, needs_strata: bool
) -> list[SampleTable]:
    """In the order in which a column is looked for: that of --covariate-file, if there is one, and that of --pheno."""
    sources = {"pheno": options.pheno, "covariate_file": options.covariate_file}
    cells_by_option = {
        option: read_samples_table(source, option, options.id_column, options.sheet, log)
        for option, source in sources.items()
        if source is not None
    }
    check_id_column(options, list(cells_by_option.values()))
    may_repeat = {"pheno": True, "covariate_file": options.average_repeats}  # `RepeatedRows` judges those of --pheno
    tables = [
        SampleTable(cells, option, samples, options.id_column, options.missing_value, log, may_repeat[option])
        for option, cells in cells_by_option.items()
    ]
    if len(tables) > 1 and not (options.covariates or options.factors or needs_strata):
        raise InputError(
            "--covariate-file needs --covariates or --factors to say which columns to fit. "
            f"The columns of {tables[1].name} are {some(tables[1].columns, 12)}."
        )
    return tables[::-1]


def check_id_column(options: GenotypeOptions, tables: list[Cells]) -> None:
    """--id-column is used in each table that has it, and at least one must."""
    columns = [name for table in tables for name in table.header]
    if options.id_column is None or options.id_column in columns:
        return
    if options.genotypes is None or not has_id_column(options):
        raise _no_column(tables, columns, options.id_column)


def holder_of(tables: list[SampleTable], column: str) -> SampleTable:
    for table in tables:
        if table.has_column(column):
            return table
    raise _no_column(tables, [name for table in tables for name in table.columns], column)


def holder_of_factor(tables: list[SampleTable], factor: str) -> SampleTable:
    """The columns of a nested factor, such as site:block, must be in one table."""
    if any(table.has_column(factor) for table in tables):
        return holder_of(tables, factor)
    first, *others = factor.split(":")
    table = holder_of(tables, first)
    for column in others:
        holder_of([table], column)
    return table


def _no_column(tables: list[SampleTable] | list[Cells], known: list[str], column: str) -> InputError:
    names = " or ".join(table.name for table in tables)
    return InputError(f"There is no column {quoted(column)} in {names}. {suggest(column, known, 'columns')}")
