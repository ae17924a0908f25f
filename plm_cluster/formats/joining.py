"""Several sources of the same samples as one: a file for each chromosome, or the pieces of a spool."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from ..errors import InputError, changed_while_read, count, some
from ..genotypes import UNKNOWN_SEX, Batch, Coding, Markers, Samples, Source, check_count, dosage_coding


def check_same_samples(first_name: str, first: Samples, second_name: str, second: Samples) -> None:
    """Refuse two files whose samples differ. The order of the samples may differ, if their IDs tell them apart."""
    first_labels = first.labels
    second_labels = second.labels
    if first_labels == second_labels:
        return
    in_first = set(first_labels)
    in_second = set(second_labels)
    if sorted(first_labels) == sorted(second_labels) and len(in_first) == len(first_labels):
        return
    only_in_first = [label for label in first_labels if label not in in_second]
    only_in_second = [label for label in second_labels if label not in in_first]
    if only_in_first:
        cause = f"{count(len(only_in_first), 'sample')} only in {first_name}: {some(only_in_first)}."
    elif only_in_second:
        cause = f"{count(len(only_in_second), 'sample')} only in {second_name}: {some(only_in_second)}."
    else:
        cause = "Their IDs repeat, and not in the same order."
    raise InputError(
        f"{first_name} and {second_name} cannot be joined, because they do not hold the same samples. {cause} "
        "Give them the same samples, as `bcftools view -S` or PLINK's --keep can."
    )


def check_same_scale(sources: Sequence[Source]) -> None:
    """Refuse calls of -1/0/1 or 0/0.5/1 beside 0/1/2.

    Together they would make up a range that no file has, and spoil every allele frequency.
    """
    widest = max(sources, key=lambda source: source.coding.high)
    for source in sources:
        coding = source.coding
        is_shifted = coding.low <= -1 < widest.coding.low
        is_halved = coding.scale == 0.5 and not source.has_ploidy
        if (is_shifted or is_halved) and coding.high <= 1 and widest.coding.high > 1.5:
            fix = "Code them alike"
            if is_shifted:
                fix += ", or add --missing-call=-1 if -1 is missing"
            raise InputError(
                f"{source.name} has calls from {coding.low:g} to {coding.high:g}, and {widest.name} from "
                f"{widest.coding.low:g} to {widest.coding.high:g}. {fix}."
            )


def joined(name: str, sources: Sequence[Source]) -> Source:
    """One source with the markers of all, the samples in the order of the first, and a coding that holds them all."""
    samples = sources[0].samples
    n_markers = sum(source.n_markers for source in sources)
    check_count(name, n_markers, "markers")
    high = max(source.coding.high for source in sources)
    # A haploid call among diploids counts 0 or 2, even if it is in a file or a piece of its own.
    codings = [_stretched(source.coding, high) if source.has_ploidy else source.coding for source in sources]
    coding = _common_coding(codings)
    batches = partial(_joined_batches, sources, codings, coding)
    has_ploidy = all(source.has_ploidy for source in sources)
    is_packed = all(source.is_packed and source.coding == coding and source.samples is samples for source in sources)
    return Source(
        name, _with_sexes(samples, sources), n_markers, coding, batches, has_ploidy=has_ploidy, is_packed=is_packed
    )


def _joined_batches(
    sources: Sequence[Source], old_codings: Sequence[Coding], new_coding: Coding, sizes: Iterator[int]
) -> Iterator[Callable[[], Batch]]:
    """Batches of the sizes that are asked for. One batch may take its markers from several sources."""
    samples = sources[0].samples
    parts: list[Callable[[], Batch]] = []  # the makers of the batch that is being filled
    room = next(sizes)  # how many more markers that batch takes

    def room_left() -> Iterator[int]:
        """Whenever a source asks for the size of its next batch, it is told the room that is then left."""
        while True:
            yield room

    for source, old_coding in zip(sources, old_codings, strict=True):
        n_unread = source.n_markers
        order = _sample_order(samples, source.samples)
        for make in source.batches(room_left()):
            if not n_unread:
                raise changed_while_read(source.name)
            parts.append(partial(_recoded, make, old_coding, new_coding, len(samples), order))
            n_taken = min(n_unread, room)
            n_unread -= n_taken
            room -= n_taken
            if not room:
                yield partial(_concatenated, parts)
                parts = []
                room = next(sizes)
    if parts:
        yield partial(_concatenated, parts)


def _with_sexes(samples: Samples, sources: Sequence[Source]) -> Samples:
    """The samples, each with its sex from the first source that gives one."""
    sexes = np.array(samples.sexes or [UNKNOWN_SEX] * len(samples))
    for source in sources:
        if source.samples is samples or not source.samples.sexes:
            continue
        source_sexes = np.array(source.samples.sexes)
        order = _sample_order(samples, source.samples)
        if order is not None:
            source_sexes = source_sexes[order]
        sexes = np.where(sexes == UNKNOWN_SEX, source_sexes, sexes)
    return replace(samples, sexes=sexes.tolist()) if sexes.any() else samples


def _stretched(coding: Coding, high: float) -> Coding:
    """The coding in which the same codes run up to the dosage `high`."""
    return replace(coding, scale=coding.scale * high / coding.high, high=high)


def _common_coding(codings: Sequence[Coding]) -> Coding:
    """A coding that holds the values of all. It is one of calls if three evenly spaced values are enough."""
    low = min(coding.low for coding in codings)
    high = max(coding.high for coding in codings)
    step = min(coding.scale for coding in codings)
    are_calls = all(coding.bits == 2 and coding.scale % step == 0 for coding in codings)
    if are_calls and high - low <= 2 * step:
        return Coding(2, step, low, high)
    return dosage_coding(low, high)


def _sample_order(wanted: Samples, given: Samples) -> np.ndarray | None:
    """The place in `given` of each wanted sample, or None if the order is the same."""
    if given is wanted or given.labels == wanted.labels:
        return None
    places = dict(zip(given.labels, itertools.count()))
    return np.array([places[label] for label in wanted.labels])


@lru_cache(8)
def _new_codes(old: Coding, new: Coding) -> np.ndarray:
    """A table with the new code of each old code. Its last entry is that of a missing call."""
    dosages = old.low + old.scale * np.arange(old.missing)
    codes = np.rint((dosages - new.low) / new.scale)
    return np.append(np.minimum(codes, new.top), new.missing).astype(np.uint16)


def _recoded(make: Callable[[], Batch], old: Coding, new: Coding, n_samples: int, order: np.ndarray | None) -> Batch:
    """Make a batch, and give it the new coding and the order of samples."""
    rows, markers = make()
    if old == new and order is None:
        return rows, markers
    codes = old.unpack(rows, n_samples)
    if order is not None:
        codes = codes[:, order]
    return new.pack(_new_codes(old, new)[codes]), markers


def _concatenated(makers: Sequence[Callable[[], Batch]]) -> Batch:
    if len(makers) == 1:
        return makers[0]()
    rows, markers = zip(*(make() for make in makers), strict=True)
    return np.concatenate(rows), Markers.joined(markers)
