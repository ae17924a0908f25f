"""VCF, BCF, PLINK 2 and BGEN, and several files in one conversion."""

import contextlib
import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plm_cluster
from plm_cluster.errors import InputError
from plm_cluster.store import Store

from .helpers import plm, read_store, run_program
from .test_genotype_formats import (
    ALLELES,
    CALLS,
    CHROM,
    CODINGS,
    DAMAGE,
    IDS,
    NAMES,
    POS,
    WITH_ALLELES,
    M,
    N,
    assert_dosages,
    damaged,
    hapmap,
    joined,
    numeric,
    save,
    write_bed,
)

NA = np.nan
HEADER = """##fileformat=VCFv4.2
##FORMAT=<ID=GT,Number=1,Type=String,Description="">
##FORMAT=<ID=DS,Number=A,Type=Float,Description="">
##FORMAT=<ID=DP,Number=1,Type=Integer,Description="">
"""
COLUMNS = "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT".split()  # noqa: SIM905


def vcf(markers=range(M), samples=range(N), values=CALLS):
    """`CALLS` itself is written as GT, and any other array as DS."""
    rows = [[*COLUMNS, *(IDS[i] for i in samples)]]
    for j in markers:
        if values is CALLS:
            cells = ["GT", *("./." if np.isnan(c) else ["0/0", "1|0", "1/1"][int(c)] for c in CALLS[samples, j])]
        else:
            cells = ["DS", *("." if np.isnan(value) else value for value in values[samples, j])]
        rows.append([CHROM[j], POS[j], NAMES[j], *ALLELES[j], ".", ".", ".", *cells])
    return HEADER + "".join(f"##contig=<ID={chrom}>\n" for chrom in "123") + joined(rows)


def records(*lines):
    """Of the samples a, b and c. A line has ALT, FORMAT and the cells."""
    rows = ([1, 5, f"m{j}", "A", alt, ".", ".", ".", *rest] for j, (alt, *rest) in enumerate(map(str.split, lines)))
    return HEADER + "##contig=<ID=1>\n" + joined([[*COLUMNS, *"abc"], *rows])


PLINK2 = "plink2 --memory 640 --threads 1 --vcf in.vcf"
WRITTEN_BY = {
    "g.vcf.gz": "bcftools view in.vcf -Oz -o g.vcf.gz",
    "g.bcf": "bcftools view in.vcf -Ob -o g.bcf",
    "plain.bcf": "bcftools view in.vcf -Ou -o plain.bcf",
    "one.bed": "plink1.9 --memory 64 --vcf in.vcf --keep-allele-order --double-id --make-bed --out one",
    "two.bed": f"{PLINK2} --make-bed --out two",
    "g.pgen": f"{PLINK2} --make-pgen --out g",
    "z.pvar.zst": f"{PLINK2} --make-pgen vzs --out z",
    "with_bim.pgen": f"{PLINK2} --make-bpgen --out with_bim",
    "v11.bgen": f"{PLINK2} --export bgen-1.1 ref-first --out v11",
    "v12.bgen": f"{PLINK2} --export bgen-1.2 ref-first bits=8 --out v12",
    "v13.bgen": f"{PLINK2} --export bgen-1.3 ref-first --out v13",
    "two.vcf": f"{PLINK2} --export vcf --out two",
}


def written(folder, name, text, how=""):
    save(folder / "in.vcf", text)
    command = WRITTEN_BY[name].replace("--vcf in.vcf", f"--vcf in.vcf {how}")
    run_program(*command.split(), cwd=folder)
    return folder / name


FORMS = {name: lambda folder, name=name: written(folder, name, vcf()) for name in WRITTEN_BY} | {
    "vcf": lambda folder: save(folder / "g.vcf", vcf()),
    "vcf with gzip": lambda folder: save(folder / "G.VCF.gz", vcf()),
    "vcf from an editor": lambda folder: save(folder / "g.txt", "\ufeff" + vcf().replace("\n", "\t\r\n\r\n")),
    "vcf with a bare header": lambda folder: save(folder / "g.vcf", "#CHROM" + vcf().partition("#CHROM")[2][:-1]),
    "dosages that are whole": lambda folder: save(folder / "g.vcf", vcf(values=CALLS + 0)),
}


@pytest.mark.parametrize("form", FORMS)
def test_calls_map_and_counted_allele(tmp_path, convert, batches, form):
    dosages, markers = convert(FORMS[form](tmp_path))
    assert_dosages(dosages, CALLS)
    assert (markers["other_allele"] + markers["effect_allele"]).tolist() == ALLELES
    assert (markers["chrom"].tolist(), markers["pos"].tolist()) == (CHROM, POS)
    assert not list(tmp_path.glob("*.partial"))


@pytest.mark.parametrize("form", [*FORMS, *WITH_ALLELES, "numeric"])
def test_an_allele_that_raises_the_trait_has_a_positive_effect(tmp_path, form):
    pheno = pd.Series(3 * CALLS[:, 7] + np.random.default_rng(0).normal(size=N) / 9, IDS)
    forms = FORMS | WITH_ALLELES | {"numeric": lambda folder: save(folder / "g.txt", numeric(CALLS, "rows"))}
    effect = plm_cluster.forward(forms[form](tmp_path), pheno=pheno, steps=1, mode="cpu").model.iloc[-1]
    assert (effect["term"], effect["beta"]) == ("m7", pytest.approx(3, abs=0.2))
    assert form == "numeric" or effect["effect_allele"] == ALLELES[7][1]


@pytest.mark.parametrize("name", ["g.vcf", "g.bcf"])
@pytest.mark.parametrize(
    ("field", "line", "expected"),
    [
        (None, "C HDS 0.1,0.2 1,0.75 .", [[0.3, 1.75, NA]]),
        (None, "C HDS 0.1,0.2 0.75 .,0.5", [[0.3, 1.5, NA]]),
        (None, "C GP 0.9,0.1,0 0,0.25,0.75 0,0,0", [[0.1, 1.75, NA]]),
        (None, "C GP 0.9,0.1,0 0.25,0.75 .", [[0.1, 1.5, NA]]),
        (None, "C GP 0,0,0,1,0 0.5,0.5,0,0,0 .", [[3, 0.5, NA]]),
        (None, "C GP 0,60,90 90,3.0103,3.0103 .", [[0, 1.5, NA]]),
        (None, "C,G GP 0,0,0,1,0,0 0,0,0.5,0,0.5,0 0,0,0,0,0,1", [[0, 1.5, 0], [1, 0.5, 2]]),
        (None, "C GT:GP 0/1:0,0.6,0.4 0/0:1,0,0 ./.:0,0,1", [[1, 0, NA]]),
        ("GP", "C GT:DS:GP 0/1:1:0,0.6,0.4 0/0:0:. ./.:0:0,0,1", [[1.4, 0, 2]]),
        ("HDS", "C GT:DS:HDS 0|1:1:0.1,0.8 0|0:0:0,0.1 1:1:0.9", [[0.9, 0.1, 1.8]]),
        ("DS", "C GT:HDS 0|1:0.1,0.8 0|0:0,0.1 1|1:1,1", [[0.9, 0.1, 2]]),
    ],
)
def test_haplotype_dosages_and_probabilities(tmp_path, convert, name, field, line, expected):
    declared = "".join(f'##FORMAT=<ID={field},Number=.,Type=Float,Description="">\n' for field in ("HDS", "GP"))
    text = records(line).replace("#CHROM", declared + "#CHROM")
    path = save(tmp_path / name, text) if name == "g.vcf" else written(tmp_path, name, text)
    np.testing.assert_allclose(convert(path, vcf_field=field)[0].T, expected, atol=1e-4)


def test_a_phase_mark_may_lead_a_call(convert):
    text = records("C GT 0/1 0/0 1/1", "C GT |0|1 /1/1 |0", "C GT:DP /0/0:3 |1|0:4 ./.:0")
    np.testing.assert_array_equal(convert(text)[0].T, [[1, 0, 2], [1, 2, 0], [0, 1, NA]])


@pytest.mark.parametrize("delimiter", ["\t", " "])
def test_comments_and_extra_fields_beside_a_pgen(tmp_path, convert, delimiter):
    pgen = written(tmp_path, "g.pgen", vcf())
    sexes = [str(place % 3) for place in range(N)]
    rows = [["#note"], ["#IID", "SEX"], *([name, sex, "x"] for name, sex in zip(IDS, sexes, strict=True))]
    save(tmp_path / "g.psam", joined(rows, delimiter))
    sites = [[CHROM[j], POS[j], NAMES[j], *ALLELES[j], *["x"] * (j % 3)] for j in range(M)]
    save(tmp_path / "g.pvar", joined([["#made by hand"], [*COLUMNS[:6]], *sites], delimiter))
    assert_dosages(convert(pgen)[0], CALLS)
    with Store(tmp_path / "g.h5") as store:
        assert store.samples.sexes == list(map(int, sexes))


def test_extra_fields_in_a_bim_and_the_sexes_of_joined_files(tmp_path, convert):
    bed = write_bed(tmp_path)
    bim = tmp_path / "g.bim"
    save(tmp_path / "g.fam", joined(["F", name, 0, 0, 2 - (name == "L3"), -9] for name in IDS))
    lines = bim.read_text().replace("\t", " ")
    save(bim, "#note\n" + lines.replace("\n", " 0.98\n"))
    assert_dosages(convert([save(tmp_path / "g.vcf", vcf(samples=range(N)[::-1])), bed])[0].iloc[::-1, M:], CALLS)
    with Store(tmp_path / "g.h5") as store:
        assert store.samples.ids[store.samples.sexes.index(1)] == "L3"
    save(bim, lines.replace("m4 ", "m 4 "))
    with pytest.raises(InputError, match="line 5: the row has 7 fields"):
        convert(bed)


def test_a_bgen_with_alt_first_counts_ref(tmp_path, convert):
    save(tmp_path / "in.vcf", vcf())
    run_program(*f"{PLINK2} --export bgen-1.2 --out g".split(), cwd=tmp_path)
    dosages, markers = convert(tmp_path / "g.bgen")
    assert_dosages(dosages, 2 - CALLS)
    assert (markers["effect_allele"] + markers["other_allele"]).tolist() == ALLELES


@pytest.mark.parametrize("name", ["in.vcf", "g.bcf", "g.pgen", "v13.bgen"])
def test_dosages(tmp_path, convert, batches, name):
    values = CODINGS["fractions"].copy()
    values[:, :5] = CALLS[:, :5]  # so that the first piece is of calls
    text = vcf(values=values)
    path = save(tmp_path / name, text) if name == "in.vcf" else written(tmp_path, name, text, "dosage=DS")
    np.testing.assert_allclose(convert(path)[0], values, atol=1e-12 if name.endswith("cf") else 1.01e-4)


MEANINGS = {
    "haploid": (["C GT 0 1 .", "C GT 1 ./. 0"], [[0, 1, NA], [1, NA, 0]]),
    "X": (["C GT 0/1 0/0 1/1", "C GT 0/1 1 0", "C GT 1 . 0"], [[1, 0, 2], [1, 2, 0], [2, NA, 0]]),
    "tetraploid": (["C GT 0/0/0/1 1|1|1|1 ./././.", "C GT 0/1 0/1/1/1 1"], [[1, 4, NA], [2, 3, 4]]),
    "triploid": (["C GT 0/0/1 0/1/1 1/1/1"], [[1, 2, 3]]),
    "pooled": ([f"C GT {'0/' * 39}1 {'1/' * 39}1 ."], [[1, 40, NA]]),
    "half-missing": (["C GT ./1 0/. 0/1"], [[NA, NA, 1]]),
    "three alleles": (["C,G GT 0/2 1/2 2/2", "T GT 0/1 0/0 0/0"], [[0, 1, 0], [1, 1, 2], [1, 0, 0]]),
    "no ALT or no GT": ([". GT 0/0 0/0 ./.", "C DP 1 2 3"], [[0, 0, NA], [NA] * 3]),
    "GT before DS": (["C GT:DS 0/1:0.9 ./.:0.5 1/1", "C DS 0.25 . 2"], [[1, NA, 2], [0.25, NA, 2]]),
    "DS alone": (["C,G DS 0.5,1 . 0,2", "C DS 3.5 4 0.001"], [[0.5, NA, 0], [1, NA, 2], [3.5, 4, 0.001]]),
    "DS asked for": (["C GT:DS 0/1:0.9 .:0.5 1/1", "C GT 0/1 0/0 ./."], [[0.9, 0.5, 2], [1, 0, NA]]),
    "DS asked for beside dots": (
        ["C GT:DS 0/0/0/1:1.1 ./.:1.5 ./.:3.5", "C GT:DS ./.:1 .:2 ./.:0.5"],
        [[1.1, 1.5, 3.5], [1, 2, 0.5]],
    ),
    "DS asked for on X": (["C GT:DS 0/1:0.9 1:0.8 .:0.4", "C GT:DS 0:0.1 1:1 0:0"], [[0.9, 1.6, 0.8], [0.2, 2, 0]]),
}


@pytest.mark.parametrize("name", ["g.vcf", "g.bcf"])
@pytest.mark.parametrize("meaning", MEANINGS)
def test_ploidy_alleles_and_fields(tmp_path, convert, batches, meaning, name):
    lines, expected = MEANINGS[meaning]
    path = save(tmp_path / name, records(*lines)) if name == "g.vcf" else written(tmp_path, name, records(*lines))
    np.testing.assert_allclose(convert(path, vcf_field="DS" if "asked" in meaning else None)[0].T, expected, atol=1e-12)


CALL = st.lists(st.sampled_from("0001112."), min_size=1, max_size=4)


@settings(max_examples=30)
@given(st.lists(st.lists(CALL, min_size=3, max_size=3), min_size=1, max_size=5), st.sampled_from("/|"))
def test_any_calls_are_counted_as_by_hand(convert, batches, rows, sign):
    rows = [*rows, [["0"]] * 3]
    high = max(len(call) for row in rows for call in row if "." not in call)
    expected = [
        [NA if "." in call else high * call.count(alt) / len(call) for call in row] for row in rows for alt in "12"
    ]
    text = records(*("C,G GT " + " ".join(map(sign.join, row)) for row in rows))
    np.testing.assert_allclose(convert(text)[0].T, expected, atol=5.1e-5)


@settings(max_examples=150)
@given(
    st.lists(
        st.text("0012./|\t", min_size=3, max_size=3) | st.from_regex(r"[012.][/|][012.]", fullmatch=True),
        min_size=3,
        max_size=3,
    )
)
@pytest.mark.slow
def test_bare_diploid_calls_are_read_as_cyvcf2_reads_them(convert, monkeypatch, calls):
    text = records("C,G GT 0/0 1/2 ./.", "C,G GT x").replace("\tx", "\t" + "\t".join(calls))

    def outcome():
        """None if it is refused."""
        with contextlib.suppress(InputError):
            return convert(text)[0].to_csv()

    ours = outcome()
    with monkeypatch.context() as patch:
        patch.setattr("plm_cluster.formats.vcf._plain_calls", lambda *_: None)
        assert ours == outcome()


def test_the_log_says_what_was_decided(convert, capsys):
    text = records("C,G GT:DS 0/2:0,1 ./1 1", "T GT 0/. 0/0 ./.").replace("m0", ".")
    _, markers = convert(text.replace("\n1\t5\tm1", "\nscaffold 7,<b>\t5000000000\tm1"))
    assert markers["name"].tolist() == ["1:5:A:C", "1:5:A:G", "m1"]
    assert markers.loc[2, ["chrom", "pos"]].tolist() == ["scaffold 7,<b>", 5_000_000_000]
    shown = capsys.readouterr().out
    for phrase in ("for each: 1.", "POS:REF:ALT: 1.", "as missing: 2.", "--vcf-field DS reads: 1.", "from 1 to 2"):
        assert phrase in shown


def test_three_alleles_in_a_pgen(tmp_path, convert):
    lines, expected = MEANINGS["three alleles"]
    dosages, markers = convert(written(tmp_path, "g.pgen", records(*lines)))
    assert (dosages.T.to_numpy().tolist(), markers["effect_allele"].tolist()) == (expected, ["C", "G", "T"])


def test_ploidy_phase_and_three_alleles_in_a_bgen(tmp_path, convert, batches):
    with pytest.importorskip("bgen").BgenWriter(tmp_path / "g.bgen", 3, list("abc")) as writer:
        add = lambda alleles, rows, **more: writer.add_variant("v", ".", "X", 5, alleles, np.array(rows, float), **more)  # noqa: E731
        add(["A", "C", "G"], np.eye(6)[[2, 3, 4]])  # CC, AG and CG
        add(["A", "C"], [[0, 1, NA], [0, 1, 0], [NA] * 3], ploidy=np.array([1, 2, 2], np.uint8))
        add(["A", "C"], [[1, 0, 0, 1], [0, 1, 0.2, 0.8], [1, 0, 1, 0]], phased=True)
        add(["A", "C"], [[0, 1], [1, 0], [0.4, 0.6]], ploidy=1)
    dosages, markers = convert(tmp_path / "g.bgen")
    np.testing.assert_allclose(dosages.T, [[2, 0, 1], [0, 1, 1], [2, 1, NA], [1, 1.8, 0], [2, 0, 1.2]], atol=1e-12)
    assert set(markers["name"]) == {"v"}


def test_the_samples_of_a_bgen(tmp_path, convert):
    path = written(tmp_path, "v12.bgen", vcf())
    sample_file = tmp_path / "v12.sample"
    lines = sample_file.read_text().splitlines(keepends=True)
    for body, message in ((lines[2:][::-1], "in another order"), (lines[3:], "11 samples, but v12.sample has 10")):
        sample_file.write_text("".join(lines[:2] + body))
        with pytest.raises(InputError, match=message):
            convert(path)
    path = written(tmp_path, "v11.bgen", vcf())
    path.with_suffix(".sample").unlink()
    with pytest.raises(InputError, match=r"no sample IDs.* v11\.sample"):
        convert(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (records("C GT 0/0 0/x 1/1"), 'line 7: "GT" of b is "0/x"'),
        (records("C GT 0/0 0/0 0/0", "C DS 1 1,5 0"), "line 8: DS has 2 values for 1 ALT allele"),
        (records("C DS 1 high 0"), 'line 7: "DS" of b is "high"'),
        (records("C DS 1 9 0.2"), "line 7: DS of b is 9.* Write a dot"),
        (records("C DS 1 -1 0"), "line 7: DS of b is -1"),
        (records("C GT 0/0 0/1 0/2"), "line 7: the call of c has allele 2, but the record has 1 ALT allele"),
        (records("C GT 0/0 0/1"), "line 7: the record has 11 columns, but the header has 12"),
        (records("C GT 0/0 0/1 0/0 1/1"), "line 7: the record has 13 columns"),
        (records("C GT 0/0 0/1 0/0").replace("\t5\t", "\tx\t"), 'line 7: the position "x"'),
        (records("C PL 0,9,90 9,0,9 90,9,0"), "none of the fields GT, DS, HDS and GP"),
        (records("C GP 1,0,0 0.9,0.8,0 0,0,1"), "line 7: GP needs a probability for each genotype"),
        (records("C GP 1,0,0 x,0,0 0,0,1"), 'line 7: "GP" of b is "x,0,0"'),
        (records("C HDS 1,0 1.5,0 0,0"), "line 7: HDS needs a number from 0 to 1"),
        (records("C,G HDS 1,0 1,0 0,0"), "line 7: HDS is defined for one ALT allele"),
        (records("C GT:DS ./.:1 ./.:0 ./.:2"), "every call is missing.* --vcf-field DS"),
        (records(f"C GT 0 1 {'0/' * 100}1"), "101 alleles, and the limit is 100"),
        (records().replace("\t", " "), "line 6: .* divided by tabs"),
        (records().replace("\tFORMAT\ta\tb\tc", ""), "holds no samples"),
        (records(), "holds no markers"),
    ],
)
def test_refused_vcfs(tmp_path, convert, capfd, text, message):
    with pytest.raises(InputError, match=message):
        convert(text)
    assert ([path.name for path in tmp_path.iterdir()], capfd.readouterr().err) == (["g.txt"], "")


@pytest.mark.parametrize("name", ["g.vcf.gz", "g.bcf", "plain.bcf", "g.pgen", "v12.bgen"])
def test_a_file_that_is_cut_short_is_refused(tmp_path, convert, name):
    whole = (path := written(tmp_path, name, vcf())).read_bytes()
    for size in (0, 10, len(whole) // 2, len(whole) - 28, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(InputError, match=name):
            convert(path)


@pytest.mark.parametrize("side", ["g.pvar", "g.psam"])
def test_a_pgen_with_a_line_lost_beside_it_is_refused(tmp_path, convert, side):
    path = written(tmp_path, "g.pgen", vcf())
    save(tmp_path / side, "".join((tmp_path / side).read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(InputError, match=r"fits g\.pvar and g\.psam"):
        convert(path)


@pytest.mark.parametrize("name", ["g.vcf", "g.pvar", "g.psam", "v12.sample"])
@pytest.mark.slow
def test_damaged_text_is_read_or_refused(tmp_path, convert, name):
    if name == "g.vcf":
        path = save(
            tmp_path / name, records(*MEANINGS["DS asked for on X"][0], *MEANINGS["DS alone"][0])[len(HEADER) :]
        )
    else:
        path = written(tmp_path, "v12.bgen" if name == "v12.sample" else "g.pgen", vcf(range(5)))
    whole = (tmp_path / name).read_text()

    @settings(max_examples=200 if name == "g.vcf" else 50)
    @given(damage=DAMAGE, field=st.sampled_from(["GT", "DS"]))
    def check(damage, field):
        save(tmp_path / name, damaged(whole, damage))
        with contextlib.suppress(InputError):
            dosages, markers = convert(path, vcf_field=field)
            assert dosages.shape[1] == len(markers) > 0

    check()


def test_a_file_for_each_chromosome(tmp_path, convert, batches):
    """In different formats, and with the samples in different orders."""
    lines = hapmap(2).splitlines(keepends=True)
    paths = [
        save(tmp_path / "1.hmp.txt", "".join(lines[:10])),
        save(tmp_path / "2.vcf.gz", vcf([9], range(N)[::-1])),
        save(tmp_path / "3.vcf", vcf(range(10, M))),
        write_bed(tmp_path),
    ]
    dosages, markers = convert(paths)
    assert_dosages(dosages.iloc[:, :M], CALLS)
    assert_dosages(dosages.iloc[:, M:], CALLS)
    assert markers["pos"].tolist() == POS * 2


def test_files_are_joined_in_a_coding_that_holds_them_all(tmp_path, convert, batches):
    texts = records("C GT 0 1 ."), "marker c b a\nn 0.25 1 2\n", records("C GT 0/1 1/1 0/0"), "id o\na 1\nb 0\nc 1\n"
    paths = [save(tmp_path / f"{number}.txt", text) for number, text in enumerate(texts)]
    np.testing.assert_allclose(convert(paths)[0].T, [[0, 2, NA], [2, 1, 0.25], [1, 2, 0], [1, 0, 1]], atol=1e-12)


def test_files_that_cannot_be_joined(tmp_path, convert):
    bed = write_bed(tmp_path)
    with pytest.raises(InputError, match=r'1 sample only in .*g\.bed: "007"'):
        convert([bed, save(tmp_path / "g.vcf", vcf(samples=range(1, N)))])
    with pytest.raises(InputError, match=r"g\.bed is given 2 times"):
        convert([bed, bed.with_suffix(".bim")])


@pytest.mark.parametrize("calls", ["-1 0 1", "0 0.5 1"])
def test_files_that_are_coded_differently(tmp_path, convert, calls):
    paths = [save(tmp_path / f"{at}.txt", f"marker a b c\nm{at} {row}\n") for at, row in enumerate([calls, "0 1 2"])]
    with pytest.raises(InputError, match=r"to 1, and .* from 0 to 2\. Code them alike"):
        convert(paths)


def test_suffixes_in_capitals(tmp_path, convert):
    written(tmp_path, "v12.bgen", vcf())
    for name in ("v12.bgen", "v12.sample"):
        (tmp_path / name).rename(tmp_path / name.upper())
    assert_dosages(convert(tmp_path / "V12.BGEN")[0], CALLS)


@pytest.mark.slow
def test_ranks_share_the_files_of_a_command_or_a_config(tmp_path):
    names = [save(tmp_path / f"{first}.vcf", vcf(range(first, first + 10))).name for first in (0, 10, 20)]
    (tmp_path / "c.toml").write_text(f'command = "convert"\ngenotypes = {names}\nout = "config.h5"\n')
    for done in plm("convert", *names, "-o", "g.h5", ranks=2, cwd=tmp_path), plm("run", tmp_path / "c.toml"):
        assert done.returncode == 0, done.stderr
    for name in ("g.h5", "config.h5"):
        assert_dosages(read_store(tmp_path / name)[0], CALLS)


def test_a_bgzipped_file_of_another_suffix(tmp_path, convert):
    (tmp_path / "g.vcf.bgz").write_bytes(gzip.compress(vcf().encode()))
    assert_dosages(convert(tmp_path / "g.vcf.bgz")[0], CALLS)
