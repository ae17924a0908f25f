"""One data set, written in each format by plain code, must give the same store."""

import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plm_cluster
from plm_cluster.errors import InputError

N = 11
M = 30
IDS = ["007", *(f"L{sample}" for sample in range(1, N))]
NAMES = [f"m{marker}" for marker in range(M)]
CHROM = [str(1 + marker // 10) for marker in range(M)]
POS = [1000 * marker + 17 for marker in range(M)]
IUPAC = {"AC": "M", "AG": "R", "AT": "W", "CG": "S", "CT": "Y", "GT": "K"}
ALLELES = [list(IUPAC)[marker % 6] for marker in range(M)]  # the other allele, then the counted one
HAPMAP_HEADER = "rs# alleles chrom pos strand assembly# center protLSID assayLSID panelLSID QCcode"
CALLS = np.random.default_rng(1).choice([0, 1, 2, np.nan], (N, M), p=[0.4, 0.2, 0.3, 0.1])
CALLS[0], CALLS[1] = 0, 2  # both alleles are seen at every marker


def save(path, content):
    data = content.encode() if isinstance(content, str) else content
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def joined(rows, delimiter="\t"):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


def write_bed(folder, suffix=""):
    data = bytearray(b"\x6c\x1b\x01")
    for calls in CALLS.T:
        bits = [1 if np.isnan(call) else {2: 0, 1: 2, 0: 3}[call] for call in calls]
        data += bytes(
            sum(code << 2 * at for at, code in enumerate(bits[start : start + 4])) for start in range(0, N, 4)
        )
    bim = ([CHROM[j], NAMES[j], j / 4, POS[j], ALLELES[j][1], ALLELES[j][0]] for j in range(M))
    save(folder / f"g.bim{suffix}", joined(bim))
    save(folder / f"g.fam{suffix}", joined((["F", name, 0, 0, 0, -9] for name in IDS), " "))
    return save(folder / f"g.bed{suffix}", bytes(data))


def hapmap(letters):
    rows = [[*HAPMAP_HEADER.split(), *IDS]]
    for j, (other, counted) in enumerate(ALLELES):
        one = [other, IUPAC[other + counted], counted]
        two = [other * 2, counted + other, counted * 2]
        calls = ["N" * letters if np.isnan(c) else (one if letters == 1 else two)[int(c)] for c in CALLS[:, j]]
        rows.append([NAMES[j], f"{counted}/{other}", CHROM[j], POS[j], "+", *["NA"] * 6, *calls])
    return joined(rows)


def numeric(values, markers_in, missing="NA", delimiter="\t"):
    cells = [[missing if np.isnan(value) else f"{value:g}" for value in row] for row in values]
    rows = [["taxa", *NAMES], *([name, *row] for name, row in zip(IDS, cells, strict=True))]
    if markers_in == "rows":
        rows = [["marker", *IDS], *list(zip(*rows, strict=True))[1:]]
    return joined(rows, delimiter)


def assert_dosages(found, expected):
    assert (found.index.tolist(), found.columns.tolist()) == (IDS, NAMES)
    np.testing.assert_allclose(found, expected, atol=1e-12)


WITH_ALLELES = {
    "bed": write_bed,
    "bed gzipped": lambda folder: write_bed(folder, ".gz"),
    "bed by prefix": lambda folder: write_bed(folder).with_suffix(""),
    "one letter": lambda folder: save(folder / "g.hmp.txt", hapmap(1)),
    "two letters": lambda folder: save(folder / "g.hmp.txt", hapmap(2)),
    "hapmap gzipped": lambda folder: save(folder / "g.hmp.txt.gz", hapmap(2)),
    "hapmap from a spreadsheet": lambda folder: save(
        folder / "g.csv", "\ufeff" + hapmap(2).replace("\t", ";").replace("NN", "").replace("\n", "\r\n")
    ),
}


@pytest.mark.parametrize("form", WITH_ALLELES)
def test_calls_map_and_counted_allele(tmp_path, convert, batches, form):
    dosages, markers = convert(WITH_ALLELES[form](tmp_path))
    assert_dosages(dosages, CALLS)
    assert (markers["other_allele"] + markers["effect_allele"]).tolist() == ALLELES
    assert (markers["chrom"].tolist(), markers["pos"].tolist()) == (CHROM, POS)


CODINGS = {
    "0 1 2": CALLS,
    "-1 0 1": CALLS - 1,
    "0 0.5 1": CALLS / 2,
    "tetraploid": CALLS + np.roll(CALLS, 1, axis=0),
    "fractions": np.abs(CALLS - np.random.default_rng(2).uniform(0, 0.4, (N, M))).round(3),
}


@pytest.mark.parametrize("markers_in", ["rows", "columns"])
@pytest.mark.parametrize("coding", CODINGS)
def test_numbers_are_kept_as_written(convert, batches, coding, markers_in):
    assert_dosages(convert(numeric(CODINGS[coding], markers_in))[0], CODINGS[coding])


@pytest.mark.parametrize("missing", ["", ".", "NaN", "-9", "N"])
def test_marks_of_a_missing_call(tmp_path, convert, missing):
    assert_dosages(convert(save(tmp_path / "g.csv.gz", numeric(CALLS, "columns", missing, ",")))[0], CALLS)


@pytest.mark.parametrize(
    ("coding", "mark"),
    [("0 1 2", -1), ("0 1 2", 3), ("-1 0 1", 9), ("0 0.5 1", 5), ("fractions", -1), ("fractions", 9)],
)
def test_a_number_that_may_mark_a_missing_call_must_be_settled(convert, coding, mark):
    values = CODINGS[coding]
    table = numeric(values, "rows", str(mark))
    with pytest.raises(InputError, match=f"--missing-call={mark} if it is missing"):
        convert(table)
    assert_dosages(convert(table, missing_call=str(mark))[0], values)
    assert_dosages(convert(table, missing_call="NA")[0], np.nan_to_num(values, nan=mark))


def test_dosages_that_overshoot_keep_their_frequencies(convert):
    genotypes = "id,m\na,-0.02\nb,0.5\nc,2.02\nd,1.5\n"
    assert convert(genotypes)[0]["m"].tolist() == pytest.approx([-0.02, 0.5, 2.02, 1.5])
    frame = pd.DataFrame({"m": [0, 0.49, 2.01, 1.5]})
    steps = plm_cluster.forward(frame, pheno=np.array([1.0, 3, 4, 2]), steps=1, enter=1, quiet=True).steps
    assert steps["freq"][0] == pytest.approx(0.5, abs=0.005)


def test_data_frames_and_arrays(convert, batches):
    frame = pd.DataFrame(CALLS, IDS, NAMES)
    assert_dosages(convert(frame)[0], CALLS)
    assert_dosages(convert(frame.rename_axis("id").reset_index())[0], CALLS)
    assert_dosages(convert(frame.T, markers_in="rows")[0], CALLS)
    np.testing.assert_array_equal(convert(np.ma.masked_invalid(CALLS))[0], CALLS)


@pytest.mark.parametrize("name", ["id", "Line"])
def test_a_data_frames_first_marker_may_be_named_as_ids_are(convert, name):
    names = [name, *NAMES[1:]]
    for frame in pd.DataFrame(CALLS, IDS, names), pd.DataFrame(CALLS, columns=names):
        found = convert(frame)[0]
        assert (list(found.index), list(found)) == (list(map(str, frame.index)), names)
    numbered = pd.DataFrame(CALLS, pd.RangeIndex(101, 101 + len(IDS), name=name), NAMES)
    found = convert(numbered.reset_index())[0]
    assert (found.index[0], list(found)) == ("101", NAMES)


@pytest.mark.parametrize(
    "table",
    [
        '"A1" "A2"\n"a" 0 1\n"b" 2 NA\n',
        "taxa\tA1\tA2\n1\ta\t0\t1\n2\tb\t2\tNA\n",
        "<Numeric>\n<Marker>\tA1\tA2\na\t0\t1\nb\t2\tNA\n",
        "FID IID PAT MAT SEX PHENOTYPE A1 A2\nF a 0 0 1 -9 0 1\nF b 0 0 2 -9 2 NA\n",
        "id,family,A1,A2\na,7,0,1\nb,25,2,NA\n",
        "A1,A2,taxa\n0,1,a\n2,NA,b\n",
        "a,b,marker\n0,2,A1\n1,NA,A2\n",
        "marker,a,b,chrom,cM\nA1,0,2,1,5\nA2,1,NA,3,9\n",
        "pos,a,SNP,b,chr\n50,0,A1,2,1\n90,1,A2,NA,3\n",
        ",marker,a,b,chrom,pos\n0,A1,0,2,1,5\n1,A2,1,NA,3,9\n",
        ",a,b,marker\n0,0,2,A1\n1,1,NA,A2\n",
        '"","A1","A2","id"\n"1",0,1,"a"\n"2",2,NA,"b"\n',
        "SNP,A1,A2,a,b\nA1,C,T,0,2\nA2,G,A,1,NA\n",
        "CHROM\tPOS\tID\tREF\tALT\ta\tb\n1\t5\tA1\tC\tT\t0\t2\n1\t9\tA2\tG\tA\t1\tNA\n",
    ],
)
def test_columns_that_are_not_genotypes(convert, table):
    pd.testing.assert_frame_equal(convert(table)[0], pd.DataFrame([[0.0, 1], [2, np.nan]], ["a", "b"], ["A1", "A2"]))


def test_samples_named_for_their_wells(convert):
    assert convert("marker,A1,A2,A3\nm,0,1,2\n")[0]["m"].to_dict() == {"A1": 0, "A2": 1, "A3": 2}


def test_a_sample_named_like_a_column_of_the_map(convert):
    dosages, markers = convert("marker,chrom,pos,Neg,Pos\nm,1,50,0,2\n")
    assert (dosages["m"].to_dict(), markers["pos"].tolist()) == ({"Neg": 0, "Pos": 2}, [50])


def test_markers_with_no_column_of_names_are_named_for_their_places(convert):
    assert convert("chrom,pos,a,CM\n1,5,0,1\n")[0].to_dict() == {"1:5": {"a": 0, "CM": 1}}


def test_a_wide_table_with_quoted_names(convert):
    names = [f'"marker_{marker}"' for marker in range(12_000)]
    dosages, _ = convert(joined([['""', *names], ['"a"', *[0] * len(names)], ['"b"', *[2] * len(names)]], ","))
    assert dosages.sum(axis=1).to_dict() == {"a": 0, "b": 24_000}


def test_hapmap_indels_third_alleles_and_dashes(convert):
    calls = {"+/-": "++ -- +- -- NN", "A/C": "AA CC AC CC AT", "G/T": "GG -- TT GN GT"}
    rows = [f"m {alleles} 1 5 + {'NA ' * 6}{row}" for alleles, row in calls.items()]
    dosages, markers = convert("\n".join([f"{HAPMAP_HEADER} a b c d e", *rows]))
    np.testing.assert_array_equal(dosages.T, [[0, 2, 1, 2, np.nan], [0, 2, 1, 2, np.nan], [0, np.nan, 2, np.nan, 1]])
    assert markers["effect_allele"].tolist() == ["-", "C", "T"]


def test_a_bed_is_read_as_bed_reader_reads_it(tmp_path, convert, batches):
    bed_reader = pytest.importorskip("bed_reader")
    for n in (1, 4, 30, 33):
        bed_reader.to_bed(tmp_path / "g.bed", np.random.default_rng(n).choice([0, 1, 2, np.nan], (n, 21)))
        np.testing.assert_array_equal(convert(tmp_path / "g.bed")[0], bed_reader.open_bed(tmp_path / "g.bed").read())


def write_workbook(path, **sheets):
    book = pytest.importorskip("openpyxl").Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append([None if cell != cell else cell for cell in row])
    book.save(path)
    return path


@pytest.mark.parametrize("markers_in", ["rows", "columns"])
def test_a_numeric_table_in_a_workbook(tmp_path, convert, markers_in):
    values = CODINGS["fractions"]
    rows = [
        ["marker" if markers_in == "rows" else "taxa", *NAMES],
        *([name, *row] for name, row in zip(IDS, values, strict=True)),
    ]
    rows = list(zip(*rows, strict=True)) if markers_in == "rows" else rows
    book = write_workbook(tmp_path / "g.xlsx", notes=[["see the next"]], calls=[["Array of 2021"], [], *rows])
    assert_dosages(convert(book, sheet="calls")[0], values)


def test_a_sheet_with_a_far_stray_cell(tmp_path, convert):
    book = pytest.importorskip("openpyxl").Workbook()
    book.active["A1"] = "id"
    book.active["XFD1048576"] = "note"
    book.save(tmp_path / "g.xlsx")
    with pytest.raises(InputError, match="more than 100,000,000 cells"):
        convert(tmp_path / "g.xlsx")


def test_a_name_that_two_sets_share(tmp_path, convert):
    write_bed(tmp_path).with_suffix(".pgen").touch()
    with pytest.raises(InputError, match=r"both .*g\.bed and .*g\.pgen"):
        convert(tmp_path / "g")


def test_a_fam_with_a_header_and_spaces_in_names(tmp_path, convert):
    bed = write_bed(tmp_path)
    rows = (["family A", name, 0, 0, 0, -9] for name in IDS)
    save(tmp_path / "g.fam", "FID IID PAT MAT SEX PHENOTYPE\n" + joined(rows))
    assert_dosages(convert(bed)[0], CALLS)


def test_map_places_markers_by_name(tmp_path, convert, batches):
    rows = [["Position", "SNP", "Chr"], *([POS[j], NAMES[j], f"{CHROM[j]}.0"] for j in range(M - 1, 0, -1))]
    _, markers = convert(numeric(CALLS, "columns"), map=save(tmp_path / "map.csv", joined(rows, ",")))
    assert (markers["chrom"].tolist(), markers["pos"].tolist()) == (["", *CHROM[1:]], [-1, *POS[1:]])


def test_a_genetic_map_leaves_the_base_pairs(convert):
    _, markers = convert(hapmap(1), map=pd.DataFrame({"chrom": CHROM, "cm": np.arange(M) / 2}, NAMES))
    assert (markers["pos"].tolist(), markers["cm"].tolist()) == (POS, [marker / 2 for marker in range(M)])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("marker,chrom,pos\nx,1,5\n", 'No name in .* It has "x"; the genotypes have "m0"'),
        ("marker,pos\nm0,5\n", "needs a header with the columns marker, chrom and pos"),
        ("marker,chrom,pos\nm0,1,5\nm0,2,5\n", 'lines 2 and 3: the marker "m0" has two places'),
        ("marker,chrom,pos\nm0,1,5.250\n", "line 2: .* Remove any separators, or name the column cM or Mb"),
        ('marker,chrom,pos\nm0,1,"2,500,000"\n', "line 2: .* thousands separator"),
    ],
)
def test_refused_maps(tmp_path, convert, table, message):
    with pytest.raises(InputError, match=message):
        convert(hapmap(1), map=save(tmp_path / "map.csv", table))
    assert not list(tmp_path.glob("*g.h5*"))


REFUSED = {
    "is empty": "\n",
    "holds no samples": "id,m1,m2\n",
    "every call is missing": "id,m1\na,NA\nb,NA\n",
    'line 3: the genotype of b at m2 is "AG"': "id,m1,m2\na,0,1\nb,1,AG\n",
    "line 3: the row has 2 cells, but the header": "id,m1,m2\na,0,1\nb,1",
    "line 3: the row has no sample ID": "id,m1,m2\na,0,1\n,1,2\n",
    "line 2: the row has no name and no genotypes": "marker,pos,a\n,-,\nm,5,1\n",
    'line 4: "Total" seems to sum up': "id,m1,m2\na,2,1\nb,2,2\nTotal,4,3\n",
    "line 1: the header holds genotypes": numeric(CALLS, "columns").partition("\n")[2],
    "the first column holds genotypes": joined([NAMES, *CALLS]),
    'line 2: the call of 007 at m0 is "A7"': hapmap(2).replace("\tAA", "\tA7", 1),
    "HapMap has 11 columns before the samples": hapmap(1).replace("center\t", "").replace("+\tNA", "+"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refused_tables(tmp_path, convert, message):
    with pytest.raises(InputError, match=message):
        convert(REFUSED[message])
    assert [path.name for path in tmp_path.iterdir()] == ["g.txt"]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("g.txt", "id,m\na,0\n".encode("utf-16"), "Save it as UTF-8"),
        ("g.txt.gz", gzip.compress(hapmap(1).encode())[:-30], "cut short"),
        ("g.xlsx", b"PK", "damaged, cut short or no .xlsx file"),
        ("g.ped", b"F a 0 0 1 -9 A C", "plink --file NAME"),
    ],
    ids=["utf-16", "cut gzip", "workbook", "ped"],
)
def test_refused_files(tmp_path, convert, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match=message):
        convert(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("g.bed", lambda data: data[:-1], "has 92 bytes, but 30 markers in g.bim and 11 samples in g.fam need 93"),
        ("g.bed", lambda data: data[:2] + b"\0" + data[3:], "has samples in rows"),
        ("g.bed", lambda data: b"chr1\t5\t9\n", "is no PLINK .bed file"),
        ("g.bim", lambda data: data.replace(b"m1\t", b""), "g.bim, line 2: the row has 5 fields"),
        ("g.fam", lambda data: data.partition(b"\n")[2], "calls for more than the 10 samples in g.fam"),
    ],
)
def test_refused_plink_files(tmp_path, convert, name, change, message):
    bed = write_bed(tmp_path)
    save(tmp_path / name, change((tmp_path / name).read_bytes()))
    with pytest.raises(InputError, match=message):
        convert(bed)


PIECES = ["", "\t", "\n", " ", ",", ";", '"', '""', "NA", "-9", "1e999", "é", "\0", "\r", "<Phenotype>\n", "<Marker>"]
DAMAGE = st.lists(
    st.tuples(st.integers(0, 400), st.sampled_from([0, 1, 3, 20, 10_000]), st.sampled_from(PIECES)), max_size=4
)


def damaged(text, damage):
    for start, length, piece in damage:
        start %= len(text) + 1
        text = text[:start] + piece + text[start + length :]
    return text


@settings(max_examples=250)
@given(form=st.sampled_from(["hapmap", "rows", "columns", "bim", "fam", "map"]), damage=DAMAGE)
@pytest.mark.slow
def test_damaged_text_is_read_or_refused(tmp_path, convert, form, damage):
    source = write_bed(tmp_path)
    options = {}
    if form in ("bim", "fam"):
        save(tmp_path / f"g.{form}", damaged((tmp_path / f"g.{form}").read_text(), damage))
    elif form == "map":
        table = joined([["marker", "chrom", "pos"], *zip(NAMES, CHROM, POS, strict=True)])
        options["map"] = save(tmp_path / "map.txt", damaged(table, damage))
    else:
        source = damaged(hapmap(2) if form == "hapmap" else numeric(CALLS, form), damage)
    try:
        dosages, markers = convert(source, **options)
    except InputError as error:
        assert str(tmp_path) in str(error)
    else:
        assert dosages.shape[1] == len(markers) > 0
