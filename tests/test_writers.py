"""`convert` to other programs' formats: we, PLINK 2 and bcftools must all read the same genotypes from them."""

import gzip
import io
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import plm_cluster
from plm_cluster import InputError
from plm_cluster.store import Store
from plm_cluster.writers import base

from .helpers import ROOT, plm, read_store, run_program
from .test_genotype_formats import CALLS, CODINGS, IDS, NAMES, WITH_ALLELES, numeric, save, write_bed

ENDINGS = [".bed", ".vcf.gz", ".vcf", ".hmp.txt", ".hmp.txt.gz", ".tsv", ".tsv.gz"]
MAP = ["name", "chrom", "pos", "effect_allele", "other_allele"]


@pytest.fixture
def export(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "BATCH_GENOTYPES", 50)

    def run(source, ending, **options):
        source = save(tmp_path / "in.txt", source) if isinstance(source, str) else source
        return plm_cluster.convert(source, out=tmp_path / "out" / f"x{ending}", **options)

    return run


@pytest.fixture
def awkward(tmp_path):
    """A .bed whose effect alleles come first in the alphabet or last, with markers that have one allele or none."""
    calls = CALLS.copy()
    calls[:, 3:7] = 0, 2, 1, np.nan
    rows = [["marker", "chrom", "pos", "effect_allele", "other_allele", *IDS]]
    for place, name in enumerate(NAMES):
        alleles = ["AG", "TC", "CA", "GT"][place % 4]
        rows.append([name, 1 + place // 10, 10 + place, *alleles, *(f"{call:g}" for call in calls[:, place])])
    table = save(tmp_path / "awkward.txt", "".join("\t".join(map(str, row)) + "\n" for row in rows))
    return plm_cluster.convert(table, out=tmp_path / "awkward.h5", quiet=True)


def by_plink(path, *flags):
    """The copies of ALT, samples x markers."""
    source = ["--bfile", path.with_suffix("")] if path.suffix == ".bed" else ["--vcf", path, *flags]
    run_program("plink2", *source, "--allow-extra-chr", "--export", "A", "--out", path.with_name("plink"))
    table = pd.read_csv(path.with_name("plink.raw"), sep="\t", dtype={"IID": str}).set_index("IID").iloc[:, 5:]
    return 2 - table.rename(columns=lambda name: name.rpartition("_")[0])


@pytest.mark.parametrize("ending", ENDINGS)
def test_what_is_written_reads_back(export, convert, awkward, ending):
    dosages, markers = convert(export(awkward, ending))
    expected, expected_markers = read_store(awkward)
    pd.testing.assert_frame_equal(dosages, expected)
    is_called = expected.notna().any().to_numpy()
    pd.testing.assert_frame_equal(markers.loc[is_called, MAP], expected_markers.loc[is_called, MAP])


@pytest.mark.parametrize("ending", [".bed", ".vcf.gz", ".hmp.txt", ".tsv"])
@pytest.mark.parametrize("form", ["bed", "two letters"])
def test_any_input_is_written_and_no_scratch_file_stays(export, convert, tmp_path, form, ending):
    out = export(WITH_ALLELES[form](tmp_path), ending)
    np.testing.assert_array_equal(convert(out)[0], CALLS)
    assert {path.name for path in out.parent.iterdir()} == (
        {"x.bed", "x.bim", "x.fam"} if ending == ".bed" else {out.name}
    )


@pytest.mark.parametrize("ending", [".bed", ".vcf.gz"])
def test_plink_reads_the_same_calls(export, awkward, ending):
    pd.testing.assert_frame_equal(
        by_plink(export(awkward, ending)), read_store(awkward)[0], check_dtype=False, check_names=False
    )


@pytest.mark.parametrize("ending", [".bed", ".vcf.gz"])
def test_plink_reads_markers_with_no_alleles_and_scattered_chromosomes(export, ending):
    places = pd.DataFrame({"chrom": ["2", "1A", None] * 10, "pos": range(30, 0, -1)}, NAMES)
    found = by_plink(export(numeric(CALLS, "columns"), ending, map=places))
    assert list(found)[:2] == ["m27", "m24"]
    np.testing.assert_array_equal(found[NAMES], CALLS)


def test_bcftools_reads_and_indexes_the_vcf(export, awkward):
    path = export(awkward, ".vcf.gz")
    run_program("bcftools", "index", path)
    done = run_program("bcftools", "query", "-r", "2,3", "-f", "[%GT\t]%ALT\n", path)
    table = pd.read_csv(io.StringIO(done.stdout), sep="\t", header=None, names=[*IDS, "alt"])
    dosages, markers = read_store(awkward)
    copies = table[IDS].map({"0/0": 0, "0/1": 1, "1/1": 2, "./.": np.nan}.get)
    np.testing.assert_array_equal(copies.T, dosages.iloc[:, 10:])
    assert table["alt"].tolist() == markers["effect_allele"][10:].tolist()
    assert not done.stderr


def test_plink_reads_dosages_from_the_vcf(export):
    found = by_plink(export(numeric(CODINGS["fractions"], "rows"), ".vcf.gz"), "dosage=DS")
    np.testing.assert_allclose(found, CODINGS["fractions"], atol=1e-3)


@pytest.mark.parametrize("coding", CODINGS)
def test_a_table_holds_any_dosages(export, convert, coding):
    found = convert(export(numeric(CODINGS[coding], "columns"), ".tsv"))[0]
    np.testing.assert_allclose(found, CODINGS[coding], atol=1e-12)


@pytest.mark.parametrize("coding", ["tetraploid", "fractions"])
def test_a_vcf_holds_dosages(export, convert, coding):
    found = convert(export(numeric(CODINGS[coding], "columns"), ".vcf.gz"))[0]
    np.testing.assert_allclose(found, CODINGS[coding], atol=1e-4)


@pytest.mark.parametrize("ending", [".bed", ".vcf", ".hmp.txt"])
@pytest.mark.parametrize("coding", ["-1 0 1", "0 0.5 1"])
def test_calls_on_other_scales_are_calls(export, convert, coding, ending):
    np.testing.assert_array_equal(convert(export(numeric(CODINGS[coding], "rows"), ending))[0], CALLS)


@pytest.mark.parametrize("ending", [".bed", ".hmp.txt"])
@pytest.mark.parametrize("coding", ["tetraploid", "fractions"])
def test_dosages_are_not_written_as_calls(export, tmp_path, coding, ending):
    with pytest.raises(InputError, match=r"holds only diploid calls, and .*in\.txt has dosages.*\.vcf\.gz or \.tsv"):
        export(numeric(CODINGS[coding], "rows"), ending)
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize("ending", [".h5", ".bed", ".vcf.gz", ".hmp.txt", ".tsv"])
def test_filters_keep_what_an_analysis_keeps(export, convert, sim, ending):
    dosages = read_store(sim / "genotypes.h5")[0]
    filters = {"keep": list(dosages.index[5:90]), "remove": list(dosages.index[20:30]), "chrom": "2,5"}
    filters |= {"exclude": list(dosages)[::7], "min_maf": 0.2, "max_missing": 0.03}
    out = export(sim / "genotypes.h5", ending, **filters)
    found = read_store(out)[0] if ending == ".h5" else convert(out)[0]
    tested = plm_cluster.scan(sim / "genotypes.h5", pheno=sim / "pheno.tsv", **filters, mode="cpu").scan["marker"]
    assert 20 < len(tested) < 200
    pd.testing.assert_frame_equal(found, dosages.iloc[[*range(5, 20), *range(30, 90)]][tested], check_names=False)


@pytest.mark.parametrize("ending", [".vcf", ".hmp.txt", ".tsv"])
def test_names_that_a_format_would_misread(export, convert, ending):
    ids = ["-1a", "=x", "B 73", "#7", "é"]
    frame = pd.DataFrame(CALLS[:5, :7], ids, ["##m", "#", "@m", "#m", "# m", "+m", '"m'])
    found = convert(export(frame, ending))[0]
    assert found.index.tolist() == ids
    assert list(found) == ["##m", "#", "@m", "#m", "# m" if ending == ".tsv" else "#_m", "+m", '"m']


@pytest.mark.parametrize("ending", [".bed", ".vcf", ".hmp.txt", ".tsv"])
def test_a_chromosome_or_family_with_a_number_sign_begins_no_comment(export, convert, ending):
    table = "marker,chrom,pos,a,b,c\nm1,#1,5,0,1,2\nm2,##2,6,2,1,0\n"
    found, markers = convert(export(table, ending))
    before = "_" if ending in (".bed", ".vcf") else ""
    assert markers["chrom"].tolist() == [f"{before}#1", f"{before}##2"]
    assert found.to_numpy().tolist() == [[0, 2], [1, 1], [2, 0]]
    if ending == ".bed":
        assert len(convert(export("FID,IID,m1,m2\n#1,a,0,1\n#1,b,2,1\nf,c,1,0\n", ending, overwrite=True))[0]) == 3


def test_sex_and_family_go_through_a_store(export, tmp_path):
    bed = write_bed(tmp_path)
    rows = [f"F{place % 2}\tL{place // 2}\t0\t0\t{place % 3}\tNA\n" for place in range(len(IDS))]
    save(tmp_path / "g.fam", "".join(rows))
    store = plm_cluster.convert(bed, out=tmp_path / "g.h5")
    assert export(store, ".bed").with_suffix(".fam").read_text() == "".join(rows)
    assert gzip.decompress(export(store, ".vcf.gz").read_bytes()).count(b"\tF0_L0\tF1_L0\tF0_L1\t") == 1
    with Store(export(store, ".h5", remove=save(tmp_path / "remove.txt", "F1 L0\n"))) as opened:
        assert opened.samples.sexes == [0, 2, 0, 1, 2, 0, 1, 2, 0, 1]


@pytest.mark.parametrize("name", ["calls-1.h5", "dosages-1.h5", "projected-2.h5"])
def test_stores_of_0_1_0_are_written(export, convert, name):
    with Store(ROOT / "tests/stored" / name, expand=True) as store:
        store.read(np.arange(store.n_markers), rows := np.empty((store.n_markers, store.row_bytes), np.uint8))
        expected = store.coding.decode(store.coding.unpack(rows, store.n_samples))
        assert store.samples.sexes is None
    np.testing.assert_allclose(convert(export(store.path, ".tsv"))[0].T, expected, atol=1e-9)


@pytest.mark.parametrize("ending", [".bed", ".vcf.gz", ".hmp.txt", ".tsv"])
def test_only_our_own_output_is_replaced(export, awkward, ending):
    out = export(awkward, ending)
    with pytest.raises(InputError, match="add --overwrite"):
        export(awkward, ending)
    with pytest.raises(InputError, match="is one of the inputs"):
        export(out, ending, overwrite=True)
    export(awkward, ending, overwrite=True)
    mine = out.with_suffix(".fam") if ending == ".bed" else out
    mine.write_text("0\tL1\t0\t0\t1\t-9\n")
    with pytest.raises(InputError, match="never replaced"):
        export(awkward, ending, overwrite=True)
    assert mine.read_text().endswith("-9\n")


def test_a_store_never_gets_the_name_of_a_format_that_we_only_read(export, awkward):
    with pytest.raises(InputError, match=r"does not write \.pgen"):
        export(awkward, ".pgen")


def test_memory_does_not_follow_the_genotypes(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "BATCH_GENOTYPES", 1 << 18)
    store = plm_cluster.simulate(markers=20_000, samples=1000, quiet=True, out=tmp_path) / "genotypes.h5"
    tracemalloc.start()
    out = plm_cluster.convert(store, out=tmp_path / "x.vcf", threads=2, quiet=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < out.stat().st_size / 5


@pytest.mark.slow
def test_ranks_write_the_same_files(sim, tmp_path):
    table = plm_cluster.convert(sim / "genotypes.h5", out=tmp_path / "all.tsv")
    for ranks in (1, 3):
        done = plm("convert", table, "--min-maf", 0.3, "-o", tmp_path / f"{ranks}.vcf.gz", ranks=ranks)
        assert done.returncode == 0, done.stderr
    assert (tmp_path / "1.vcf.gz").read_bytes() == (tmp_path / "3.vcf.gz").read_bytes()


def test_our_table_is_read_with_no_guessing(export, convert):
    values = CALLS.copy()
    values[:, 2] = np.linspace(0.2, 1.8, len(IDS)).round(2)
    values[3, 5] = 3
    frame = pd.DataFrame(values, ["REF", "CM", "LG", *IDS[3:]], ["mean", *NAMES[1:]])
    pd.testing.assert_frame_equal(convert(export(frame, ".tsv", missing_call="NA"))[0], frame)


def test_a_vcf_keeps_the_ploidy_and_the_frequencies(export, convert):
    tetraploid = export(numeric(CODINGS["tetraploid"], "rows"), ".vcf")
    assert "\t0/0/0/1\t" in tetraploid.read_text()
    shares = export(numeric(CODINGS["fractions"] / 2, "rows"), ".vcf.gz")
    np.testing.assert_allclose(convert(shares)[0], CODINGS["fractions"], atol=1e-4)


def test_plink_reads_an_arrays_numbered_samples(export):
    assert by_plink(export(CALLS, ".bed")).index[:2].tolist() == ["X0", "1"]
