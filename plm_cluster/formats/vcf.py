"""VCF and BCF, decoded by cyvcf2.

Of a VCF, cyvcf2 is given the genotype columns alone, some lines at a time and below a header of ours. Given the whole
file, cyvcf2 crashes on an empty line, and on a bad record whose contig the header lacks; it refuses some names of
chromosomes; and it passes over a row that has too many columns. Threads can also share the lines in this way. Lines
that hold only bare diploid calls have a fixed width, and are read as arrays without cyvcf2.
"""

import itertools
import math
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError, count, quoted
from ..files import writing
from ..genotypes import Samples, check_count
from . import bgzf
from .map_cells import Site, alt_alleles, positions
from .readers import require, understood
from .sheets import WORKBOOKS
from .spool import Piece, Stream, groups
from .text import Line, format_suffix, in_groups, lines, number
from .vcf_calls import VcfRecord, pieces, record_of
from .vcf_dosages import chosen_field

FIXED_COLUMNS = ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT"]
_HEADER = (
    "##fileformat=VCFv4.3\n##contig=<ID=c>\n"
    '##FORMAT=<ID=GT,Number=1,Type=String,Description="">\n##FORMAT=<ID=DS,Number=.,Type=Float,Description="">\n'
)
_ANY_SITE = "c\t1\t.\tA\tC\t.\t.\t.\t"  # cyvcf2 sees this in place of each record's first eight columns
_CALL = re.compile(r"[/|]?(\d{1,4}|\.)([/|](\d{1,4}|\.))*")
_DECLARATION = '##FORMAT=<ID={},Number=.,Type=Float,Description="">\n#CHROM'
_LEADING_PHASE = re.compile(r"\t[/|]")  # VCF 4.4 allows a phase mark before a call's first allele
_CHARACTERS = 1 << 22  # how many are decoded at once; more are if the header that goes with them is long
_OF_OBJECTS = 200  # a line counts so many characters more, for the objects that are made of it
_SECOND_ALLELE = 0x80  # this bit is flipped in the character before a call's second allele


class _VcfLine(NamedTuple):
    """A record whose site has been read, and whose genotypes are still text."""

    where: str
    site: Site
    genotypes: str  # the FORMAT column and the samples' columns


def is_vcf(path: Path) -> bool:
    if format_suffix(path) == ".vcf":
        return True
    if path.suffix.lower() in WORKBOOKS:
        return False
    _, first_line = next(lines(path), (0, ""))
    return first_line.startswith("##fileformat=VCF")


def read_vcf(path: Path, field: str) -> Stream:
    """`field` is the FORMAT field to read where a record has several: GT, DS, HDS or GP."""
    cyvcf2 = _reader_for(path)
    samples = _read_header(path, lines(path))

    def work() -> Iterator[Callable[[], list[Piece]]]:
        remaining = lines(path)
        _read_header(path, remaining)
        header = _HEADER + "\t".join([*FIXED_COLUMNS, *map(str, range(len(samples)))]) + "\n"
        for batch in in_groups(remaining, lambda line: len(line[1]) + _OF_OBJECTS, max(_CHARACTERS, 8 * len(header))):
            yield partial(_decode_lines, cyvcf2, path, header, samples, field, batch)

    return Stream(str(path), samples, work)


def read_bcf(path: Path, field: str) -> Stream:
    open_reader = partial(_reader_for(path).VCF, os.fspath(path.absolute()))
    with understood(path, "BCF"), closing(open_reader()) as reader:
        samples = Samples(reader.samples)
    check_count(path, len(samples), "samples")

    def to_record(record_number: int, variant: Any) -> VcfRecord:
        # POS would overflow on a chromosome of wheat or pine.
        site = Site(variant.CHROM, variant.start + 1, variant.ID or "", variant.REF, variant.ALT)
        return record_of(f"{path}, record {record_number}", site, variant, field)

    def work() -> Iterator[Callable[[], list[Piece]]]:
        with understood(path, "BCF"), closing(open_reader()) as reader:
            records = itertools.starmap(to_record, enumerate(reader, 1))
            for group in groups(records, lambda record: record.site.n_markers, len(samples)):
                yield partial(pieces, group, samples)

    return Stream(str(path), samples, work)


def _reader_for(path: Path) -> Any:
    """Import cyvcf2, and refuse a bgzipped file that lacks its end mark, of which htslib would only warn."""
    cyvcf2 = require("cyvcf2", path)
    cyvcf2.cyvcf2.set_htslib_log_level(0)
    if bgzf.lacks_end(path):
        raise InputError(f"{path} is cut short: it lacks the mark that ends a bgzipped file. Copy it again.")
    return cyvcf2


def _read_header(path: Path, remaining: Iterator[Line]) -> Samples:
    """Take the lines up to the one that names the samples, and return those samples."""
    below_meta_lines = itertools.dropwhile(lambda line: line[1].lstrip('"').startswith("##"), remaining)
    line_number, text = next(below_meta_lines, (0, ""))
    if text.split("\t", 8)[:8] != FIXED_COLUMNS[:8]:
        where = f"{path}, line {line_number}" if line_number else path
        raise InputError(
            f"{where}: a VCF needs the line `{' '.join(FIXED_COLUMNS)}`, divided by tabs, above its records."
        )
    text = text.rstrip()
    check_count(path, max(text.count("\t") - 8, 0), "samples")
    return Samples([name.strip() for name in text.split("\t")[9:]])


def _decode_lines(cyvcf2: Any, path: Path, header: str, samples: Samples, field: str, batch: list[Line]) -> list[Piece]:
    wheres = [f"{path}, line {line_number}" for line_number, _ in batch]
    rows = [text.rstrip().split("\t", 8) for _, text in batch]  # FORMAT and the samples stay together, as the last
    plain_calls = _plain_calls([row[-1] for row in rows], len(samples))
    _check_widths(wheres, rows, len(samples), are_plain=plain_calls is not None)

    chroms, position_cells, names, refs, alts, *_, genotypes = zip(*rows, strict=True)
    base_pairs = positions(position_cells, wheres.__getitem__).tolist()
    sites = list(map(Site, chroms, base_pairs, map(str.strip, names), refs, map(alt_alleles, alts)))
    if plain_calls is None:
        records = _decode_with_htslib(cyvcf2, header, samples, field, list(map(_VcfLine, wheres, sites, genotypes)))
    else:
        no_dosages = itertools.repeat(None)
        facts = itertools.repeat("" if field == "GT" else "no_ds")
        records = list(map(VcfRecord, wheres, sites, plain_calls, no_dosages, facts))
    by_piece = groups(records, lambda record: record.site.n_markers, len(samples))
    return [piece for group in by_piece for piece in pieces(group, samples)]


def _check_widths(wheres: list[str], rows: list[list[str]], n_samples: int, are_plain: bool) -> None:
    """Plain calls are known to be one for each sample, so their tabs need not be counted."""
    expected = len(FIXED_COLUMNS) + n_samples
    for where, row in zip(wheres, rows, strict=True):
        width = len(row) + (n_samples if are_plain else row[-1].count("\t"))
        if width != expected:
            raise InputError(
                f"{where}: the record has {count(width, 'column')}, but the header has {expected:,}. "
                "Check that the file is whole, and that tabs divide its columns."
            )


def _plain_calls(genotypes: list[str], n_samples: int) -> np.ndarray | None:
    """The alleles as cyvcf2 would give them, of shape (lines, samples, 2), if the lines hold only calls such as 0/1.

    Such a line is a row of pairs of characters: "GT", and then for each sample a tab with the first allele, and a
    slash or bar with the second. For any other lines the result is None.
    """
    line_length = 2 + 4 * n_samples
    if set(map(len, genotypes)) != {line_length}:
        return None
    data = "".join(genotypes).encode()
    if len(data) != line_length * len(genotypes):  # some character is not ASCII
        return None
    pairs = np.frombuffer(data, "<u2").reshape(len(genotypes), -1)
    if (pairs[:, 0] != int.from_bytes(b"GT", "little")).any():
        return None
    pairs = pairs[:, 1:].copy()
    # With this flip, one table accepts a tab only before a call's first allele, and a bar only before its second.
    pairs[:, 1::2] ^= _SECOND_ALLELE
    alleles = _plain_alleles().take(pairs)
    return alleles.reshape(len(genotypes), n_samples, 2) if alleles.min() >= 0 else None


@cache
def _plain_alleles() -> np.ndarray:
    """A table from a separator and an allele, read as one 16-bit number, to BCF's code. Other pairs give -1."""
    alleles = list(b".0123456789")
    separators = [ord("\t"), ord("/") ^ _SECOND_ALLELE, ord("|") ^ _SECOND_ALLELE]
    table = np.full((256, 256), -1, np.int8)
    table[np.ix_(alleles, separators)] = 2 * np.arange(len(alleles))[:, None]
    return table.ravel()


def _decode_with_htslib(
    cyvcf2: Any, header: str, samples: Samples, field: str, batch: list[_VcfLine]
) -> list[VcfRecord]:
    """Write the lines' genotypes to a temporary VCF, and have cyvcf2 read it.

    If a line fails that has phase marks before its calls, it and the later lines are tried again without those.
    """
    records = []
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="plm-", suffix=".vcf") as file:
        parts = [_with_declarations(header, batch, field)]
        for line in batch:
            parts += (_ANY_SITE, line.genotypes, "\n")
        with writing(Path(file.name), "TMPDIR"):
            file.write("".join(parts))
            file.flush()
        with closing(cyvcf2.VCF(file.name)) as reader:
            for where, site, genotypes in batch:
                try:
                    records.append(record_of(where, site, next(reader), field))
                except InputError:
                    raise
                except Exception:
                    if not _LEADING_PHASE.search(genotypes):
                        raise _decoding_error(where, genotypes, samples, field) from None
                    break
    if undecoded := batch[len(records) :]:
        unmarked = [line._replace(genotypes=_LEADING_PHASE.sub("\t", line.genotypes)) for line in undecoded]
        records += _decode_with_htslib(cyvcf2, header, samples, field, unmarked)
    return records


def _with_declarations(header: str, batch: list[_VcfLine], wanted: str) -> str:
    """Declare HDS or GP in the header if some line is to be read from that field.

    htslib parses only the fields that are declared as numbers, so a field that is not read costs little.
    """
    formats = {line.genotypes[: line.genotypes.index("\t")] for line in batch}
    fields_read = {chosen_field(keys.split(":"), wanted) for keys in formats}
    for field in fields_read & {"HDS", "GP"}:
        header = header.replace("#CHROM", _DECLARATION.format(field))
    return header


def _decoding_error(where: str, genotypes: str, samples: Samples, wanted: str) -> InputError:
    """Find the cell that htslib could not read, since htslib does not say which it was."""
    format_cell, *cells = genotypes.split("\t")
    keys = format_cell.split(":")
    field_read = chosen_field(keys, wanted) or "GT"
    numeric_fields = {"DS", field_read} - {"GT"}
    for sample, cell in zip(samples.ids, cells, strict=True):
        if not _is_valid_cell(cell, keys, numeric_fields):
            return InputError(
                f"{where}: {quoted(format_cell)} of {sample} is {quoted(cell)}. A GT is such as 0/1 and a DS such as "
                "0.93, with a dot for what is missing."
            )
    return InputError(f"{where}: the genotypes, with the FORMAT {quoted(format_cell)}, are not as VCF has them.")


def _is_valid_cell(cell: str, keys: list[str], numeric_fields: set[str]) -> bool:
    values = cell.split(":")
    by_field = dict(zip(keys, values, strict=False))
    if len(values) > len(by_field) or not _CALL.fullmatch(by_field.get("GT", ".")):
        return False
    entries = [entry for field in numeric_fields for entry in by_field.get(field, ".").split(",")]
    return all(entry == "." or _is_number(entry) for entry in entries)


def _is_number(text: str) -> bool:
    value = number(text)
    return value is not None and not math.isnan(value)
