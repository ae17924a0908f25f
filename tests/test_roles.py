"""Which column is the ID, a map, a trait or a genotype, and which names are one sample's."""

import io

import numpy as np
import pandas as pd
import pytest

import plm_cluster
from plm_cluster import InputError
from plm_cluster.formats.lists import listed_samples
from plm_cluster.genotypes import Samples

from .helpers import SAMPLES, read_table
from .test_genotype_formats import CALLS, CODINGS, IDS, NAMES, assert_dosages, hapmap, numeric, save, write_workbook
from .test_phenotypes import heights

NA = np.nan
RNG = np.random.default_rng(3)
NUMBERED = Samples([str(number) for number in range(1, 21)])
ENTRIES = RNG.permutation(20) + 1


def csv(frame):
    return frame.to_csv(index=False, na_rep="NA")


def by_samples(values=CALLS):
    return pd.DataFrame(values, columns=NAMES).assign(id=IDS)[["id", *NAMES]]


def by_markers(values=CALLS):
    return pd.DataFrame(values.T, columns=IDS).assign(marker=NAMES)[["marker", *IDS]]


@pytest.mark.parametrize("counter", ["X", "...1", "Plot", "Unnamed: 0", "ID"])
@pytest.mark.parametrize("name", ["Line", "Entry", "Sorte"])
def test_a_counter_before_numbered_ids_never_passes_for_them(read, counter, name):
    table = csv(pd.DataFrame({counter: range(1, 21), name: ENTRIES, "y": ENTRIES / 2}))
    with pytest.raises(InputError, match=f'both the column "{counter}".* and the column "{name}".*--id-column'):
        read(table, NUMBERED)
    assert read(table, NUMBERED, name).numbers("y").tolist() == [number / 2 for number in range(1, 21)]


def test_plots_in_no_order_and_replicates_are_seen_too(read):
    for plots, entries in ((ENTRIES, ENTRIES[::-1]), (range(1, 21), [3, 1, 4, 2] * 5)):
        with pytest.raises(InputError, match="--id-column"):
            read(csv(pd.DataFrame({"plot": plots, "entry": entries, "y": 0.5})), NUMBERED)


def test_whole_values_of_a_trait_are_no_rival(read):
    table = csv(pd.DataFrame({"pot": range(1, 21), "leaves": ENTRIES % 6 + 5, "y": 0.5}))
    assert read(table, NUMBERED).columns == ["leaves", "y"]


def test_a_counter_before_named_ids_is_passed_over(read):
    assert read("X,Line,height\n1,007,20\n2,B73,1.5\n").numbers("height")[:2].tolist() == [1.5, 20]


@pytest.mark.parametrize(("counter", "name"), [("...1", "Clone"), ("X", "Sorte"), ("", "Sorte"), ("No", "id")])
def test_a_counter_in_the_genotypes_is_passed_over(convert, counter, name):
    frame = by_samples().rename(columns={"id": name}).replace("007", "L0")
    frame.insert(0, counter, range(1, len(IDS) + 1))
    dosages = convert(csv(frame))[0]
    assert (dosages.index.tolist(), list(dosages)) == (["L0", *IDS[1:]], NAMES)


@pytest.mark.parametrize(("counter", "name"), [("id", "Clone"), ("Feld", "Sorte")])
def test_two_numbered_columns_in_the_genotypes_must_be_settled(tmp_path, convert, counter, name):
    frame = by_samples().drop(columns="id")
    frame.insert(0, name, ENTRIES[: len(IDS)])
    frame.insert(0, counter, range(1, len(IDS) + 1))
    with pytest.raises(InputError, match=f'both the column "{counter}".* and the column "{name}".*--id-column'):
        convert(csv(frame))
    pheno = pd.Series(np.nan_to_num(CALLS[:, 4]) + np.arange(11) / 99, ENTRIES[: len(IDS)])
    found = plm_cluster.scan(tmp_path / "g.txt", pheno=pheno, id_column=name, mode="cpu").scan
    assert found["marker"].tolist() == NAMES and found["F"].idxmax() == 4


@pytest.mark.parametrize(
    ("values", "mark"),
    [
        *((CODINGS["tetraploid"], mark) for mark in (9, 99, -1, 7, 5)),
        *((CODINGS["fractions"] * 2, mark) for mark in (9, 5, -1)),
        (CODINGS["tetraploid"] + CALLS, 9),
        (CODINGS["tetraploid"] - 2, 9),
        (CODINGS["tetraploid"] - 2, -5),
    ],
)
def test_a_number_cut_off_from_polyploid_dosages_must_be_settled(convert, values, mark):
    with pytest.raises(InputError, match=f"--missing-call={mark} if it is missing"):
        convert(numeric(values, "rows", str(mark)))
    assert_dosages(convert(numeric(values, "rows", str(mark)), missing_call=str(mark))[0], values.round(4))


@pytest.mark.parametrize("values", [CALLS * 2, CALLS * 3, CODINGS["tetraploid"] + CALLS, CODINGS["tetraploid"] - 2])
def test_polyploid_dosages_need_no_answer(convert, values):
    assert_dosages(convert(numeric(values, "columns"))[0], values)


@pytest.mark.parametrize(("name", "position"), [("Mb", 2_500_000), ("Pos (kb)", 2500), ("Position", -1)])
def test_positions_in_other_units(convert, name, position):
    frame = by_markers()
    frame.insert(1, name, np.arange(30) * 1.25)
    frame.insert(1, "LG", np.arange(30) // 15 + 1)
    dosages, markers = convert(csv(frame))
    assert_dosages(dosages, CALLS)
    assert markers.loc[2, ["chrom", "pos"]].tolist() == ["1", position]
    assert (markers["cm"][2] == 2.5) == (name == "Position")


@pytest.mark.parametrize("place", [1, 9, -1])
@pytest.mark.parametrize("values", [np.linspace(31, 62, 30), np.linspace(900, 4000, 30), ["north", "south"] * 15])
@pytest.mark.parametrize("make", [by_samples, by_markers])
def test_a_column_far_from_the_rest_is_set_aside(convert, capsys, make, values, place):
    frame = make()
    frame.insert(place % (frame.shape[1] + 1), "other", values[: len(frame)])
    assert_dosages(convert(csv(frame))[0], CALLS)
    assert 'not taken as genotypes: "other"' in capsys.readouterr().out


@pytest.mark.parametrize("values", [np.arange(11) % 5 + 1, np.linspace(0.1, 1.9, 11), np.linspace(-3.5, 2, 11)])
@pytest.mark.parametrize("kind", ["row", "column"])
def test_a_trait_near_the_rest_is_refused_by_name(convert, kind, values):
    frame = by_samples().assign(score=values)
    frame = frame.set_index("id").T.rename_axis("marker").reset_index() if kind == "row" else frame
    with pytest.raises(InputError, match=f'the {kind} "score" .* not a genotype.*--missing-call=NA'):
        convert(csv(frame))
    assert list(convert(csv(frame), missing_call="NA")[0])[-1] == "score"


def test_a_status_among_the_markers_cannot_explain_itself(tmp_path):
    path = save(tmp_path / "all.csv", csv(by_samples().assign(sick=np.arange(11) % 2)))
    with pytest.raises(InputError, match=r'"sick" is among the markers too.*--exclude'):
        plm_cluster.scan(path, pheno=path, trait="sick", mode="cpu")
    found = plm_cluster.scan(path, pheno=path, trait="sick", exclude=["sick"], mode="cpu").scan
    assert found["marker"].tolist() == NAMES


def test_markers_under_a_corner_cell_id(convert):
    frame = by_markers().rename(columns={"marker": "id"})
    assert list(convert(csv(frame.assign(id=[f"rs{number}" for number in range(30)])))[0].index) == IDS


def test_the_other_way_round_is_suggested_when_nothing_matches(tmp_path):
    path = save(tmp_path / "g.csv", csv(by_markers().rename(columns={"marker": "id"})))
    with pytest.raises(InputError, match="--markers-in"):
        plm_cluster.scan(path, pheno=pd.Series(np.arange(11.0), IDS), mode="cpu")


def test_tassels_names_give_a_place_where_there_is_no_other(convert):
    names = ["S1_2306949", "S02_17", "S3B_40", "SNP_12", "S4_9"]
    places = pd.DataFrame({"chrom": ["7"], "pos": [5]}, ["S4_9"])
    markers = convert(pd.DataFrame(CALLS[:, :5], IDS, names), map=places)[1]
    assert markers[["chrom", "pos"]].to_numpy().tolist() == [["1", 2306949], ["2", 17], ["3B", 40], ["", -1], ["7", 5]]


def test_many_comments_above_a_hapmap(convert):
    comments = "".join(f"##SAMPLE=<ID=L{number},Note=5' \"x>\n" for number in range(200))
    assert_dosages(convert(comments + hapmap(2) + "# the end, at last\n")[0], CALLS)


@pytest.mark.parametrize(
    "table",
    [
        "#made by hand\n" * 50 + "id,height\nB73,1.5\n#007,was wrong,twice\n007,20\n",
        '"# saved by Excel, with a comma",\nid,height\nB73,1.5\n007,20\n',
        "# id height\nB73 1.5\n007 20\n",
        "# about\n#FID IID height\n# more\nF B73 1.5\nF 007 20\n",
        "id,height,wet\n,cm,%\nB73,1.5,2\n007,20,3\n",
        "id\theight\twet\nunit\tcm\t%\nB73\t1.5\t2\n007\t20\t3\n",
        "id  wet\theight\nB73\t2 1.5\n007 3   20\n",
        "id\twet\t\theight\nB73\t2\t1.5\n007\t\t3\t\t20\n",
        "id\tnote\theight\nB73\tvery wet\t1.5\n007\t\t20\n",
    ],
)
def test_comments_units_and_mixed_delimiters(read, table):
    np.testing.assert_array_equal(read(table).numbers("height"), [1.5, 20, NA, NA])


@pytest.mark.parametrize(
    ("genotyped", "table"),
    [
        (Samples(["X4226", "X33.16", "B73.Htrhm"]), "id,y\n33-16,2\n4226,1\nB73 Htrhm,3\n"),
        (Samples(["4226", "33-16", "B73"]), "id,y\nX33.16,2\nX4226,1\nB73,3\n"),
        (Samples(["A_1", "B_1", "B_2"]), "FID,IID,y\nB,1,2\nA,1,1\nB,2,3\n"),
        (Samples(["1", "1", "2"], ["A", "B", "B"]), "id,y\nB_1,2\nA_1,1\nB_2,3\n"),
        (Samples(["F_a", "F_b", "G_c"]), "id,y\nb,2\na,1\nc,3\n"),
        (Samples(["a:C08:6:25", "b:C08:6:26", "c"]), "id,y\nb,2\na,1\nc,3\n"),
        (Samples(["0_a", "0_b", "0_c"]), "id,y\nb,2\na,1\nc,3\n"),
        (Samples(["a_a", "b_b", "c_c"]), "id,y\nb,2\na,1\nc,3\n"),
        (Samples(["1", "2", "3"]), "id,y\n2.0,2\n1.0,1\n3.0,3\n"),
        (Samples(["4226", "X4226", "c"]), "id,y\nX4226,2\n4226,1\nc,3\n"),
    ],
)
def test_rewritten_ids_are_joined(read, log, tmp_path, genotyped, table):
    assert read(table, genotyped).numbers("y").tolist() == [1, 2, 3]
    assert any("matched as" in line for line in log.lines) == (genotyped.ids[:2] != ["4226", "X4226"])
    listed = save(tmp_path / "keep.txt", "".join(line.rpartition(",")[0] + "\n" for line in table.splitlines()[:3]))
    assert listed_samples(listed, "--keep", genotyped, log).tolist() == [True, True, False]


def test_a_rewrite_that_fits_two_samples_joins_neither(read):
    table = read("id,y\nX33.16,2\nc,3\n", Samples(["33-16", "33/16", "c"]))
    assert table.has_row.tolist() == [False, False, True]
    assert table.not_genotyped == ["X33.16"]


def test_arrays_of_different_lengths_are_refused():
    genotypes = CALLS[:, :8]
    trait = np.arange(11.0)
    for given in (
        {"genotypes": genotypes, "pheno": trait[:9]},
        {"genotypes": genotypes[:9], "pheno": pd.Series(trait)},
        {"genotypes": CALLS.T, "pheno": trait},
        {"genotypes": genotypes, "pheno": trait, "kinship": np.eye(9)},
    ):
        with pytest.raises(InputError, match="cannot be matched by position"):
            plm_cluster.scan(**given, mode="cpu")
    labelled = pd.Series(trait).drop(4)
    assert plm_cluster.scan(genotypes, pheno=labelled, mode="cpu").run["traits"]["trait"]["n"] == 10


@pytest.mark.parametrize(
    "cells",
    [("1,248.4", "980", "1,300"), ("1.248,4", "980", "1.300"), ("1 248,4", "980", "1 300"), ("1'248.4", 980, 1300)],
)
def test_thousands_separators_are_read_where_a_cell_shows_them(read, cells):
    table = read(heights(*cells))
    assert table.is_trait("height")
    assert table.numbers("height")[:3].tolist() == [1248.4, 980, 1300]


def test_a_column_of_amounts_is_not_passed_over_in_silence():
    pheno = pd.DataFrame({"y": np.arange(11.0), "tall": [f"{n} cm" for n in range(11)], "site": ["1A"] * 11})
    (warning,) = [text for text in plm_cluster.scan(CALLS, pheno=pheno, trait="all").run["warnings"] if "taken" in text]
    assert 'tall of 0 is "0 cm", which is not a number' in warning


@pytest.mark.parametrize(("cell", "shown"), [("#REF!", "#REF!"), ("=C3*2", "#FORMULA WITH NO SAVED VALUE!")])
@pytest.mark.parametrize("column", ["height", "site"])
def test_a_workbooks_cell_with_no_value_is_named(tmp_path, read, column, cell, shown):
    rows = [[], [None, "id", "height", "site"], [None, "B73", 1.5, "a"], [None, "007", 20, "a"], [None, "Mo17", "#N/A"]]
    rows[3][rows[1].index(column)] = cell
    table = read(write_workbook(tmp_path / "p.xlsx", traits=rows))
    readers = {"height": table.numbers, "site": table.labels}
    (other,) = readers.keys() - {column}
    assert len(readers[other](other)) == len(SAMPLES)
    with pytest.raises(InputError, match=f'line 4: {column} of 007 is "{shown}", where a spreadsheet has no value'):
        readers[column](column)


def test_a_level_with_a_stray_stop_is_named(read):
    with pytest.raises(InputError, match=r'line 3: site of 007 is "north\.", and other rows have "north"'):
        read(heights("north", "north.", "north", header="id\tsite")).labels("site")
    assert len(set(read(heights("A", "A+", "1.1", "11", header="id\tsite")).labels("site"))) == 4


def test_every_table_of_samples_reads_back(tmp_path, read):
    ids = ["-a", "+b", "=c", "@d", "# e", "#7", 'f"g', "h\ti", "-1", "007", "NA"]
    genotypes = pd.DataFrame(CALLS, ids, [f"-{name}" for name in NAMES])
    pheno = pd.DataFrame({"-y": RNG.normal(size=11), "@site": ["=north", "-south"] * 5 + ["=north"]}, ids)
    places = pd.DataFrame({"chrom": ["1", "2"] * 15, "pos": range(1, 31)}, genotypes.columns)
    given = {"genotypes": genotypes, "pheno": pheno, "factors": "@site", "map": places}
    kinship = plm_cluster.kinship(genotypes, components=2, out=tmp_path / "kinship")
    plm_cluster.forward(**given, enter=1, steps=1, residuals=True, out=tmp_path / "forward")
    plm_cluster.fit(**given, out=tmp_path / "fit")
    plm_cluster.dist(genotypes, out=tmp_path / "dist")
    for name in ("kinship/components", "kinship/kinship", "forward/residuals", "fit/fitted", "dist/dist"):
        table = read(tmp_path / f"{name}.tsv", Samples(ids))
        assert table.has_row.all(), name
        last = read_table(tmp_path / f"{name}.tsv").iloc[:, -1]
        np.testing.assert_array_equal(table.numbers(table.columns[-1]), last.map(float))
    residuals = read(tmp_path / "forward/residuals.tsv", Samples(ids))
    assert residuals.columns[:2] == ["@site", "-y_chr_1"]
    assert residuals.labels("@site").tolist() == pheno["@site"].tolist()
    by_file, by_frame = (
        plm_cluster.scan(**given, kinship=source).scan for source in (tmp_path / "kinship/kinship.tsv", kinship.kinship)
    )
    pd.testing.assert_frame_equal(by_file, by_frame, rtol=1e-5)
    plm_cluster.scan(**given, out=tmp_path / "scan")
    again = plm_cluster.scan(**given | {"map": tmp_path / "scan/scan.tsv"}, keep=tmp_path / "kinship/components.tsv")
    assert again.scan["pos"].tolist() == list(range(1, 31)) and set(again.scan["n"]) == {11}


@pytest.mark.parametrize(
    ("genotyped", "first", "second"),
    [
        ("{0}_{0}", ("Plot", range(1, 21)), ("Line", ENTRIES)),
        ("X{0}", ("Plot", range(1, 21)), ("Line", ENTRIES)),
        ("{0}", ("Plot", range(1, 21)), ("Line", ENTRIES * 1.0)),
        ("{0}", ("ID", [*range(1, 6), *range(7, 22)]), ("Sorte", ENTRIES)),
        ("{0}", ("Entry", ENTRIES), ("Line", range(1, 21))),
    ],
)
def test_a_rival_is_seen_through_rewrites_gaps_and_sorting(read, genotyped, first, second):
    with pytest.raises(InputError, match=f'--id-column="{second[0]}", or --id-column="{first[0]}"'):
        read(csv(pd.DataFrame(dict([first, second, ("y", 0.5)]))), Samples(list(map(genotyped.format, range(1, 21)))))


@pytest.mark.parametrize("other", [{"Strain": [1, 2] * 10}, {"line": ENTRIES % 3}, {"plot": ENTRIES}])
def test_a_factor_or_a_plot_is_no_rival_to_named_ids(read, other):
    table = csv(pd.DataFrame({"Animal": range(1, 21), **other, "y": np.arange(20) / 2}))
    assert read(table, NUMBERED).numbers("y").tolist() == [number / 2 for number in range(20)]


@pytest.mark.parametrize(
    "before", [{"X": range(2, 24, 2)}, {"": range(1, 12), "X": range(11, 0, -1)}, {"Plot": range(101, 112), "Rep": 1}]
)
def test_numbered_lines_are_found_behind_other_numbers(convert, before):
    lines = list(map(str, ENTRIES[:11]))
    dosages = convert(csv(pd.DataFrame({**before, "Line": lines}).join(by_samples().drop(columns="id"))))[0]
    assert (dosages.index.tolist(), list(dosages)) == (lines, NAMES)


def test_samples_and_markers_may_have_the_names_of_other_columns(convert):
    names = {"L2": "Mb", "007": "REF", "L5": "LG", "m0": "MB", "m3": "PAT"}
    for frame in (by_samples().rename(columns=names), by_markers().rename(columns=names)):
        np.testing.assert_array_equal(convert(csv(frame))[0], CALLS)


def test_hapmaps_columns_before_numbers(convert):
    frame = pd.read_csv(io.StringIO(hapmap(1)), sep="\t", dtype=str).iloc[:, :11].join(by_markers().iloc[:, 1:])
    dosages, markers = convert(csv(frame))
    assert_dosages(dosages, CALLS)
    assert markers["pos"][1] == 1017


def test_rare_alleles_of_a_hexaploid_and_an_imputed_marker_are_no_strays(convert):
    rng = np.random.default_rng(0)
    imputed = CALLS.copy()
    imputed[:, 3] = np.abs(imputed[:, 3] - rng.uniform(0, 0.1, 11)).round(3)
    for values in (imputed, np.column_stack([rng.binomial(4, 0.2, (11, 29)), [6, 5, *[1] * 9]])):
        assert_dosages(convert(numeric(values, "columns"))[0], values)


@pytest.mark.parametrize("header", ["m{0},m{0}", "m{0},m{0}.1", "m{0}_a,m{0}_b"])
def test_a_column_for_each_allele_is_refused(convert, header):
    with pytest.raises(InputError, match="two columns for each name"):
        convert(f"id,{','.join(map(header.format, range(5)))}\na{',A,G' * 5}\nb{',A,A' * 5}\n")


def test_thousands_with_a_stop_are_not_taken_for_decimals(read):
    with pytest.raises(InputError, match="decimals or a thousands separator"):
        read("id;height\nB73;1.099\n007;983\n").numbers("height")


def test_units_are_not_taken_for_chromosomes(read):
    assert read("id,rust,height,area\n,1-9,1-9,1-9\nB73,1,5,2\n007,2,7,2\n").numbers("height")[:2].tolist() == [5, 7]
