"""The plain way to find the best marker when each has one slope: a pass for each step."""

import numpy as np

from ..comm import Comm
from ..engine.gains import Gains
from ..engine.teams import Task
from ..genotypes import Coding
from ..stats.distributions import f_neg_log10_p
from ..stats.least_squares import ColumnSplit, LinearFit
from .search import Candidate, Offer, Search, allele_frequency, elect


class PlainSearch(Search):
    def __init__(self, gains: Gains, comm: Comm) -> None:
        self._gains = gains
        self._comm = comm

    def best(self) -> Task[Candidate | None]:
        yield
        return best_marker(self._gains, self._comm)

    def enter(self, candidate: Candidate, is_last: bool) -> None:
        if not is_last:
            self._gains.project_out(candidate.column)
        self._gains.fit.add(candidate.column)

    def give_back(self, smaller: LinearFit, restored: LinearFit) -> None:
        self._gains.give_back(smaller, restored)

    def restart(self, fit: LinearFit) -> None:
        self._gains.restart(fit)


def best_marker(gains: Gains, comm: Comm) -> Candidate | None:
    """Collective. Each rank refits in float64 the markers that may be its best, and the ranks elect one."""
    fit = gains.fit
    coding = gains.markers.coding
    positions = np.sort(gains.contenders().positions)
    f_by_batch = []
    for codes, rows in gains.member.codes(positions):
        columns = fit.project(coding.impute(codes))
        f_by_batch.append(fit.f_values(columns)[rows])
    f_values = np.concatenate([np.empty(0), *f_by_batch])

    def offer(place: int) -> Offer:
        if len(f_by_batch) == 1:
            column = columns[rows[place]]
        else:  # the marker's batch may be gone
            codes, _ = next(gains.member.codes(positions[[place]]))
            column = fit.project(coding.impute(codes))
        return offer_of(fit, column, float(f_values[place]), coding)

    indices = gains.markers.indices[positions]
    return with_column(elect(f_values, indices, comm, offer, n_in_column=2 + fit.rank + fit.n), fit)


def offer_of(fit: LinearFit, column: ColumnSplit, f: float, coding: Coding) -> Offer:
    return Offer(
        f,
        fit.gain(column.rest[0]),
        f_neg_log10_p(f, 1, fit.df_resid - 1),
        allele_frequency(column.mean[0], coding),
        df=1,
        is_perfect=fit.rss_with(column.rest[0], column.rest_ss[0]) <= fit.rss_floor,
        column=np.concatenate([column.mean, column.rest_ss, column.coordinates[0], column.rest[0]]),
    )


def with_column(elected: Candidate | None, fit: LinearFit) -> Candidate | None:
    """The candidate, with the flat numbers of its offer as a column again."""
    if elected is None:
        return None
    mean, rest_ss, coordinates, rest = np.split(elected.column, [1, 2, 2 + fit.rank])
    return elected._replace(column=ColumnSplit(mean, coordinates[None], rest[None], rest_ss, np.zeros(1, bool)))
