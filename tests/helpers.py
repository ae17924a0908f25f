"""What several test files need: running the command, reading a store with plain h5py, and R's results."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import plm_cluster
from plm_cluster.genotypes import Samples
from plm_cluster.run.ledger import Ledger
from plm_cluster.run.plot_data import read_plots

ROOT = Path(__file__).parents[1]
SAMPLES = Samples(["B73", "007", "Mo17", "Oh43"])
R_CASES = [
    *(f"maize_forward_{trait}_{form}" for form in ("hapmap", "numeric") for trait in ("EarHT", "dpoll_Q1Q2")),
    "nam_forward_nam3_GDD_DTA",
    "nam_forward_nam25_days_to_tassel",
    "mice_forward_pheno1",
]


def launch(*arguments, ranks=1, env=None):
    """What `subprocess` needs to run Python, under mpiexec for several ranks."""
    command = [sys.executable, *map(str, arguments)]
    if ranks > 1:
        command = [os.environ.get("PLM_TEST_MPIEXEC", "mpiexec"), "-n", str(ranks), *command]
    lenient = {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "MPIEXEC_TIMEOUT": "200",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    }
    return {"args": command, "env": os.environ | lenient | (env or {}), "stdin": subprocess.DEVNULL, "text": True}


def python(*arguments, ranks=1, env=None, **settings):
    """A hang fails the test."""
    return subprocess.run(**launch(*arguments, ranks=ranks, env=env), capture_output=True, timeout=220, **settings)


def plm(*arguments, **settings):
    return python("-m", "plm_cluster", *arguments, **settings)


def run_program(*words, **settings):
    """Another's program must succeed. The test is skipped if it is not installed."""
    if not shutil.which(words[0]):
        pytest.skip(f"{words[0]} is not on the PATH")
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def assert_refused(done, *phrases, status=2):
    """One plain message, once."""
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    assert done.stderr.count("Error:") == 1
    for phrase in phrases:
        assert phrase in done.stderr


def read_store(path):
    """Dosages (samples x markers) and the map, read as store/layout.py says and with none of our code."""
    with h5py.File(path) as file:

        def lines(name):
            return file[name][:].tobytes().decode().split("\n")[:-1]

        header = file.attrs
        codes = file["genotypes"][:]
        if header["bits"] == 2:
            codes = np.stack([codes >> shift & 3 for shift in (0, 2, 4, 6)], axis=2).reshape(len(codes), -1)
        codes = codes[:, : header["n_samples"]]
        dosages = np.where(codes == 2 ** header["bits"] - 1, np.nan, header["low"] + header["scale"] * codes)
        markers = {name: lines(f"markers/{name}") for name in ("name", "chrom", "effect_allele", "other_allele")}
        markers |= {name: file[f"markers/{name}"][:] for name in ("pos", "cm")}
        return pd.DataFrame(dosages.T, index=lines("samples/id"), columns=markers["name"]), pd.DataFrame(markers)


def read_table(path):
    return pd.read_csv(path, sep="\t")


def assert_same_tables(folder, other):
    """Tables may differ by rounding. Results in other text, as `align` writes, must be equal."""
    names = {path.name for run in (folder, other) for path in run.iterdir() if path.suffix in (".tsv", ".txt")}
    assert names
    for name in names:
        if name.endswith(".tsv"):
            pd.testing.assert_frame_equal(read_table(folder / name), read_table(other / name), rtol=1e-9, atol=1e-12)
        else:
            assert (folder / name).read_text() == (other / name).read_text()


def about(record):
    """With every float approximate, at any depth: the last bit of a BLAS result depends on its threads and the CPU."""
    if isinstance(record, dict):
        return {key: about(value) for key, value in record.items()}
    if isinstance(record, list):
        return list(map(about, record))
    return pytest.approx(record) if isinstance(record, float) else record


def assert_same_run(folder, other, is_older=False):
    """The same files and record, but for where and how long it ran. Older work lacks the figures and some keys."""
    assert {path.name for path in folder.iterdir()} == {path.name for path in other.iterdir()}
    assert_same_tables(folder, other)
    ours, theirs = (json.loads((run / "run.json").read_text()) for run in (folder, other))
    for record in (ours, theirs) if is_older else ():  # the advice after a warning's first sentence may have changed
        record["warnings"] = [warning.split(". ")[0].rstrip(".") for warning in record["warnings"]]
    for record in *ours.get("traits", {}).values(), *theirs.get("traits", {}).values():
        record.get("markers_left_out", {}).setdefault("min_mac", 0)  # which 0.1.0 did not count
    for key in ("files", "n_markers", "pairs_tested", "warnings"):
        assert ours.get(key) == theirs.get(key)
    assert list(ours.get("traits", ())) == list(theirs.get("traits", ()))
    for trait, record in theirs.get("traits", {}).items():
        record = {key: value for key, value in record.items() if key in ours["traits"][trait] or not is_older}
        assert ours["traits"][trait] == about(record)
    for path in other.glob("plots.json.gz") if not is_older else ():
        genome, each = read_plots(folder / path.name)
        other_genome, other_each = read_plots(path)
        assert genome.equals(other_genome) and each.keys() == other_each.keys()
        for trait, name in ((trait, name) for trait, tables in other_each.items() for name in tables):
            pd.testing.assert_frame_equal(each[trait][name], other_each[trait][name], atol=2e-3)
    for path in other.glob("*.npy"):
        np.testing.assert_allclose(np.load(folder / path.name), np.load(path), atol=1e-12)


def stop_at(monkeypatch, n_entries):
    """Press Ctrl-C when the ledger is given its next entry but so many. Every round of a scan is one step."""
    keep = Ledger.keep
    countdown = itertools.count(n_entries, -1)

    def counted(*arguments):
        keep(*arguments)
        if not next(countdown):
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Ledger, "keep", counted)
    monkeypatch.setattr("plm_cluster.engine.pairs.scan._ROUND", 0)


def screen_toy_problems(monkeypatch):
    """Even a toy mixed model is screened, on a few eigenvectors, and is made exact in small batches."""
    monkeypatch.setattr("plm_cluster.models.mixed.MOST_UNSCREENED", 0)
    monkeypatch.setattr("plm_cluster.models.mixed.LEADING", 6)
    monkeypatch.setattr("plm_cluster.engine.mixed_gains._FIRST_BATCH", 1)
    monkeypatch.setattr("plm_cluster.engine.mixed_gains._CALIBRATING", 12)
    monkeypatch.setattr("plm_cluster.engine.dense.DENSE_VALUES", 500)


def small_tiles(monkeypatch, block):
    monkeypatch.setattr("plm_cluster.engine.pairs.memory.TileMemory._wanted_block", lambda *_: block)


def keep_candidates(monkeypatch, n_candidates):
    """The first screen of pairs keeps so many, as if that were its own choice and not the user's."""
    monkeypatch.setattr("plm_cluster.methods.pairs.settings.SearchSettings.n_candidates", lambda *_: n_candidates)


def check_r_case(data, name, **options):
    """Compare a run with R's lm, anova, summary and drop1."""
    (case,) = (case for case in json.loads((data / "cases.json").read_text()) if case["name"] == name)
    files = {key: data / case[key] for key in ("genotypes", "pheno", "covariate_file") if key in case}
    settings = {key: case[key] for key in ("trait", "covariates", "factors", "steps")}
    result = plm_cluster.forward(**files | settings | options, enter=1, plain=True, quiet=True)
    steps = result.steps
    model = result.model
    expected, coef, drop1 = (read_table(data / case[key]) for key in ("expected", "expected_coef", "expected_drop1"))

    for column in ("marker", "index", "df_resid"):
        assert steps[column].tolist() == expected[column].tolist()
    assert steps["twins"].fillna(".").tolist() == expected["tied_with"].tolist()
    assert set(steps["n"]) == {case["n_samples"]}
    np.testing.assert_allclose(steps[["F", "rss"]], expected[["F", "rss"]], rtol=1e-8)
    np.testing.assert_allclose(steps["p"], expected["p"], rtol=1e-6)
    assert (model["term"] + model["level"].fillna("")).tolist() == coef["term"].tolist()
    np.testing.assert_allclose(model[["beta", "se"]], coef[["estimate", "se"]], rtol=1e-8)
    assert model["F"][0] == pytest.approx(coef["t"][0] ** 2, rel=1e-8)
    terms = model.drop_duplicates("term").set_index("term").loc[drop1["term"]]
    assert terms["df"].tolist() == drop1["df"].tolist()
    np.testing.assert_allclose(terms["F"], drop1["F"], rtol=1e-8)
    np.testing.assert_allclose(terms["p"], drop1["p"], rtol=1e-6, atol=1e-300)
    np.testing.assert_allclose(
        terms["variance_explained"] * steps["rss"][0] / (1 - steps["r2"][0]), drop1["sum_sq"], rtol=1e-8
    )
    return result


def check_r_pairs(data, **options):
    """Compare the three tests of pairs with R's lm and anova, and the linear one with PLINK."""
    mice = data / "mice"
    options |= {"pheno": mice / "pheno.tsv", "trait": "pheno1", "plain": True, "quiet": True}
    adjusted = {"covariates": "pheno6", "factors": "sex"}
    names = ["marker1", "marker2"]
    for model, name in ((adjusted, "cov_R"), ({}, "R")):
        found = plm_cluster.epistasis(mice / "first600.bed", top=200, **model, **options).pairs
        expected = read_table(mice / f"expected/epistasis_first600_{name}.tsv")
        assert (
            found[[*names, "n", "df_resid"]].to_numpy().tolist()
            == expected[[*names, "n", "df_resid"]].to_numpy().tolist()
        )
        np.testing.assert_allclose(found[["beta", "se"]], expected[["beta", "se"]], rtol=1e-8)
        np.testing.assert_allclose(found["stat"], expected["t"] ** 2, rtol=1e-8)
        np.testing.assert_allclose(found["p"], expected["p"], rtol=1e-6)
    np.testing.assert_allclose(
        found["stat"], read_table(mice / "expected/epistasis_first600_plink.tsv")["STAT"], rtol=1e-5
    )

    forty = read_table(mice / "expected/epistasis_forty_R.tsv").eval("F1 = t ** 2")
    for test, columns, expected in (
        ("linear", ["F1", "p_t", "full_rank", "df_t"], forty.query("full_rank == 1")),
        ("genotype-full", ["F8", "p8", "df8", "df_resid"], forty),
        ("genotype-interaction", ["F4", "p4", "df4", "df_resid"], forty.query("df4 > 0")),
    ):
        found = plm_cluster.epistasis(mice / "forty.bed", test=test, **adjusted, **options).pairs
        assert len(found) == len(expected)
        found = found.set_index(names).loc[pd.MultiIndex.from_frame(expected[names])]
        np.testing.assert_allclose(found[["stat", "p", "df", "df_resid"]].astype(float), expected[columns], rtol=1e-7)


def check_r_cases(data, **options):
    """Compare the tests of cases and controls with R's loglin and glm, and with PLINK."""
    folder = data / "casecontrol"
    options |= {"pheno": folder / "pheno.tsv", "trait": "case", "top": 50, "plain": True, "quiet": True}
    in_r = {"stat": "wald", "p": "p_wald"} | {name: name for name in ("n", "beta", "se", "odds_ratio", "lrt", "p_lrt")}
    for test, references in {
        "boost": [
            ("boost_R", {"stat": "lrt", "p": "p", "df": "df", "n": "n"}, 1e-6),
            ("boost_plink_pairs_R", {"stat": "glm_lrt"}, 1e-9),
            ("boost_plink", {"stat": "STAT", "df": "DF"}, 1e-5),
        ],
        "logistic": [
            ("logistic_plink_pairs_R", in_r, 1e-5),
            ("logistic_plink", {"stat": "STAT", "odds_ratio": "OR_INT"}, 2e-4),
        ],
        "odds-ratio": [("fast_epistasis_plink", {"stat": "STAT"}, 1e-5)],
    }.items():
        found = plm_cluster.epistasis(folder / "exercise.bed", test=test, **options).pairs.set_index(
            ["marker1", "marker2"]
        )
        for name, columns, tolerance in references:
            expected = read_table(folder / f"expected/{name}.tsv").rename(
                columns={"SNP1": "marker1", "SNP2": "marker2"}
            )
            expected = expected.set_index(["marker1", "marker2"])
            assert sorted(found.index) == sorted(expected.index)
            ours = found.loc[expected.index, list(columns)].astype(float)
            np.testing.assert_allclose(ours, expected[list(columns.values())], rtol=tolerance, err_msg=name)
