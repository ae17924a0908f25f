"""Launches the transposed pass. transposed.cu gives the layout of the turned rows."""

import numpy as np

from ...genotypes import Coding
from ..base import SHORT_BITS, TURNED_BYTES, Array, Backend, pitch
from .builds import TRANSPOSED
from .device import THREADS, Device, blocks_for

_WORD_BYTES = 4
_SIDE_BY_SIDE = 8  # threads, from transposed.cu
_MOST_WORDS = 1 << 12  # of a row, that are turned at once


def add_transposed(
    gpu: Device,
    backend: Backend,
    total: Array,
    genotypes: Array,
    coding: Coding,
    factors: Array,
    scales: Array,
    means: Array | None,
    may_round: bool,
) -> None:
    """See `Backend.add_transposed`."""
    n_columns, n_samples = total.shape
    n_markers, row_bytes = genotypes.shape
    if not n_markers:
        return
    in_word = 8 * _WORD_BYTES // coding.bits
    n_planes = 1 if means is None else 2
    plane_words = pitch(coding, n_markers) // _WORD_BYTES
    plane_markers = plane_words * in_word

    # The factors are read before any sums are taken, which may overwrite them.
    columns = gpu.empty((n_columns, n_planes * plane_markers), np.float64)
    of_markers = factors, scales, scales if means is None else means, n_markers  # with one plane no mean is read
    grid = blocks_for(plane_markers), n_columns
    gpu.launch(TRANSPOSED, "plane_weights", grid, THREADS, *of_markers, plane_markers, n_planes, coding.bits, columns)
    if may_round:
        backend.shorten(columns, SHORT_BITS)
    weights = backend.weights(columns, coding, short=may_round)

    turned_bytes = n_planes * plane_words * _WORD_BYTES
    all_words = blocks_for(n_samples, in_word)
    words_at_once = min(all_words, _MOST_WORDS, max(TURNED_BYTES // turned_bytes // in_word, 1))
    turned = gpu.empty((words_at_once * in_word, turned_bytes), np.uint8)
    for first_word in range(0, all_words, words_at_once):
        n_words = min(words_at_once, all_words - first_word)
        source = genotypes, n_markers, row_bytes // _WORD_BYTES, first_word, n_words
        grid = blocks_for(plane_words, _SIDE_BY_SIDE), blocks_for(n_words, THREADS // _SIDE_BY_SIDE)
        gpu.launch(TRANSPOSED, f"turn_{coding.bits}", grid, THREADS, *source, plane_words, n_planes, turned)

        first_sample = first_word * in_word
        n_in_stretch = min(n_words * in_word, n_samples - first_sample)
        of_stretch = backend.sums(turned[:n_in_stretch], coding, weights, means=None)
        grid = blocks_for(n_in_stretch), n_columns
        gpu.launch(TRANSPOSED, "add_stretch", grid, THREADS, of_stretch, n_in_stretch, first_sample, n_samples, total)
