"""Which columns of a table are the traits to analyse."""

from collections.abc import Collection

from ..errors import InputError, some
from ..formats.phenotypes import SampleTable
from ..log import Log
from .status import Status, names_a_status

MOST_STATUS_VALUES = 4  # two, and a slip or two


def trait_names(
    named: list[str], table: SampleTable, terms: Collection[str], status: Status | None, log: Log
) -> list[str]:
    """Those that --trait has `named`, or else the columns that look like traits and are none of the fitted `terms`."""
    fixed_effects = [column for name in terms for column in table.columns_of(name)]
    check_traits_are_no_terms(named, fixed_effects)
    wants_all = named == ["all"] and "all" not in table.columns
    if named and not wants_all:
        return named

    candidates = [name for name in table.columns if name not in fixed_effects]
    traits = [name for name in candidates if _may_be_trait(name, table, status, wants_all)]
    if status and not status.is_required:
        traits = [name for name in traits if _is_surely_trait(name, table, status)] or traits
    if not traits or (len(traits) > 1 and not wants_all):
        raise InputError(f"Say which column of {table.name} to analyse, with --trait. It has {some(candidates, 12)}.")
    taken = set(traits)
    passed_over = [name for name in candidates if name not in taken]
    for name in passed_over:
        if why := table.why_not_numbers(name):
            log.warn(f"{why}, which is not a number, so {name} is not taken as a trait. Write it with no unit.")
    if wants_all and passed_over:
        log.say(f"Not taken as traits: {some(passed_over, 12)}.")
    return traits


def _is_surely_trait(name: str, table: SampleTable, status: Status) -> bool:
    """Words such as F and M may only be a factor's. So may any words, if the model will be linear."""
    is_status = status.reads_numbers and table.has_words(name)
    return table.is_trait(name) or (is_status and names_a_status(table.distinct_words(name)))


def _may_be_trait(name: str, table: SampleTable, status: Status | None, wants_all: bool) -> bool:
    """A status with a slip or two in it counts, so that the slips are reported."""
    is_numeric = table.is_trait(name)
    if is_numeric and wants_all and table.is_constant(name):
        return False
    if not status or (is_numeric and not status.is_required):
        return is_numeric
    words = table.distinct_words(name)
    if is_numeric or not table.has_words(name):
        return is_numeric and len(words) <= MOST_STATUS_VALUES
    if names_a_status(words):
        return len(words) <= MOST_STATUS_VALUES
    return len(words) == 2 and not wants_all


def check_terms_differ(covariates: Collection[str], factors: Collection[str]) -> None:
    if in_both := [name for name in covariates if name in factors]:
        raise InputError(f"{some(in_both)} cannot be in both --covariates and --factors. Choose one.")


def check_traits_are_no_terms(traits: Collection[str], fitted_columns: Collection[str]) -> None:
    if in_both := [name for name in traits if name in fitted_columns]:
        raise InputError(f"{some(in_both)} cannot be both a trait and a covariate or factor.")
