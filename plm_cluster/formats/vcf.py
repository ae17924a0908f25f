"""VCF and BCF, decoded by cyvcf2.

It is given a VCF's genotype columns alone, some lines at a time and below a header of ours. Given the whole file, it
crashes on an empty line, and on a bad record whose contig the header lacks; it refuses some names of chromosomes; and
it passes over a row that has too many columns. Threads can also share the lines in this way. Lines of bare
diploid calls, which are arrays already, are taken as such.
"""

import itertools
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, count, quoted
from ..files import reading, writing
from ..genotypes import Samples, check_count
from .maps import Site, alt_alleles, positions
from .readers import require, understood
from .sheets import WORKBOOKS
from .spool import Piece, Stream, groups
from .text import Line, format_suffix, lines, number
from .vcf_calls import Record, pieces, record_of
from .vcf_dosages import chosen_field

_LEAD = ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT"]
_HEADER = (
    "##fileformat=VCFv4.3\n##contig=<ID=c>\n"
    '##FORMAT=<ID=GT,Number=1,Type=String,Description="">\n##FORMAT=<ID=DS,Number=.,Type=Float,Description="">\n'
)
_ANY_SITE = "c\t1\t.\tA\tC\t.\t.\t.\t"
_CALL = re.compile(r"[/|]?(\d{1,4}|\.)([/|](\d{1,4}|\.))*")
_BGZF_START = bytes.fromhex("1f8b0804"), bytes.fromhex("060042430200")
_BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
_DECLARATION = '##FORMAT=<ID={},Number=.,Type=Float,Description="">\n#CHROM'
_LEADING_PHASE = re.compile(r"\t[/|]")  # which VCF 4.4 allows before a call's first allele
_CHARACTERS = 1 << 22  # decoded at once, or more if the header that goes with them is long


def is_vcf(path: Path) -> bool:
    if format_suffix(path) == ".vcf":
        return True
    return path.suffix.lower() not in WORKBOOKS and next(lines(path), (0, ""))[1].startswith("##fileformat=VCF")


def read_vcf(path: Path, field: str) -> Stream:
    cyvcf2 = _cyvcf2(path)
    samples = _header(path, lines(path))

    def work() -> Iterator[Callable[[], list[Piece]]]:
        _header(path, rest := lines(path))
        header = _HEADER + "\t".join([*_LEAD, *map(str, range(len(samples)))]) + "\n"
        batch, size = [], 0
        for line in rest:
            batch.append(line)
            size += len(line[1]) + 200
            if size > max(_CHARACTERS, 8 * len(header)):
                yield partial(_decoded, cyvcf2, path, header, samples, field, batch)
                batch, size = [], 0
        if batch:
            yield partial(_decoded, cyvcf2, path, header, samples, field, batch)

    return Stream(str(path), samples, work)


def read_bcf(path: Path, field: str) -> Stream:
    opened = partial(_cyvcf2(path).VCF, os.fspath(path.absolute()))
    with understood(path, "BCF"), closing(opened()) as reader:
        samples = Samples(reader.samples)
    check_count(path, len(samples), "samples")

    def record(place: int, variant: Any) -> Record:
        # POS would overflow on a chromosome of wheat or pine.
        site = Site(variant.CHROM, variant.start + 1, variant.ID or "", variant.REF, variant.ALT)
        return record_of(f"{path}, record {place}", site, variant, field)

    def work() -> Iterator[Callable[[], list[Piece]]]:
        with understood(path, "BCF"), closing(opened()) as reader:
            records = itertools.starmap(record, enumerate(reader, 1))
            for group in groups(records, lambda own: own.site.n_markers, len(samples)):
                yield partial(pieces, group, samples)

    return Stream(str(path), samples, work)


def _cyvcf2(path: Path) -> Any:
    """A bgzipped file that is cut between two blocks lacks only its end mark, of which htslib merely warns."""
    cyvcf2 = require("cyvcf2", path)
    cyvcf2.cyvcf2.set_htslib_log_level(0)
    with reading(path), path.open("rb") as file:
        start = file.read(16)
        file.seek(max(file.seek(0, os.SEEK_END) - len(_BGZF_END), 0))
        if (start[:4], start[10:]) == _BGZF_START and file.read() != _BGZF_END:
            raise InputError(f"{path} is cut short: it lacks the mark that ends a bgzipped file. Copy it again.")
    return cyvcf2


def _header(path: Path, rest: Iterator[Line]) -> Samples:
    """Take the lines up to the one that names the samples."""
    place, text = next(itertools.dropwhile(lambda line: line[1].lstrip('"').startswith("##"), rest), (0, ""))
    if text.split("\t", 8)[:8] != _LEAD[:8]:
        where = f"{path}, line {place}" if place else path
        raise InputError(f"{where}: a VCF needs the line `{' '.join(_LEAD)}`, divided by tabs, above its records.")
    text = text.rstrip()
    check_count(path, max(text.count("\t") - 8, 0), "samples")
    return Samples([name.strip() for name in text.split("\t")[9:]])


def _decoded(cyvcf2: Any, path: Path, header: str, samples: Samples, field: str, batch: list[Line]) -> list[Piece]:
    places = [f"{path}, line {place}" for place, _ in batch]
    rows = [text.rstrip().split("\t", 8) for _, text in batch]
    plain = _plain_calls([row[-1] for row in rows], len(samples))
    for where, row in zip(places, rows, strict=True):
        if (width := len(row) + (row[-1].count("\t") if plain is None else len(samples))) != len(_LEAD) + len(samples):
            raise InputError(
                f"{where}: the record has {count(width, 'column')}, but the header has {len(_LEAD) + len(samples):,}. "
                "Check that the file is whole, and that tabs divide its columns."
            )
    chroms, cells, names, refs, alts, *_, rests = zip(*rows, strict=True)
    found = positions(cells, places.__getitem__).tolist()
    sites = list(map(Site, chroms, found, map(str.strip, names), refs, map(alt_alleles, alts)))
    if plain is None:
        records = _records(cyvcf2, header, samples, field, list(zip(places, sites, rests, strict=True)))
    else:
        fact = "" if field == "GT" else "no_ds"
        records = list(map(Record, places, sites, plain, itertools.repeat(None), itertools.repeat(fact)))
    by_piece = groups(records, lambda own: own.site.n_markers, len(samples))
    return [piece for group in by_piece for piece in pieces(group, samples)]


def _plain_calls(rests: list[str], n_samples: int) -> np.ndarray | None:
    """If lines hold nothing but diploid calls of three characters: their alleles as cyvcf2 would give them."""
    if set(map(len, rests)) != {2 + 4 * n_samples} or len(data := "".join(rests).encode()) != len(rests[0]) * len(
        rests
    ):
        return None
    pairs = np.frombuffer(data, "<u2").reshape(len(rests), -1)
    if (pairs[:, 0] != int.from_bytes(b"GT", "little")).any():
        return None
    pairs = pairs[:, 1:].copy()
    pairs[:, 1::2] ^= 0x80  # so that a tab is right only before a call's first allele, and a bar before its second
    alleles = _plain_alleles().take(pairs)
    return alleles.reshape(len(rests), n_samples, 2) if alleles.min() >= 0 else None


@cache
def _plain_alleles() -> np.ndarray:
    """By the two characters that end in an allele; -1 for any others."""
    table = np.full((256, 256), -1, np.int8)
    table[np.ix_(list(b".0123456789"), [ord("\t"), ord("/") ^ 0x80, ord("|") ^ 0x80])] = 2 * np.arange(11)[:, None]
    return table.ravel()


def _records(cyvcf2: Any, header: str, samples: Samples, field: str, rows: list[tuple[str, Site, str]]) -> list[Record]:
    records = []
    plain_header = header
    formats = {rest[: rest.index("\t")] for *_, rest in rows}
    # htslib parses only what is declared as a number, so a field that is not read costs little.
    for own in {chosen_field(keys.split(":"), field) for keys in formats} & {"HDS", "GP"}:
        header = header.replace("#CHROM", _DECLARATION.format(own))
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="plm-", suffix=".vcf") as file:
        with writing(Path(file.name), "TMPDIR"):
            file.write("".join([header, *(part for *_, rest in rows for part in (_ANY_SITE, rest, "\n"))]))
            file.flush()
        with closing(cyvcf2.VCF(file.name)) as reader:
            for where, site, rest in rows:
                try:
                    records.append(record_of(where, site, next(reader), field))
                except InputError:
                    raise
                except Exception:
                    if not _LEADING_PHASE.search(rest):
                        raise _undecoded(where, rest, samples, field) from None
                    break
    if rest_of_rows := rows[len(records) :]:
        unmarked = [(where, site, _LEADING_PHASE.sub("\t", rest)) for where, site, rest in rest_of_rows]
        records += _records(cyvcf2, plain_header, samples, field, unmarked)
    return records


def _undecoded(where: str, columns: str, samples: Samples, wanted: str) -> InputError:
    """Find what htslib could not read, which it does not say."""
    keys, *cells = columns.split("\t")
    read = chosen_field(keys.split(":"), wanted) or "GT"
    for sample, cell in zip(samples.ids, cells, strict=True):
        found = dict(zip(keys.split(":"), values := cell.split(":"), strict=False))
        is_wrong = len(values) > len(found) or not _CALL.fullmatch(found.get("GT", "."))
        numbers = [own for field in {"DS", read} - {"GT"} for own in found.get(field, ".").split(",")]
        if is_wrong or any(own != "." and not _is_number(own) for own in numbers):
            return InputError(
                f"{where}: {quoted(keys)} of {sample} is {quoted(cell)}. A GT is such as 0/1 and a DS such as 0.93, "
                "with a dot for what is missing."
            )
    return InputError(f"{where}: the genotypes, with the FORMAT {quoted(keys)}, are not as VCF has them.")


def _is_number(text: str) -> bool:
    return (value := number(text)) is not None and value == value
