"""Toy problems that use a command's kernels, so that those are compiled before the genotypes are read.

`Machine.allocate` takes one of these functions. A kernel that is not rehearsed is compiled at its first use.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..backends.base import FILTERS_ONLY, Backend, Filters, pitch
from ..comm import Comm
from ..genotypes import Coding
from ..projection import Projected
from ..stats.least_squares import LinearFit
from ..stats.saddlepoint import ResidualTail
from ..stats.summary import fit_terms
from .basis import HeldFit
from .gains import Gains
from .guesses import Guesses
from .marker_tests import MarkerTests
from .shortlist import shortlist_of
from .slice import HeldRows, Slice
from .sweep import Member, Sweeper

Rehearsal = Callable[[Backend, Coding], None]
_N_SAMPLES = 6


class _Toy(NamedTuple):
    """Three markers with a missing call among them, and a model with two groups of samples."""

    member: Member
    fit: LinearFit
    dosages: np.ndarray  # markers x samples, imputed


def rehearse_selection(backend: Backend, coding: Coding) -> None:
    """Use the kernels of forward regression and of resampling, with both searches."""
    toy = _toy(backend, coding)
    gains = Gains(toy.member, toy.fit)
    gains.left_out()
    gains.contenders()
    for _ in range(2):  # the second time, there is a step to catch up with
        held = HeldFit(backend, toy.member.markers.coding, toy.member.samples, toy.fit)
        guesses = Guesses(gains, held, shortlist_of(gains, 2, Comm()), most=3)
        guesses.check(3)
        guesses.verdict()
        toy.fit.extend(toy.dosages[:2])
    fit_terms(toy.fit, [1] * (2 + len(toy.fit.columns)))
    _rehearse_tails(backend, toy)


def rehearse_tests(backend: Backend, coding: Coding) -> None:
    """Use the kernels of a scan of single markers."""
    toy = _toy(backend, coding)
    tests = MarkerTests(Gains(toy.member, toy.fit))
    collect_hits = tests.hits(toy.fit.residual[None], cuts=np.zeros(1), stride=1, phase=0)
    list(collect_hits())
    tests.left_out()
    _rehearse_tails(backend, toy)


def rehearse_status(backend: Backend, coding: Coding) -> None:
    """Use the kernels of a logistic model, for any command."""
    from ..stats.logistic_fit import LogisticFit  # which most runs never need
    from .status_leaders import leaders
    from .status_refits import StatusRefits
    from .status_scores import StatusScores

    member = _toy(backend, coding).member
    status = np.array([0.0, 1, 1, 0, 0, 1])
    fit = LogisticFit(status, LinearFit(status, np.zeros(_N_SAMPLES, np.intp)))
    scores = StatusScores(member, fit, Comm())
    scores.left_out()
    scores.sampled(0, 1)
    records = leaders(scores, 1)
    refits = StatusRefits(member, fit)
    refits.tail_scores(records)
    refits.fits(records, is_penalised=True)


def rehearse_survey(backend: Backend, coding: Coding) -> None:
    """Use the kernels of the single pass that finds the markers that vary and pass the filters."""
    toy = _toy(backend, coding)
    toy.member.ask(toy.fit.residual[None], lambda *_: None)
    toy.member.settle()
    backend.reasons(toy.member.state, FILTERS_ONLY)


def _rehearse_tails(backend: Backend, toy: _Toy) -> None:
    rows = backend.to_backend(toy.dosages[:1].copy())
    ResidualTail(np.arange(float(_N_SAMPLES)), algebra=backend).scores(rows, np.zeros(1))


def _toy(backend: Backend, coding: Coding) -> _Toy:
    codes = np.array([[0, 1, 2, 0, 1, coding.missing], [1, 0, 0, 2, 1, 1], [2, 0, 0, 0, 1, 1]])
    n_markers = len(codes)
    if isinstance(coding, Projected):
        # The samples are one family, and each marker lies on a linkage point of its own.
        coding = replace(
            coding, shares=codes.T % 3 / 2, families=np.zeros(_N_SAMPLES, int), parents=np.array([[0, 1]], np.int32)
        )
        packed = coding.rows(np.arange(n_markers, dtype=float), np.array([[0, 2]] * n_markers))
        codes = coding.unpack(packed, _N_SAMPLES)
    else:
        packed = coding.pack(codes)
    rows = np.zeros((n_markers, pitch(coding, _N_SAMPLES)), np.uint8)
    rows[:, : packed.shape[1]] = packed
    markers = Slice.of_rows(backend, HeldRows(coding, _N_SAMPLES, np.arange(n_markers), rows))
    filters = Filters(_N_SAMPLES, coding.top, max_missing=1.0, min_maf=0.0)
    member = Sweeper(markers).member(np.ones(_N_SAMPLES, bool), filters)
    trait = np.arange(_N_SAMPLES, dtype=float)
    groups = np.arange(_N_SAMPLES) % 2
    return _Toy(member, LinearFit(trait, groups), coding.impute(codes))
