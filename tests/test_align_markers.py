"""`align --markers`: markers that are cut from a genome return to their places."""

import numpy as np
import pandas as pd
import pytest

import plm_cluster
from plm_cluster import InputError

from .helpers import plm, read_store, read_table
from .naive_matches import fasta, random_bases, reverse_complement
from .test_genotype_formats import save

RNG = np.random.default_rng(0)
GENOME = {"1": random_bases(RNG, 6000), "chrUn": random_bases(RNG, 3000)}
GENOME["chrUn"] += reverse_complement(GENOME["1"][5000:5300])


def cut(chrom, pos, strand="+", alleles=None, size=1, width=50):
    text = GENOME[chrom]
    parts = text[max(pos - 1 - width, 0) : pos - 1], text[pos - 1 : pos - 1 + size], text[pos - 1 + size :][:width]
    left, middle, right = parts if strand == "+" else map(reverse_complement, parts[::-1])
    return f"{left}[{(alleles or '{other}/{own}').format(own=middle, other=reverse_complement(middle))}]{right}"


def changed(text, at, new):
    return text[:at] + (reverse_complement(text[at]) if new is None else new) + text[at + 1 :]


PLACED = {f"m{pos}": (cut("1", pos, "+-"[pos % 2]), "1", pos, "+-"[pos % 2]) for pos in range(1, 4900, 123)} | {
    "last": (cut("chrUn", 2900, "-").lower(), "chrUn", 2900, "-"),
    "short flanks": (cut("1", 700, width=12), "1", 700, "+"),
    "one flank": (cut("1", 800).partition("]")[0] + "]", "1", 800, "+"),
    "other variants": (changed(changed(cut("1", 900), 45, None), 70, "R"), "1", 900, "+"),
    "an indel in a flank": (changed(cut("1", 1000, "-"), 20, ""), "1", 1000, "-"),
    "a third allele": (cut("1", 1100, alleles="{other}/N"), "1", 1100, "+"),
    "a deletion": (cut("1", 1200, "-", "-/{own}", 4), "1", 1200, "-"),
    "an insertion": (cut("1", 1301, "+", "-/TTATT", 0), "1", 1300, "+"),
    "half in a repeat": (cut("1", 5001), "1", 5001, "+"),
}
UNPLACED = {
    "ambiguous": cut("1", 5100),
    "no_match": f"{random_bases(RNG, 50)}[A/G]{random_bases(RNG, 50)}",
    "partial_match": cut("1", 2000).partition("]")[0] + "]" + random_bases(RNG, 50),
    "too_short": "ACGT[A/G]TTGC",
    "malformed": cut("1", 300) + "[A/C]",
}
FLANKS = pd.Series({name: placed[0] for name, placed in PLACED.items()} | UNPLACED, name="sequence")
EXPECTED = [[name, *placed[1:]] for name, placed in PLACED.items()]


@pytest.fixture
def genome(tmp_path):
    return save(tmp_path / "genome.fa", fasta(GENOME, 60))


def test_markers_return_to_their_places(genome, mode):
    result = plm_cluster.align(genome, FLANKS, markers=True, mode=mode, quiet=True)
    assert result.map.iloc[: len(PLACED), :4].to_numpy().tolist() == EXPECTED
    assert result.map[len(PLACED) :][["chrom", "pos", "strand"]].isna().all(axis=None)
    assert result.unplaced["marker"].tolist() == result.unplaced["reason"].tolist() == list(UNPLACED)
    both = result.unplaced.loc[0, ["chrom1", "pos1", "strand1", "chrom2", "pos2", "strand2"]].tolist()
    assert both == ["1", 5100, "+", "chrUn", 3201, "-"]


@pytest.mark.parametrize("new", ["", "NNN"])
def test_a_gap_in_a_flank_never_moves_a_marker(new, genome):
    """Right beside the variant, a gap may leave two places as good."""
    flanks = pd.Series({f"m{far}": changed(cut("1", 3000, width=100)[:-50], 100 - far, new) for far in range(1, 41)})
    result = plm_cluster.align(genome, flanks, markers=True, mode="cpu", quiet=True)
    assert set(result.map["pos"].dropna()) == {3000} and result.map[3:]["next_score"].isna().all()
    assert set(result.unplaced["marker"]) <= {"m1", "m2", "m3"} and set(result.unplaced["reason"]) <= {"ambiguous"}


@pytest.mark.parametrize("form", ["FASTA", "no header", "one line", "manifest", "numbered"])
def test_files_of_flanks(form, genome, tmp_path):
    few = FLANKS[: 1 if form == "one line" else 5]
    manifest = pd.DataFrame({"IlmnID": few.index + "-0_T", "Name": few.index, "SNP": "[A/G]", "SourceSeq": few})
    text = {
        "FASTA": fasta(few, 40),
        "manifest": f"Illumina\n[Heading]\nLoci,5\n[Assay]\n{manifest.to_csv(index=False)}[Controls]\n1,Red\n",
        "numbered": "Panel 2\n\n" + few.reset_index().to_csv(index_label="No.", header=["KASP", "Sequence"]),
    }.get(form, few.to_csv(sep="\t", header=False))
    result = plm_cluster.align(genome, save(tmp_path / "flanks.txt", text), markers=True, mode="cpu", quiet=True)
    assert result.map.iloc[:, :4].to_numpy().tolist() == EXPECTED[: len(few)]


def test_the_map_replaces_an_older_one(genome, tmp_path):
    FLANKS.to_csv(flanks := tmp_path / "flanks.csv", index_label="marker")
    for part in ("1/2", "2/2"):
        plm_cluster.align(genome, flanks, markers=True, part=part, mode="cpu", quiet=True, out=tmp_path / "placed")
    plm_cluster.merge(tmp_path / "placed", quiet=True)
    assert (
        plm("align", genome, "--markers", flanks, "--mode", "cpu", ranks=2).stdout
        == (tmp_path / "placed/map.tsv").read_text()
    )
    assert len(read_table(tmp_path / "placed/unplaced.tsv")) == len(UNPLACED)
    calls = save(tmp_path / "g.csv", "marker,chrom,pos,a,b\nlast,7,5,0,1\nambiguous,7,9,2,1\n")
    markers = read_store(
        plm_cluster.convert(calls, map=tmp_path / "placed/map.tsv", out=tmp_path / "g.h5", quiet=True)
    )[1]
    assert markers[["chrom", "pos"]].to_numpy().tolist() == [["chrUn", 2900], ["", -1]]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (">m\nACGTACGT\n", {}, r"no sequence of .* is written as ACGT\[A/G\]TTGC"),
        ("m,AC[A/G]T\nm,AC[A/C]T\n", {}, 'line 2: the marker "m" has another sequence above'),
        ("AC[A/G]T\nAC[A/C]T\n", {}, "no column of the markers' names"),
        ("m,AC[A/G]T\n", {"mum": True}, "cannot take --mum"),
    ],
)
def test_refusals(text, options, message, genome, tmp_path):
    with pytest.raises(InputError, match=message):
        plm_cluster.align(genome, save(tmp_path / "flanks.txt", text), markers=True, mode="cpu", quiet=True, **options)


def test_chromosomes_of_one_name_are_refused(tmp_path):
    genome = save(tmp_path / "genome.fa", ">chr 1\nACGT\n>chr 2\nTTGA\n")
    with pytest.raises(InputError, match='2 sequences named "chr"'):
        plm_cluster.align(genome, FLANKS, markers=True, mode="cpu", quiet=True)
