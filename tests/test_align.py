"""`align`, against MUMmer and a naive matcher."""

import contextlib
import gzip
import itertools
import shutil
import subprocess
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plm_cluster
from plm_cluster import InputError
from plm_cluster.alignment.repeats import Repeats
from plm_cluster.cli.parameters import overrides
from plm_cluster.options import AlignOptions

from . import naive_matches as naive
from .helpers import ROOT, assert_refused, launch, plm, run_program
from .naive_matches import fasta, random_bases, reverse_complement
from .test_genotype_formats import damaged, save

KINDS = "maxmatch", "mumreference", "mum"


@pytest.fixture
def align(tmp_path):
    def run(references, queries, **options):
        given = (fasta(sequences) if isinstance(sequences, dict) else sequences for sequences in (references, queries))
        paths = [
            save(tmp_path / name, sequences) if isinstance(sequences, str) else sequences
            for name, sequences in zip(("r.fa", "q.fa"), given, strict=True)
        ]
        return plm_cluster.align(*paths, **{"mode": "cpu", "quiet": True} | options)

    return run


def rows(result):
    return sorted(map(tuple, result.matches.to_numpy().tolist()))


def repetitive(seed, n):
    """References with dispersed, inverted and tandem repeats, and queries that are cut from them and changed."""
    rng = np.random.default_rng(seed)
    element = random_bases(rng, n // 12)
    unit = random_bases(rng, 7)
    parts = [element, reverse_complement(element), element[5:].lower(), unit * 9, "A" * 40, "NNRY", "ACGT" * 8]
    references = {
        f"chr{'X' * number}": "".join(f"{random_bases(rng, n // 25)}{part}" for part in rng.permutation(parts))
        for number in range(3)
    }
    whole = "".join(references.values())
    queries = {"empty": "", "first": references["chr"][: n // 3]}
    for number, start in enumerate(rng.integers(len(whole), size=12)):
        text = "".join(c if rng.random() > 0.02 else "G" for c in whole[start : start + n // 5])
        queries[f"q{number}"] = [text, reverse_complement(text), text + text[:50]][number % 3]
    return references, queries


@pytest.mark.parametrize("name", [f"{kind}_b_c_l20" for kind in KINDS] + ["reads_maxmatch_b_c_l20_F_L"])
def test_equals_mummers_results(name, data, mode, tmp_path):
    folder = data / "sequence"
    of_reads = name.startswith("reads")
    options = {name.split("_")[of_reads]: True, "reference_names": of_reads, "query_lengths": of_reads}
    files = (
        folder / "H_pylori26695_Eslice.fasta",
        folder / ("J99_reads.fasta" if of_reads else "H_pyloriJ99_Eslice.fasta"),
    )
    plm_cluster.align(*files, **options, both=True, forward_positions=True, mode=mode, quiet=True, out=tmp_path)
    assert naive.parsed((tmp_path / "matches.txt").read_text()) == naive.parsed(
        (folder / f"expected/{name}.txt").read_text()
    )


@pytest.mark.parametrize(
    "flags", ["-maxmatch -b -c -L", "-mumreference -b -l 12", "-mum -r -c -l 30", "-mum -b -s -F -l 9", "-s"]
)
@pytest.mark.slow
def test_equals_mummer_on_repeats(flags, tmp_path):
    references, queries = repetitive(1, 30_000)
    references = {"only": references["chr"]} if "-s" in flags else references
    files = save(tmp_path / "r.fa", fasta(references, 60)), save(tmp_path / "q.fa", fasta(queries, 70))
    theirs = run_program("mummer", "-n", *flags.split(), *files).stdout
    ours = plm("align", "-n", *flags.split(), *files, "--mode", "cpu").stdout
    assert naive.parsed(ours) == naive.parsed(theirs) and ours.count("\n") > 20
    assert ours == theirs or "-maxmatch" in flags


@pytest.mark.parametrize("is_cramped", [False, True])
@pytest.mark.sanitized
def test_equals_the_naive_matcher(is_cramped, align, mode, monkeypatch):
    """Cramped, there are many pages, windows that overflow, and matches longer than a kernel follows."""
    if is_cramped:
        for module in ("seeds", "matches", "gpu"):
            monkeypatch.setattr(f"plm_cluster.alignment.{module}.REACH", 16)
        monkeypatch.setattr("plm_cluster.commands.align_task.MOST_SAMPLES", 37)
        monkeypatch.setattr("plm_cluster.alignment.gpu._LEAST", 37)
        monkeypatch.setattr("plm_cluster.alignment.seeds.CpuSeeds.capacity", 3)
        monkeypatch.setattr("plm_cluster.alignment.listing._TEXT_BYTES", 1)
    for seed, least in enumerate((25, 11, 4)):
        references, queries = repetitive(seed, 100 if is_cramped else 250)
        references |= {"empty": "", "short": "ACG"}
        for kind in KINDS:
            result = align(
                references,
                queries,
                min_length=least,
                both=True,
                mode=mode,
                device_memory="4K" if is_cramped else None,
                **{kind: True},
            )
            assert rows(result) == naive.matches(references, queries, least, kind) != []
    assert (result.run["ranks"][0]["pages"] > 1) == is_cramped and result.run["ranks"][0]["mode"] == mode


@pytest.mark.parametrize("crowded", [-1, 2])
def test_the_suffix_array_gives_the_same_unique_matches(crowded, align, mode, monkeypatch):
    """It takes all of the queries, or those stretches that have many hits."""
    for name, value in {"STRETCH": 16, "_PROBE": 3, "_CROWDED": crowded, "_SORT_HITS": 0, "_LEAST_HITS": 0}.items():
        monkeypatch.setattr(f"plm_cluster.alignment.repeats.{name}", value)
    monkeypatch.setattr("plm_cluster.alignment.matches.STRETCH", 16)
    monkeypatch.setattr("plm_cluster.alignment.seeds.CpuSeeds.capacity", 29)
    with mock.patch.object(Repeats, "find", autospec=True, side_effect=Repeats.find) as find:
        for (seed, least), kind in itertools.product(enumerate((25, 11, 4)), KINDS[1:]):
            references, queries = repetitive(seed, 250)
            queries |= {"longer": "A" * 70, "whole": references["chrX"]}
            result = align(references, queries, min_length=least, both=True, mode=mode, **{kind: True})
            assert rows(result) == naive.matches(references, queries, least, kind) != []
    assert find.called


def test_a_satellite_is_matched_with_a_suffix_array(align, capsys):
    """The hash table alone would meet 10¹¹ hits."""
    satellite = {"knob": "TTTAGGG" * 500_000}
    assert rows(align(satellite, satellite, quiet=False)) == [("knob", "+", "knob", 1, 1, 3_500_000)]
    assert "a suffix array of 14 MB is made" in capsys.readouterr().out


def test_empty_files_and_repeated_names_are_warned_of(align, tmp_path):
    files = [save(tmp_path / "none.fq", ""), save(tmp_path / "some.fa", ">q\nACGTAC\n")]
    result = align(">chr 1\nACGTAC\n>chr 2\nGGGGGG\n", files, min_length=6)
    assert len(result.matches) == 1
    assert "none.fq" in result.run["warnings"][0] and '2 sequences named "chr"' in result.run["warnings"][1]


SEQUENCES = st.lists(st.text("ACGTTAN", max_size=14), min_size=1, max_size=3).map(
    lambda texts: {f"s{i}": s for i, s in enumerate(texts)}
)


@settings(max_examples=60)
@given(references=SEQUENCES, queries=SEQUENCES, least=st.integers(1, 6), kind=st.sampled_from(KINDS))
def test_ends_edges_and_palindromes(align, references, queries, least, kind):
    references["palindrome"] = "GAATTC"
    queries["palindrome"] = "GAATTC"
    found = rows(align(references, queries, min_length=least, both=True, **{kind: True}))
    assert found == naive.matches(references, queries, least, kind)


def fastq(records):
    return "".join(f"@{name} x\n{text}\n+\n{('@+>' * len(text))[: len(text)]}\n" for name, text in records.items())


FORMS = {
    "wrapped": lambda records: fasta(records, 7),
    "BOM, CRLF and blank lines": lambda records: (
        "\ufeff\r\n" + fasta(records, 30).replace("\n", " \r\n").replace(">", "\r\n> ")
    ),
    "CR": lambda records: fasta(records, 30).replace("\n", "\r"),
    "joined with no last line end": lambda records: fasta(records).replace("A\n>", "A>").rstrip(),
    "FASTQ": fastq,
    "FASTQ with CRLF": lambda records: fastq(records).replace("\n", "\r\n") + "\r\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_files_as_people_save_them(form, align, tmp_path):
    references, queries = repetitive(3, 600)
    (packed := tmp_path / "q.gz").write_bytes(gzip.compress(FORMS[form](queries).encode()))
    expected = rows(align(references, queries, maxmatch=True))
    assert rows(align(FORMS[form](references), packed, maxmatch=True)) == expected != []


@pytest.mark.parametrize("kind", KINDS)
def test_a_cap_keeps_each_querys_first_matches_and_says_so(kind, align, mode, monkeypatch):
    monkeypatch.setattr("plm_cluster.alignment.seeds.CpuSeeds.window", 50)
    references, queries = repetitive(4, 1000)
    whole, capped = (
        align(references, queries, both=True, mode=mode, max_matches=cap, **{kind: True}) for cap in (None, 2)
    )
    assert capped.matches.equals(whole.matches.groupby("query").head(2).reset_index(drop=True))
    sizes = whole.matches.groupby("query", sort=False).size()
    assert capped.run["capped"] == sizes.index[sizes > 2].tolist() != [] and "cut short" in capped.run["warnings"][0]


def test_a_vast_repeat_is_written_in_pieces(align, mode, tmp_path, monkeypatch):
    monkeypatch.setattr("plm_cluster.alignment.seeds.CpuSeeds.capacity", 1000)
    align({"r": "A" * 20_000}, {"q": "A" * 30}, maxmatch=True, mode=mode, device_memory="1M", out=tmp_path / "all")
    assert len((tmp_path / "all/matches.txt").read_text().splitlines()) == 1 + (20_000 - 19) + 10
    assert align({"r": "A" * 20_000}, {"q": "A" * 30}, mode=mode).matches.empty


@pytest.mark.slow
def test_ranks_and_parts_write_the_same_file(align, tmp_path):
    references, queries = repetitive(5, 3000)
    files = [save(tmp_path / "1.fq", fastq(queries)), tmp_path / "2.fa.gz"]
    files[1].write_bytes(gzip.compress(fasta(queries).encode()))
    options = {"both": True, "maxmatch": True, "max_matches": 40}
    whole = align(references, files, **options, out=tmp_path / "whole")
    expected = (tmp_path / "whole/matches.txt").read_text()
    assert (
        plm("align", tmp_path / "r.fa", *files, "-b", "-maxmatch", "--max-matches", 40, "--mode", "cpu", ranks=2).stdout
        == expected
    )
    sizes = [
        align(references, files, **options, part=f"{part}/3", out=tmp_path / "parts").run["ranks"][0]["queries"]
        for part in (3, 1, 2)
    ]
    assert min(sizes) > 0 and sum(sizes) == 2 * len(queries)
    shutil.copytree(tmp_path / "parts", tmp_path / "damaged")
    assert plm_cluster.merge(tmp_path / "parts", quiet=True).run["capped"] == whole.run["capped"]
    assert (tmp_path / "parts/matches.txt").read_text() == expected and not (tmp_path / "parts/parts").exists()
    save(tmp_path / "damaged/parts/2-of-3.output", "")
    with pytest.raises(InputError, match="run part 2/3 again"):
        plm_cluster.merge(tmp_path / "damaged", quiet=True)


def test_a_reader_that_has_had_enough_is_no_failure(tmp_path):
    files = save(tmp_path / "r.fa", fasta({"r": "A" * 20_000})), save(tmp_path / "q.fa", fasta({"q": "A" * 30}))
    command = launch("-m", "plm_cluster", "align", "-maxmatch", *files, "--quiet", "--mode", "cpu")
    with subprocess.Popen(**command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == "> q\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 0)


def test_an_index_is_saved_and_used_again(align, mode, tmp_path):
    references, queries = repetitive(6, 400)
    align(references, None, save_index=(index := tmp_path / "r.idx"))
    for saved in (index, ROOT / "tests/stored/index-1.npz"):  # the second is never written again
        for least in (12, 20, 31):
            assert rows(align(saved, queries, min_length=least, both=True, mode=mode)) == naive.matches(
                references, queries, least, "mumreference"
            )
    with pytest.raises(InputError, match="or add --overwrite"):
        align(references, None, save_index=index)
    align(
        references,
        queries,
        min_length=3,
        device_memory="500K",
        save_index=(short := tmp_path / "short.idx"),
        out=tmp_path / "first",
    )
    plm("run", tmp_path / "first/run.json", "-o", tmp_path / "again")
    assert (tmp_path / "again/matches.txt").read_text() == (tmp_path / "first/matches.txt").read_text()
    changed = overrides("align", AlignOptions, ["-l", "25", "-b", "--no-mum"])
    assert changed == {"min_length": "25", "both": True, "mum": False}
    align(short, queries, out=tmp_path / "longer")
    assert "was saved for -l 3, so its table is made anew" in (tmp_path / "longer/run.log").read_text()
    whole = index.read_bytes()
    for content in (whole[:-50], whole[:2000] + bytes([whole[2000] ^ 1]) + whole[2001:]):
        index.write_bytes(content)
        with pytest.raises(InputError, match="is a damaged index"):
            align(index, queries)


@pytest.mark.parametrize(
    ("queries", "options", "message"),
    [
        ("id\theight\nB73\t1\n", {}, 'begins with "id.*FASTA file begins with >'),
        ("\n", {}, "is empty"),
        (">q\nACGT\n" * 200 + ">r\n1 acgt\n", {}, 'line 402: "1" is no letter of a sequence'),
        (">q\nAC[A/G]T\n", {}, "needs --markers"),
        ("@q\nACGT\nACGT\n+\nIIIIIIII\n", {}, "line 3: a FASTQ record has its sequence on one line"),
        ("@q\nACGT\n+\nII", {}, "line 4: the qualities are not as many"),
        ("@HD\tVN:1.6\n@SQ\tSN:1\n", {}, "line 2"),
        (">q\nACGT\n", {"mum": True, "maxmatch": True}, "exclude each other"),
        (">q\nACGT\n", {"forward_positions": True}, "needs -b or -r"),
        (">q\nACGT\n", {"host_memory": "2K"}, "The reference needs at least"),
        (">q\nACGT\n", {"save_index": "nowhere/r.idx"}, "Choose another --save-index"),
        (">q\nACGT\n", {"save_index": "r.idx", "part": "1/2", "out": "o"}, "Parts cannot save"),
        (None, {}, "QUERIES is missing"),
    ],
)
def test_refusals(queries, options, message, align):
    with pytest.raises(InputError, match=message):
        align({"r": "ACGT" * 1000}, queries, **options)


def test_the_command_refuses_with_one_message_and_no_output(tmp_path):
    done = plm("align", ROOT / "tests/stored/calls-1.h5", save(tmp_path / "q.fa", ">q\nACGT\n"), "--mode", "cpu")
    assert_refused(done, "a FASTA file begins with >")
    assert done.stdout == ""


@settings(max_examples=100)
@given(
    form=st.sampled_from(list(FORMS)),
    damage=st.lists(
        st.tuples(st.integers(0, 400), st.integers(0, 8), st.sampled_from(["", *"\n\r>@+ \0é"])), min_size=1, max_size=4
    ),
)
def test_damaged_files_are_read_or_refused(align, form, damage):
    text = damaged(FORMS[form]({"a": "ACGTTGCA" * 5, "b": "", "c": "GGATC" * 50}), damage)
    with contextlib.suppress(InputError):
        found = align(text, text, min_length=5, maxmatch=True, both=True).matches
        assert (found["length"] >= 5).all()
