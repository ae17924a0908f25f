"""Tables of traits and lists of names, as people save them."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plm_cluster
from plm_cluster.errors import InputError
from plm_cluster.formats.lists import listed_markers, listed_samples
from plm_cluster.genotypes import Samples

from .helpers import SAMPLES
from .test_genotype_formats import DAMAGE, damaged, save, write_workbook

HEIGHT = [1.5, 20, np.nan, np.nan]
CSV = "id,family,height\nMo17,b,NA\n007,a,20\nB73,a,1.5\n7,c,99\n"
TSV = CSV.replace(",", "\t")
FORMS = {
    "commas": CSV,
    "tabs": TSV,
    "aligned with spaces": CSV.replace(",", "   "),
    "header typed with spaces": TSV.replace("\t", " ", 2),
    "semicolons and decimal commas": CSV.replace(",", ";").replace(".", ","),
    "spaces and decimal commas": CSV.replace(",", " ").replace(".", ","),
    "BOM and CRLF": "\ufeff" + CSV.replace("\n", "\r\n"),
    "title": "Field trial 2021\n\n" + CSV,
    "padded title and rows": "Field trial,,,\n,,,\n" + CSV.replace("\n", ",\n") + ",,,\n",
    "comments": "# Exported: 2021-08-14\n# Source: field book\n" + TSV,
    "units and totals": CSV.replace("height\n", "height\n,,cm\n") + "Total,,120.5\n",
    "IDs last": "height,family,id\n1.5,a,B73\n20,a,007\n,b,Mo17\n",
    "semicolons in notes": "id,family,height,note\nB73,a,1.5,x;y\n007,a,20,x;y\nMo17,b,,x;y\n",
    "line break in a note": 'id,family,height,note\nB73,a,1.5,"x,\ny"\n007,a,20,\nMo17,b,,\n',
    "R's short header": '"family" "height"\n"B73" "a" 1.5\n"007" "a" 20\n"Mo17" "b" NA\n',
    "R's row numbers": '"","line","family","height"\n"1","B73","a",1.5\n"2","007","a",20\n"3","Mo17","b",NA\n',
    "PLINK": "#FID IID family height\nF B73 a 1.5\nF 007 a 20\nF Mo17 b -9\nF Oh43 -9 -9\n",
    "<Trait>": TSV.replace("id", "<Trait>").replace("NA", "-999"),
    "<Covariate>": "<Covariate>\n" + TSV.replace("id", "<Trait>"),
    "<Phenotype>": "<Phenotype>\t\t\ntaxa\tfactor\tdata\n" + TSV.replace("id", "Taxa").replace("NA", "NaN"),
}


def heights(*cells, header="id\theight"):
    return "\n".join([header, *(f"{name}\t{cell}" for name, cell in zip(SAMPLES.ids, cells, strict=False))])


@pytest.mark.parametrize("form", FORMS)
def test_usual_forms(read, form):
    table = read(FORMS[form])
    np.testing.assert_array_equal(table.numbers("height"), HEIGHT)
    assert table.labels("family").tolist() == ["a", "a", "b", ""]
    assert [name for name in table.columns if table.is_trait(name)] == ["height"]


def test_data_frames_and_arrays(read):
    frame = pd.DataFrame({"id": ["Mo17", "007", "B73"], "family": [2, 1, None], "height": [None, 20, 1.5]})
    for source in (frame, frame.set_index("id"), frame.set_index("id").rename_axis(None), frame.convert_dtypes()):
        np.testing.assert_array_equal(read(source).numbers("height"), HEIGHT)
        assert read(source).labels("family").tolist() == ["", "1", "2", ""]
    np.testing.assert_array_equal(read(frame.set_index("id")["height"]).numbers("height"), HEIGHT)
    np.testing.assert_array_equal(read(np.array(HEIGHT), Samples(list("0123"))).numbers("trait"), HEIGHT)


def test_workbooks(tmp_path, read, log):
    rows = [["id", "family", "height"], ["Mo17", 2, None], ["007", 1, 20], ["B73", 1, 1.5], [7, 3, 99]]
    other = [[], [None, "Trial\tof 2022"], [], [None, "id", "height"], [None, "B73", "tall"], [None, "007", 20]]
    book = write_workbook(tmp_path / "p.xlsx", first=rows, second=other)
    np.testing.assert_array_equal(read(book).numbers("height"), HEIGHT)
    assert read(book).labels("family").tolist() == ["1", "1", "2", ""]
    assert 'the sheet "first" is read, and not "second". --sheet chooses' in log.warnings[0]
    with pytest.raises(InputError, match='line 5: height of B73 is "tall"'):
        read(book, sheets=["map", "second"]).numbers("height")
    with pytest.raises(InputError, match=r'none of the sheets .* "first", "second"'):
        read(book, sheets=["third"])


@pytest.mark.parametrize(
    ("name", "content", "trait"),
    [
        ("g.fam", "F Mo17 0 0 0 -9\nF B73 0 0 1 1.5\nF 007 0 0 2 20\n", "PHENO1"),
        ("g.psam", "##x=1\n#IID\tSEX\theight\nB73\t1\t1.5\n007\t2\t20\nMo17\tNA\tNA\n", "height"),
        ("g.sample", "ID_1 ID_2 missing SEX height\n0 0 0 D P\nF B73 0 1 1.5\nF 007 0 2 20\n", "height"),
    ],
)
def test_traits_in_the_genotypes_own_files(tmp_path, read, name, content, trait):
    table = read(save(tmp_path / name, content))
    assert [column for column in table.columns if table.is_trait(column)] == [trait]
    np.testing.assert_array_equal(table.numbers(trait), HEIGHT)
    assert table.labels("SEX").tolist() == ["1", "2", "", ""]


def test_zero_is_a_missing_status_in_a_fam(tmp_path, read, log):
    fam = save(tmp_path / "g.fam", "F B73 0 0 1 1 0\nF 007 0 0 1 2 1\nF Mo17 0 0 1 0 1\n")
    np.testing.assert_array_equal(read(fam).numbers("PHENO1"), [1, 2, np.nan, np.nan])
    assert "0 in PHENO1 (1 row) is taken as missing" in log.lines[-1]
    assert read(fam, missing="-9").numbers("PHENO1")[2] == read(fam).numbers("PHENO2")[0] == 0
    assert "0 in PHENO1 (1 row) is taken as a value" in log.warnings[0]


def test_a_mark_of_the_users_leaves_the_formats_own(tmp_path, read):
    rows = "#IID status height site\nB73 1 1.5 a\n007 2 20 NONE\nMo17 0 -9 -9\nOh43 x x x\n"
    table = read(save(tmp_path / "g.psam", rows), missing="x")
    np.testing.assert_array_equal([table.numbers("status"), table.numbers("height")], [[1, 2, np.nan, np.nan], HEIGHT])
    assert table.labels("site").tolist() == ["a", "", "", ""]


def test_a_fam_has_the_limit_on_lines_too(tmp_path, read):
    with pytest.raises(InputError, match="more than 10,000,000 characters"):
        read(save(tmp_path / "g.fam", "F B73 0 0 1" + " 1" * 5_000_000))


@pytest.mark.parametrize("first", [[], [("ungenotyped", 3)]])
@pytest.mark.parametrize("family", ["F", "0", "{}"])
def test_plinks_table_needs_no_header(read, family, first):
    values = [*first, ("007", 20), ("B73", 1.5), ("Mo17", -9)]
    rows = "".join(f"{family.format(name)} {name} {value}\n" for name, value in values)
    np.testing.assert_array_equal(read(rows, Samples(SAMPLES.ids, ["F"] * 4)).numbers("PHENO1"), HEIGHT)


def test_repeated_rows_are_averaged_on_request(read):
    rows = "Taxa site family height\nB73 A a 1\n007 A a -999\nMo17 A b NaN\nB73 B a 2\n007 B NA 20\nMo17 B b NaN\n"
    table = read("<Phenotype>\ntaxa factor factor data\n" + rows, average=True)
    np.testing.assert_array_equal(table.numbers("height"), HEIGHT)
    assert table.labels("family").tolist() == ["a", "a", "b", ""]
    with pytest.raises(InputError, match='line 7: site of B73 is "B", but "A" in another of its rows'):
        table.labels("site")
    with pytest.raises(InputError, match="must agree"):
        table.numbers("height", is_status=True)


def test_row_numbers_never_pass_for_ids(read):
    numbered = Samples(["1", "2", "3"])
    with pytest.raises(InputError, match="numbered from 0"):
        read(np.array([5.0, 6, 7]), numbered)
    table = '"","plant","height"\n"1",3,70\n"2",1,50\n"3",2,60\n'
    with pytest.raises(InputError, match=r"numbered from 1.*--id-column"):
        read(table, numbered)
    assert read(table, numbered, "plant").numbers("height").tolist() == [50, 60, 70]
    assert read('"height"\n"1" 50\n"2" 60\n"3" 70\n', numbered).numbers("height").tolist() == [50, 60, 70]


def test_families_tell_reused_ids_apart(read):
    samples = Samples(["1", "2", "1"], ["A", "A", "B"])
    assert read("FID IID height\nB 1 30\nA 1 10\nA 2 20\n", samples).numbers("height").tolist() == [10, 20, 30]
    with pytest.raises(InputError, match=r'2 samples with the ID "1"\. Give the table FID and IID'):
        read("id height\n1 30\n2 20\n", samples)


def test_leading_zeros_count_and_near_misses_are_shown(read, log):
    np.testing.assert_array_equal(read("id,height\n7,20\nB73,1.5\n").numbers("height"), [1.5, *[np.nan] * 3])
    assert '"7" and "007"' in log.warnings[0]


def test_differences_that_do_not_show_are_ignored(read, log):
    table = read("id,site\nP\xa01,Zu\u0308rich\nP2,Zürich \nP3,zürich\nP4,-9\n", Samples(["P 1", "P2", "P3", "P4"]))
    assert table.labels("site").tolist() == ["Zürich", "Zürich", "zürich", "-9"]
    assert "-9 in site is taken as a level" in log.warnings[0]
    assert 'levels "Zürich" and "zürich"' in log.warnings[1]


@pytest.mark.parametrize("mark", ["-9", "-999"])
def test_a_number_that_may_mark_a_missing_value_must_be_settled(read, mark):
    table = heights(1.5, 20, mark)
    with pytest.raises(InputError, match=f"line 4: height of Mo17 .* --missing-value={mark} if"):
        read(table).numbers("height")
    np.testing.assert_array_equal(read(table, missing=mark).numbers("height"), HEIGHT)
    assert read(table, missing="NA").numbers("height")[2] == float(mark)


def test_minus_nine_among_like_values_is_kept_with_a_warning(read, log):
    assert read(heights(-12, 4, -9, 0)).numbers("height").tolist() == [-12, 4, -9, 0]
    assert "is taken as a value" in log.warnings[0]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (CSV + "B73,a,2\n", 'lines 4 and 6: the sample "B73" appears more than once.* --average-repeats'),
        ("id,height\nx,1\ny,2\n", 'It has "x", "y"; the genotypes have "B73", "007"'),
        ("plot,entry,height\n1,B73,1\n2,Mo17,2\n", 'The column "entry" has IDs that match'),
        (heights(1, "12,5 cm"), 'line 3: height of 007 is "12,5 cm", which is not a number'),
        (heights("1,204", 980), "line 2: .* decimals or a thousands separator"),
        ("id;height;width\nB73;1.204;2,5\n007;980;3\n", "line 2: .* decimals or a thousands separator"),
        ("id,height,height\nB73,1,2\n", 'more than one column named "height"'),
        ("plant,height,\nB73,1.5,7\n007,20,8\n", "line 2: the row has 3 cells.* Name every column"),
        ("B73 1.5\n007 20\nMo17 3\n", 'has no header: its first row is that of the sample "B73"'),
        ("F B73 1.5\nF 007 20\nF Mo17 3\n", "has no header"),
        ("<Phenotype>\ntaxa data data\nTaxa height\nB73 1\n", "a row of types and a row of names"),
        ('id,height\n"B73,1\n007,2\n', "line 2: a quote is not closed"),
        ("id,height\n", "no rows below its header"),
    ],
)
def test_refusals(read, table, message):
    with pytest.raises(InputError, match=message):
        read(table).numbers("height")


@pytest.mark.parametrize("option", ["trait", "covariates", "factors", "id_column"])
def test_an_unknown_column_is_answered_with_near_names(tmp_path, option):
    genotypes = pd.DataFrame({"m": [0, 1, 2, 0]}, SAMPLES.ids)
    pheno = save(tmp_path / "pheno.csv", CSV)
    with pytest.raises(InputError, match=r'no column "hieght" .* Did you mean "height"'):
        plm_cluster.forward(genotypes, pheno=pheno, quiet=True, **{option: "hieght"})


@pytest.mark.parametrize("holders", [("pheno",), ("covariate_file",), ("pheno", "covariate_file")])
def test_the_id_column_is_taken_in_each_table_that_has_it(tmp_path, holders):
    """The plots match the samples too, but in the other order."""
    ids = SAMPLES.ids
    columns = {"pheno": {"height": [1.0, 4, 2, 9]}, "covariate_file": {"rain": [0.5, 1, 3, 2.5]}}
    given = {"genotypes": pd.DataFrame({"m": [0, 1, 2, 0]}, ids), "trait": "height", "covariates": "rain"}
    for option, column in columns.items():
        first = {"plot": ids[::-1], "line": ids} if option in holders else {"id": ids}
        given[option] = save(tmp_path / f"{option}.csv", pd.DataFrame(first | column).to_csv(index=False))
    slope, intercept = np.polyfit(columns["covariate_file"]["rain"], columns["pheno"]["height"], 1)
    found = plm_cluster.fit(**given, id_column="line", quiet=True)
    assert found.model["beta"].tolist() == pytest.approx([intercept, slope])
    with pytest.raises(InputError, match=r'no column "lnie" in .*pheno.csv or .*covariate_file.csv'):
        plm_cluster.fit(**given, id_column="lnie", quiet=True)


@pytest.mark.parametrize(
    "content",
    [
        "B73\n007\n",
        "\ufeffid\r\nB73 \r\n\r\n007",
        "B73, 007\n",
        "id;note\nB73;a\n007;b\n",
        "FID IID\nF B73\nF 007\n",
        '"","x"\n"1","B73"\n"2","007"\n',
    ],
)
def test_lists_of_samples(tmp_path, log, content):
    path = save(tmp_path / "keep.txt", content)
    assert listed_samples(path, "--keep", SAMPLES, log).tolist() == [True, True, False, False]


def test_one_line_of_fid_and_iid_is_one_sample(tmp_path, log):
    samples = Samples(["1", "2", "2"], ["1", "1", "2"])
    assert listed_samples(save(tmp_path / "k", "1 2\n"), "--keep", samples, log).tolist() == [False, True, False]


@pytest.mark.parametrize("content", ["m1\nrs2;rs3\n", "m1 rs2;rs3", "SNP,chrom\nm1,1\nrs2;rs3,1\n"])
def test_lists_of_markers(tmp_path, content):
    assert listed_markers(save(tmp_path / "extract.txt", content)) == {"m1", "rs2;rs3"}


@settings(max_examples=1000)
@given(form=st.sampled_from(list(FORMS)), damage=DAMAGE)
@pytest.mark.slow
def test_damaged_text_is_read_or_refused(tmp_path, read, log, form, damage):
    path = save(tmp_path / "damaged.txt", damaged(FORMS[form], damage))
    with contextlib.suppress(InputError):
        assert len(listed_samples(path, "--keep", SAMPLES, log)) == len(SAMPLES)
    with contextlib.suppress(InputError):
        table = read(path)
        for column in table.columns:
            assert len(table.labels(column)) == len(SAMPLES)
            if table.is_trait(column):
                assert not np.isinf(table.numbers(column)).any()


def test_a_level_that_may_mean_missing_is_warned_of_and_lists_match_as_tables_do():
    x = pd.DataFrame(np.random.default_rng(0).integers(3, size=(30, 4)), [f"\u00e9{i}" for i in range(30)])
    pheno = pd.DataFrame({"y": np.arange(30.0), "allele": ["null", "wild"] * 15}, x.index)
    run = plm_cluster.scan(x, pheno=pheno, factors="allele", remove=["e\u03013"], quiet=True).run
    assert '"null" in allele is taken as a level' in run["warnings"][0] and run["traits"]["y"]["n"] == 29
