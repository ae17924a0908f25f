"""What the writers share: the loop over batches, calls from dosages, and names that fit in a format."""

import gzip
import itertools
import math
import re
import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import ClassVar

import numpy as np

from ..errors import InputError, count, quoted
from ..files import synced
from ..formats import bgzf
from ..genotypes import CALLS, Batch, Markers, Source
from ..log import Log
from ..threads import map_in_order

BATCH_GENOTYPES = 1 << 22
_BATCH_MARKERS = 1 << 14
NO_CHROMOSOME = "0"  # as PLINK has it
# These stand in for alleles that are not known, or do not fit the format. A HapMap reader counts the later letter.
STAND_IN_OTHER = "A"
STAND_IN_EFFECT = "C"
_SPACE = re.compile(r"\s")


class Writer(ABC):
    """Turns a source of genotypes into the bytes of one format. `chromosomes` are the source's, in order."""

    kind: ClassVar[str]  # the format's name in messages
    groups_chromosomes: ClassVar[bool] = False  # whether its readers need each chromosome's markers together

    def __init__(self, source: Source, chromosomes: Sequence[str]) -> None:
        self.source = source
        self.chromosomes = chromosomes
        self.batch_size = min(max(1, BATCH_GENOTYPES // len(source.samples)), _BATCH_MARKERS)
        self._changes: list[tuple[str, int]] = []  # what had to be changed to fit the format, and how many times

    @staticmethod
    def paths(out: Path) -> list[Path]:
        """The files that a name stands for."""
        return [out]

    @staticmethod
    @abstractmethod
    def is_ours(path: Path) -> bool:
        """Whether a file at one of those paths begins as this writer's do."""

    @abstractmethod
    def header(self) -> list[bytes]:
        """How each file begins."""

    @abstractmethod
    def batch(self, rows: np.ndarray, markers: Markers) -> list[bytes]:
        """What some markers add to each file. Several threads call this at once."""

    def write(self, paths: Sequence[Path], is_zipped: bool, threads: int, log: Log) -> None:
        """Encode the batches on several threads, and write them in order. Only a few are in memory at a time."""
        source = self.source

        def compressed(pieces: list[bytes]) -> list[bytes]:
            return list(map(bgzf.compress, pieces)) if is_zipped else pieces

        def encode(make: Callable[[], Batch]) -> tuple[int, list[bytes]]:
            rows, markers = make()
            return len(rows), compressed(self.batch(rows, markers))

        with ExitStack() as stack:
            files = [stack.enter_context(synced(path)) for path in paths]
            done = stack.enter_context(log.progress(f"Writing {self.kind}", source.n_markers, "markers"))

            def append(n_markers: int, pieces: list[bytes]) -> None:
                for file, piece in zip(files, pieces, strict=True):
                    file.write(piece)
                done(n_markers)

            append(0, compressed(self.header()))
            batches = source.batches(itertools.repeat(self.batch_size))
            for n_markers, pieces in stack.enter_context(closing(map_in_order(encode, batches, threads))):
                append(n_markers, pieces)
            if is_zipped:
                append(0, [bgzf.END])
        self._report_changes(log)

    def codes(self, rows: np.ndarray) -> np.ndarray:
        """The codes in packed rows, as markers x samples, in the source's coding."""
        return self.source.coding.unpack(rows, len(self.source.samples))

    def calls(self, rows: np.ndarray, markers: Markers) -> np.ndarray:
        """Markers x samples: 0, 1 or 2 copies of the effect allele, and 3 for missing. Other dosages are refused.

        The lowest and the highest dosage of the coding are the homozygotes, so -1/0/1 and 0/0.5/1 are calls too.
        """
        coding = self.source.coding
        if coding.bits == CALLS.bits and coding.top == CALLS.top:
            return self.codes(rows)
        dosages = coding.decode(self.codes(rows))
        copies = 2 * (dosages - coding.low) / (coding.high - coding.low)
        is_no_call = np.abs(copies - np.rint(copies)) > 1e-6
        if is_no_call.any():
            marker, sample = np.argwhere(is_no_call)[0]
            raise InputError(
                f"{self.kind} holds only diploid calls, and {self.source.name} has dosages: "
                f"{self.source.samples.labels[sample]} has {dosages[marker, sample]:g} at {markers.name[marker]}, "
                f"on a scale of {coding.low:g} to {coding.high:g}. Write .vcf.gz or .tsv, which hold dosages."
            )
        return np.nan_to_num(np.rint(copies), nan=CALLS.missing).astype(np.uint8)

    def sample_names(self) -> list[str]:
        """One name for each sample. IDs that only their families tell apart are joined as PLINK does it."""
        samples = self.source.samples
        names = samples.ids
        if samples.family_ids and samples.ids_repeat:
            names = [f"{family}_{name}" for family, name in zip(samples.family_ids, names, strict=True)]
            self.note("sample IDs are written as FID_IID, since the IIDs repeat", len(names))
        return [name.replace("\t", " ") for name in names]

    def check_distinct(self, names: Iterable[str]) -> None:
        """Refuse samples' names that repeat."""
        name, times = Counter(names).most_common(1)[0]
        if times > 1:
            raise InputError(
                f"{self.kind} needs a different ID for each sample, and {count(times, 'sample')} would have "
                f"{quoted(name)}. Rename them, or leave them out with --remove."
            )

    def words(self, texts: list[str], if_empty: str) -> list[str]:
        """Names for a format in which a space ends a field. Spaces become _, and an empty name becomes `if_empty`."""
        if all(texts) and not _SPACE.search("".join(texts)):
            return texts
        self.note("names have _ in place of a space", len({text for text in texts if _SPACE.search(text)}))
        return [_SPACE.sub("_", text) or if_empty for text in texts]

    def first_words(self, texts: list[str], if_empty: str) -> list[str]:
        """As `words`, for a line's first field, in a format where # there begins a comment or a header."""
        words = self.words(texts, if_empty)
        if "#" not in "".join(words):
            return words
        self.note("names have _ before a first #", len({word for word in words if word.startswith("#")}))
        return [f"_{word}" if word.startswith("#") else word for word in words]

    def alleles(self, markers: Markers) -> tuple[list[str], list[str]]:
        """The effect alleles and the others. A marker that has neither gets stand-ins."""
        effects = markers.effect_allele.copy()
        others = markers.other_allele.copy()
        unknown = [row for row, both in enumerate(zip(effects, others, strict=True)) if not any(both)]
        for row in unknown:
            effects[row] = STAND_IN_EFFECT
            others[row] = STAND_IN_OTHER
        self.note_stand_ins(len(unknown), "are not known")
        return effects, others

    def note_stand_ins(self, n_markers: int, why: str) -> None:
        self.note(f"markers whose alleles {why} get {STAND_IN_OTHER} and, as counted, {STAND_IN_EFFECT}", n_markers)

    def note(self, change: str, times: int) -> None:
        """Record a change that was made to fit the format. Several threads may call this at once."""
        if times:
            self._changes.append((change, times))

    def _report_changes(self, log: Log) -> None:
        totals: Counter[str] = Counter()
        for change, times in self._changes:
            totals[change] += times
        for change, times in sorted(totals.items()):
            log.warn(f"To fit {self.kind}, {change}: {times:,}.")


def first_lines(path: Path, n_lines: int) -> list[bytes]:
    """The first lines of a file that we may have written, zipped or not. They are empty if it cannot be read."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            return [file.readline(1 << 28) for _ in range(n_lines)]
    except (OSError, EOFError, zlib.error):
        return [b""] * n_lines


class CellTexts:
    """The text of each code, from which whole rows of a table are made with no Python for each cell."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._cells = np.array([f"\t{text}" for text in texts], bytes)
        self._is_padded = len(set(map(len, texts))) > 1  # NumPy pads the shorter texts with NULs

    @classmethod
    def of_numbers(cls, values: np.ndarray, missing: str) -> "CellTexts":
        """The texts of codes with these values. `missing` is the text for NaN."""
        rounded = values.round(6) + 0.0  # adding zero turns -0 into 0
        return cls([missing if math.isnan(value) else f"{value:g}" for value in rounded.tolist()])

    def lines(self, leads: Iterable[str], codes: np.ndarray) -> bytes:
        """A line for each row of codes, after its leading cells."""
        parts = []
        for lead, cells in zip(leads, self._cells.take(codes), strict=True):
            data = cells.tobytes()
            if self._is_padded:
                data = data.translate(None, b"\0")
            parts += [lead.encode(), data, b"\n"]
        return b"".join(parts)
