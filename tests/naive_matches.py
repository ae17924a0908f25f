"""Maximal exact matches, by comparing every two positions and counting occurrences."""

from functools import cache

import numpy as np


def reverse_complement(text):
    return text[::-1].translate(str.maketrans("ACGTacgt", "TGCAtgca"))


def random_bases(rng, n):
    return "".join(rng.choice(list("ACGT"), n))


def fasta(records, width=10**9):
    lines = (
        [f">{name}", *(text[at : at + width] for at in range(0, len(text), width))] for name, text in records.items()
    )
    return "".join(f"{line}\n" for of_record in lines for line in of_record)


@cache
def occurrences(part, texts):
    return sum(text.startswith(part, at) for text in texts for at in range(len(text)))


@cache
def maximal(q, r, least):
    """Each match's start in q and in r, from 0, and its length."""
    same = np.zeros((len(q) + 2, len(r) + 2), bool)
    same[1:-1, 1:-1] = np.equal.outer([ord(c) if c in "ACGT" else 0 for c in q], [*map(ord, r)])
    lengths = same.astype(int)  # of the runs down the diagonals
    for i in range(len(q), 0, -1):
        lengths[i, :-1] *= 1 + lengths[i + 1, 1:]
    starts = np.argwhere((lengths[1:, 1:] >= least) & ~same[:-1, :-1]).tolist()
    return [(i, j, int(lengths[i + 1, j + 1])) for i, j in starts]


def matches(references, queries, least, kind):
    """Sorted rows of query, strand, reference, its start, the query's start on that strand, and length."""
    references = {name: text.upper() for name, text in references.items()}
    rows = []
    for query, forward in queries.items():
        for strand, q in ("+", forward.upper()), ("-", reverse_complement(forward.upper())):
            for name, r in references.items():
                for i, j, length in maximal(q, r, least):
                    part = q[i : i + length]
                    if kind != "maxmatch" and occurrences(part, (*references.values(),)) > 1:
                        continue
                    if kind != "mum" or occurrences(part, (q,)) == 1:
                        rows.append((query, strand, name, j + 1, i + 1, length))
    return sorted(rows)


def parsed(text):
    """MUMmer's output as each header with its sorted lines."""
    return [(lines[0], sorted(lines[1:])) for lines in map(str.splitlines, f"\n{text}".split("\n>")[1:])]
