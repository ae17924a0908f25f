"""Several sources of the same samples as one: a file for each chromosome, or the pieces of a spool."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from ..errors import InputError, changed_while_read, count, some
from ..genotypes import UNKNOWN_SEX, Batch, Coding, Markers, Samples, Source, check_count, dosage_coding


def check_same_samples(first: str, ours: Samples, second: str, theirs: Samples) -> None:
    """Their order may differ, if the IDs tell them apart."""
    labels, others = ours.labels, theirs.labels
    if labels == others or (sorted(labels) == sorted(others) and len(set(labels)) == len(labels)):
        return
    cause = "Their IDs repeat, and not in the same order."
    for name, own, rest in ((second, others, set(labels)), (first, labels, set(others))):
        if alone := [label for label in own if label not in rest]:
            cause = f"{count(len(alone), 'sample')} only in {name}: {some(alone)}."
    raise InputError(
        f"{first} and {second} cannot be joined, because they do not hold the same samples. {cause} "
        "Give them the same samples, as `bcftools view -S` or PLINK's --keep can."
    )


def check_same_scale(sources: Sequence[Source]) -> None:
    """Calls of -1/0/1 or 0/0.5/1 beside 0/1/2 would make up a range that no file has, and spoil every frequency."""
    widest = max(sources, key=lambda source: source.coding.high)
    for source in sources:
        own, other = source.coding, widest.coding
        is_shifted, is_halved = own.low <= -1 < other.low, own.scale == 0.5 and not source.has_ploidy
        if (is_shifted or is_halved) and own.high <= 1 and other.high > 1.5:
            raise InputError(
                f"{source.name} has calls from {own.low:g} to {own.high:g}, and {widest.name} from {other.low:g} to "
                f"{other.high:g}. Code them alike{', or add --missing-call=-1 if -1 is missing' * is_shifted}."
            )


def joined(name: str, sources: Sequence[Source]) -> Source:
    """With the samples in the order of the first, and a coding that holds them all."""
    samples = sources[0].samples
    n_markers = sum(source.n_markers for source in sources)
    check_count(name, n_markers, "markers")
    high = max(source.coding.high for source in sources)
    # A haploid call among diploids counts 0 or 2, also where it is in a file or a piece of its own.
    meant = [_stretched(source.coding, high) if source.has_ploidy else source.coding for source in sources]
    coding = _holding(meant)

    def batches(sizes: Iterator[int]) -> Iterator[Callable[[], Batch]]:
        waiting, room = [], next(sizes)

        def rooms() -> Iterator[int]:
            while True:
                yield room

        for source, own in zip(sources, meant, strict=True):
            rest, order = source.n_markers, _order(samples, source.samples)
            for make in source.batches(rooms()):
                if not rest:
                    raise changed_while_read(source.name)
                waiting.append(partial(_recoded, make, own, coding, len(samples), order))
                rest, room = max(rest - room, 0), max(room - rest, 0)
                if not room:
                    yield partial(_together, waiting)
                    waiting, room = [], next(sizes)
        if waiting:
            yield partial(_together, waiting)

    has_ploidy = all(source.has_ploidy for source in sources)
    is_packed = all(source.is_packed and source.coding == coding and source.samples is samples for source in sources)
    return Source(
        name, _with_sexes(samples, sources), n_markers, coding, batches, has_ploidy=has_ploidy, is_packed=is_packed
    )


def _with_sexes(samples: Samples, sources: Sequence[Source]) -> Samples:
    """Each sample has its sex from the first source that gives one."""
    sexes = np.array(samples.sexes or [UNKNOWN_SEX] * len(samples))
    for other in (source.samples for source in sources):
        if other.sexes and other is not samples:
            order = _order(samples, other)
            theirs = np.array(other.sexes) if order is None else np.array(other.sexes)[order]
            sexes = np.where(sexes == UNKNOWN_SEX, theirs, sexes)
    return replace(samples, sexes=sexes.tolist()) if sexes.any() else samples


def _stretched(coding: Coding, high: float) -> Coding:
    return replace(coding, scale=coding.scale * high / coding.high, high=high)


def _holding(codings: Sequence[Coding]) -> Coding:
    low, high = min(own.low for own in codings), max(own.high for own in codings)
    step = min(own.scale for own in codings)
    are_calls = all(own.bits == 2 and own.scale % step == 0 for own in codings) and high - low <= 2 * step
    return Coding(2, step, low, high) if are_calls else dosage_coding(low, high)


def _order(wanted: Samples, own: Samples) -> np.ndarray | None:
    if own is wanted or own.labels == wanted.labels:
        return None
    places = dict(zip(own.labels, itertools.count()))
    return np.array([places[label] for label in wanted.labels])


@lru_cache(8)
def _new_codes(old: Coding, new: Coding) -> np.ndarray:
    codes = np.rint((old.low + old.scale * np.arange(old.missing) - new.low) / new.scale)
    return np.append(np.minimum(codes, new.top), new.missing).astype(np.uint16)


def _recoded(make: Callable[[], Batch], old: Coding, new: Coding, n_samples: int, order: np.ndarray | None) -> Batch:
    rows, markers = make()
    if old == new and order is None:
        return rows, markers
    codes = old.unpack(rows, n_samples)
    return new.pack(_new_codes(old, new)[codes if order is None else codes[:, order]]), markers


def _together(makers: Sequence[Callable[[], Batch]]) -> Batch:
    if len(makers) == 1:
        return makers[0]()
    rows, markers = zip(*(make() for make in makers), strict=True)
    return np.concatenate(rows), Markers.joined(markers)
