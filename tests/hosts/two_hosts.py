"""`make test-hosts`: ranks that share the study's folder and nothing else."""

import numpy as np

import plm_cluster

from ..helpers import ROOT, assert_refused, assert_same_run, assert_same_tables, plm, python

EXAMPLES = ROOT / "examples"


def study(inputs, out):
    common = {"mode": "cpu", "quiet": True}
    given = common | {"pheno": EXAMPLES / "traits.csv", "factors": "family"}
    # With no folder for the conversion, each rank makes its own.
    steps = plm_cluster.forward(EXAMPLES / "lines.hmp.txt.gz", **given).steps
    plm_cluster.forward(EXAMPLES / "lines.hmp.txt.gz", **given, out=f"{out}/forward")
    store = f"{out}/forward/converted.h5"
    plm_cluster.kinship(store, **common, out=f"{out}/kinship")
    plm_cluster.scan(store, **given, kinship=f"{out}/kinship", out=f"{out}/scan")
    plm_cluster.scan(store, **given, loco=True, chrom="1", out=f"{out}/loco")
    plm_cluster.epistasis(store, **given, chrom="1", top=50, out=f"{out}/epistasis")
    plm_cluster.align(f"{inputs}/genome.fa", f"{inputs}/reads.fa", **common, out=f"{out}/align")
    return steps["marker"].tolist()


def test_a_study_equals_that_of_one_rank(tmp_path):
    genome = "".join(np.random.default_rng(0).choice(list("ACGT"), 5000))
    (tmp_path / "genome.fa").write_text(f">genome\n{genome}\n")
    (tmp_path / "reads.fa").write_text("".join(f">{at}\n{genome[at : at + 60]}\n" for at in range(0, 4900, 70)))
    one = tmp_path / "one"
    two = tmp_path / "two"
    script = (
        f"import socket, sys; from {__name__} import study\n"
        "found = study(*sys.argv[1:]); sys.stdout.write(f'{socket.gethostname() == \"far\"} {found}\\n')"
    )
    done = python("-c", script, tmp_path, two, ranks=3, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    markers = study(tmp_path, one)
    assert sorted(done.stdout.splitlines()) == [f"{is_far} {markers}" for is_far in (False, False, True)]
    for name in ("forward", "scan", "loco", "epistasis"):
        assert_same_run(two / name, one / name)
    assert_same_tables(two / "kinship", one / "kinship")
    assert (two / "align/matches.txt").read_text() == (one / "align/matches.txt").read_text()


def test_a_folder_of_one_host_is_refused_with_the_cause():
    done = plm("convert", EXAMPLES / "lines.hmp.txt.gz", "-o", "/run/local/store.h5", ranks=2)
    assert_refused(done, "On the host far, /run/local/store.h5 cannot be written", "that every host sees")


def test_a_file_that_no_host_has_blames_none(tmp_path):
    done = plm("convert", tmp_path / "absent.vcf", "-o", tmp_path / "store.h5", ranks=2)
    assert_refused(done, f"Error: {tmp_path}/absent.vcf cannot be read")
