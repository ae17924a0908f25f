"""Calls in letters, in every kind of table, and R/qtl's files."""

import numpy as np
import pandas as pd
import pytest

import plm_cluster
from plm_cluster import InputError
from plm_cluster.store import Store

from .test_genotype_formats import (
    ALLELES,
    CALLS,
    CHROM,
    CODINGS,
    HAPMAP_HEADER,
    IDS,
    IUPAC,
    NAMES,
    POS,
    assert_dosages,
    joined,
    save,
)

NA = np.nan
# Each spells a call from the other allele, the counted one and its copies, and has a mark for a missing call.
SPELLINGS = {
    "A H B": (lambda a, b, n: "AHB"[n], "-"),
    "JoinMap": (lambda a, b, n: "ahb"[n], "u"),
    "AA AB BB": (lambda a, b, n: ["AA", "AB", "BB"][n], "NC"),
    "other parents": (lambda a, b, n: ["BB", "SB", "SS"][n], "NA"),
    "B H D": (lambda a, b, n: "BHD"[n], "U"),
    "parents that are IUPAC codes": (lambda a, b, n: "CHS"[n], "-"),
    "the parent N": (lambda a, b, n: ["BB", "BN", "NN"][n], "-"),
    "KASP": (lambda a, b, n: ["X:X", "X:Y", "Y:Y"][n], "Uncallable"),
    "hk": (lambda a, b, n: ["hh", "hk", "kk"][n], "--"),
    "11 12 22": (lambda a, b, n: ["11", "12", "22"][n], "0"),
    "AG": (lambda a, b, n: b * n + a * (2 - n), "--"),
    "AG with zeros": (lambda a, b, n: b * n + a * (2 - n), "00"),
    "A/G": (lambda a, b, n: "/".join(a * (2 - n) + b * n), "./."),
    "A:G": (lambda a, b, n: ":".join(a * (2 - n) + b * n), "?"),
    "IUPAC": (lambda a, b, n: [a, IUPAC[a + b], b][n], "N"),
    "bases and H": (lambda a, b, n: [a, "H", b][n], "NA"),
    "0/1": (lambda a, b, n: ["0/0", "0|1", "1/1"][n], "./."),
}


def spelt(spelling, values=CALLS):
    """Samples x markers."""
    spell, missing = spelling
    return [[missing if np.isnan(n) else spell(*ALLELES[j], int(n)) for j, n in enumerate(row)] for row in values]


def table(cells, layout, delimiter="\t"):
    if layout == "columns":
        return joined([["id", *NAMES], *([name, *row] for name, row in zip(IDS, cells, strict=True))], delimiter)
    rows = zip(NAMES, CHROM, POS, zip(*cells, strict=True), strict=True)
    if layout == "rows":
        return joined([["marker", "chrom", "pos", *IDS], *([*lead, *calls] for *lead, calls in rows)], delimiter)
    lines = ([name, "NA", chrom, pos, "+", *["NA"] * 6, *calls] for name, chrom, pos, calls in rows)
    return joined([[*HAPMAP_HEADER.split(), *IDS], *lines], delimiter)


@pytest.mark.parametrize(
    ("layout", "delimiter", "batches"),
    [
        ("columns", "\t", "one batch"),
        ("columns", " ", "several batches"),
        ("rows", "\t", "several batches"),
        ("rows", " ", "one batch"),
    ],
    indirect=["batches"],
)
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_calls(convert, batches, spelling, layout, delimiter):
    assert_dosages(convert(table(spelt(SPELLINGS[spelling]), layout, delimiter))[0], CALLS)


@pytest.mark.parametrize("spelling", ["A H B", "AA AB BB", "B H D", "AG", "A/G", "IUPAC", "bases and H"])
def test_hapmap_has_the_same_decoder(convert, spelling):
    assert_dosages(convert(table(spelt(SPELLINGS[spelling]), "hapmap"))[0], CALLS)


@pytest.mark.parametrize("layout", ["columns", "rows", "hapmap"])
@pytest.mark.parametrize("letters", ["bases", "parents"])
def test_polyploid_calls(convert, batches, layout, letters):
    def spell(a, b, n):
        return a * (4 - n) + b * n if letters == "bases" else "A" * (4 - n) + "B" * n

    values = CODINGS["tetraploid"].copy()
    values[0], values[1] = 0, 4
    dosages, markers = convert(table(spelt((spell, "NNNN"), values), layout))
    assert_dosages(dosages, values)
    assert markers["effect_allele"].tolist() == [pair[1] if letters == "bases" else "B" for pair in ALLELES]


@pytest.mark.parametrize(
    ("declared", "calls", "expected", "counted"),
    [
        ("A/-", "A A 0 0 - N", [2, 2, 1, 1, 0, NA], "A"),
        ("NA", "A A 0 0 - N", [2, 2, 1, 1, 0, NA], "A"),
        ("G/-", "G G 0 G G N", [2, 2, 1, 2, 2, NA], "G"),
        ("C/+", "C C 0 + + N", [2, 2, 1, 0, 0, NA], "C"),
        ("+/-", "+ + 0 - - N", [0, 0, 1, 2, 2, NA], "-"),
        ("+/-", "0 0 0 0 0 N", [1, 1, 1, 1, 1, NA], "-"),
        ("A/C", "A A 0 C C -", [0, 0, NA, 2, 2, NA], "C"),
        ("A/-", "AA AA A- -A -- NN", [2, 2, 1, 1, 0, NA], "A"),
        ("A/C", "AA AA A- AA -- NN", [2, 2, NA, 2, NA, NA], "A"),
        ("I/D", "II ID DD DI II --", [2, 1, 0, 1, 2, NA], "I"),
        ("NA", "A/A A/ATG ATG/ATG A/A ./. A/A", [0, 1, 2, 0, NA, 0], "ATG"),
    ],
)
def test_indels(convert, declared, calls, expected, counted):
    dosages, markers = convert(f"{HAPMAP_HEADER} a b c d e f\nm {declared} 1 5 + {'NA ' * 6}{calls}\n")
    np.testing.assert_array_equal(dosages["m"], expected)
    assert markers["effect_allele"][0] == counted


@pytest.mark.parametrize(
    ("cells", "expected"), [("A H A H", [0, 1, 0, 1]), ("A B B -", [0, 2, 2, NA]), ("A H B C D", [0, 1, 2, NA, NA])]
)
def test_backcrosses_inbreds_and_dominant_markers(convert, cells, expected):
    rows = [f"s{place},{cell},{cell}" for place, cell in enumerate(cells.split())]
    np.testing.assert_array_equal(convert("\n".join(["id,m1,m2", *rows]))[0]["m2"], expected)


@pytest.mark.parametrize(
    ("spelling", "slip"),
    [
        ("A H B", "G"),
        ("A H B", "X"),
        ("A H B", "AAA"),
        ("AG", "AAGG"),
        ("A H B", "2"),
        ("AG", "AJ"),
        ("AG", "low signal"),
    ],
)
def test_a_cell_that_is_no_call_is_named(convert, spelling, slip):
    cells = spelt(SPELLINGS[spelling])
    cells[4][7] = slip
    with pytest.raises(InputError, match=f'line 6: the genotype of L4 at m7 is "{slip}".*--missing-call'):
        convert(table(cells, "columns"))
    expected = CALLS.copy()
    expected[4, 7] = NA
    assert_dosages(convert(table(cells, "columns"), missing_call=slip)[0], expected)


@pytest.mark.parametrize("has_positions", [True, False])
@pytest.mark.parametrize("id_place", [0, 2, None])
def test_rqtls_csv_is_genotypes_map_and_traits(tmp_path, id_place, has_positions):
    trait = np.nan_to_num(CALLS[:, 12], nan=1) * 9 + np.arange(len(IDS)) % 3
    columns = [["bp", "", "", *trait], ["sex", "", "", *np.arange(len(IDS)) % 2]]
    if id_place is not None:
        columns.insert(id_place, ["ID", "", "", *IDS])
    chromosomes = [{"3": "X"}.get(name, name) for name in CHROM]
    for j, calls in enumerate(zip(*spelt(SPELLINGS["A H B"]), strict=True)):
        columns.append([NAMES[j], chromosomes[j], j * 2.5, *calls])
    rows = [row for place, row in enumerate(zip(*columns, strict=True)) if has_positions or place != 2]
    path = save(tmp_path / "cross.csv", joined(rows, ","))

    found = plm_cluster.scan(path, pheno=path, trait="bp", factors="sex", mode="cpu", out=tmp_path / "run").scan
    traits = pd.DataFrame({"bp": trait, "sex": np.arange(len(IDS)) % 2})
    expected = plm_cluster.scan(CALLS, pheno=traits, trait="bp", factors="sex", mode="cpu").scan
    np.testing.assert_allclose(found[["F", "beta"]], expected[["F", "beta"]])
    assert (found["marker"].tolist(), found["chrom"].tolist()) == (NAMES, chromosomes)
    with Store(tmp_path / "run/converted.h5") as store:
        assert store.samples.sexes[:3] == [2, 1, 2]
        np.testing.assert_array_equal(store.page(0).cm[:3], [0, 2.5, 5] if has_positions else [NA] * 3)


def test_rqtls_rotated_genotypes(convert):
    calls = zip(*spelt(SPELLINGS["A H B"]), strict=True)
    rows = [["id", "", "", *IDS], *([NAMES[j], CHROM[j], j / 2, *of_marker] for j, of_marker in enumerate(calls))]
    dosages, markers = convert(joined(rows, ","))
    assert_dosages(dosages, CALLS)
    assert (markers["chrom"].tolist(), markers["cm"][3]) == (CHROM, 1.5)


@pytest.mark.parametrize("codes", [("SS", "SB", "BB"), ("1", "2", "3")])
def test_rqtl2s_tables(tmp_path, convert, codes):
    comments = "# a cross, as R/qtl2 writes it\n# nrow 11\n# ncol 31\n"
    cells = spelt((lambda a, b, n: codes[n], "-"))
    geno = save(tmp_path / "iron_geno.csv", comments + table(cells, "columns", ","))
    places = comments + joined([["marker", "chr", "pos"], *zip(NAMES, CHROM, np.arange(30) / 8, strict=True)], ",")
    dosages, by_cm = convert(geno, map=save(tmp_path / "iron_gmap.csv", places))
    assert_dosages(dosages, 2 - CALLS if codes[0] == "SS" else 1 + CALLS)
    assert by_cm.loc[9, ["pos", "cm"]].tolist() == [-1, 1.125]
    assert convert(geno, map=save(tmp_path / "iron_pmap.csv", places))[1]["pos"][9] == 1_125_000
    found = plm_cluster.scan(geno, pheno=pd.Series(np.arange(11.0), IDS), mode="cpu").scan
    assert min(found["freq"][0], 1 - found["freq"][0]) == pytest.approx(0.5 - abs(np.nanmean(CALLS[:, 0]) / 2 - 0.5))
    with pytest.raises(InputError, match="its gmap or pmap as --map"):
        convert(save(tmp_path / "iron.yaml", "crosstype: f2\n"))


def test_a_third_allele_among_numbered_ones_is_missing(convert):
    cells = spelt(SPELLINGS["0/1"])
    cells[4][7] = "0/2"
    expected = CALLS.copy()
    expected[4, 7] = NA
    assert_dosages(convert(table(cells, "rows"))[0], expected)


def test_rqtls_ids_are_found_by_their_values(convert):
    dosages = convert("y,Zeile,m1,m2\n,,1,1\n,,0,2.5\n1.5,30,A,B\n2.5,7,H,A\n0.5,12,B,B\n")[0]
    assert dosages["m1"].to_dict() == {"30": 0, "7": 1, "12": 2}
