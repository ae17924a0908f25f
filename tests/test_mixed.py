"""The factored mixed model: its refits of the variances, its screen, and its arithmetic on each back end."""

import re

import numpy as np
import pandas as pd
import pytest

import plm_cluster
from plm_cluster.backends.base import Filters
from plm_cluster.comm import Comm
from plm_cluster.engine.machine import Machine
from plm_cluster.engine.mixed_gains import MixedGains
from plm_cluster.engine.slice import Slice
from plm_cluster.engine.sweep import Sweeper
from plm_cluster.stats.least_squares import LinearFit
from plm_cluster.stats.spectrum import Covariance, Spectrum

from .apart import Apart
from .helpers import assert_same_run, read_table, screen_toy_problems
from .naive_models import FIXED, Models, double_centred, imputed, kinship, population
from .test_restart import stopped
from .test_stepwise import RULES, assert_steps


@pytest.fixture
def screened(monkeypatch):
    screen_toy_problems(monkeypatch)


@pytest.fixture(scope="module")
def mice(data, tmp_path_factory):
    """Options for the mice that have the first trait, with the kinship of those alone."""
    store = plm_cluster.convert(
        data / "mice/mouse_hs1940.bed", out=tmp_path_factory.mktemp("mice") / "g.h5", quiet=True
    )
    given = {"genotypes": store, "pheno": data / "mice/pheno.tsv", "trait": "pheno1", "quiet": True}
    ids = read_table(given["pheno"]).dropna(subset="pheno1").iloc[:, 0].tolist()
    return given | {"kinship": plm_cluster.kinship(store, keep=ids, components=0, mode="cpu", quiet=True).kinship}


@pytest.mark.parametrize("turns_left", [False, True])
@pytest.mark.parametrize("turns_right", [False, True])
@pytest.mark.parametrize("shape", [(1, 7, 5), (33, 70, 800), (4, 0, 3)])
def test_a_matrix_product_is_numpys(backend, turns_left, turns_right, shape):
    rng = np.random.default_rng(0)
    left = rng.normal(size=shape[:2])
    right = rng.normal(size=shape[1:])
    held_left = backend.to_backend(left.T.copy() if turns_left else left)
    held_right = backend.to_backend(right.T.copy() if turns_right else right)
    product = backend.matrix_product(held_left, held_right, turns_left, turns_right)
    np.testing.assert_allclose(backend.to_host(product), left @ right, atol=1e-12)


@pytest.mark.sanitized
def test_rows_are_multiplied_by_one_row_or_by_themselves(backend):
    values = np.random.default_rng(0).normal(size=(6, 1100))
    rows = backend.to_backend(values[1:].copy())
    backend.multiply(rows, backend.to_backend(values[:1]))
    backend.multiply(rows, rows)
    np.testing.assert_allclose(backend.to_host(rows), (values[1:] * values[0]) ** 2, rtol=1e-14)


@pytest.mark.parametrize("n", [7, 90])
def test_rows_are_taken_in_any_order(backend, n):
    values = np.random.default_rng(0).normal(size=(5, n))
    places = np.array([4, 0, 0, 2])
    taken = backend.take(backend.to_backend(values), backend.to_backend(places))
    np.testing.assert_array_equal(backend.to_host(taken), values[places])


@pytest.mark.parametrize("rank", [9, 80])
def test_the_covariance_of_all_the_samples_and_of_a_draw(backend, rank):
    rng = np.random.default_rng(rank)
    factor = rng.normal(1, size=(50, rank))
    matrix = factor @ factor.T / rank
    spectrum = Spectrum.of(backend.to_backend(matrix.copy()), backend)
    assert len(spectrum.values) == min(rank, 49)
    drawn = np.sort(rng.integers(50, size=40))
    for samples, of_samples in [(np.arange(50), spectrum), (drawn, spectrum.among(drawn))]:
        identity = np.eye(len(samples))
        covariance = identity + 2.5 * double_centred(matrix[np.ix_(samples, samples)])
        root = Covariance(of_samples, 2.5).whitened(identity)
        np.testing.assert_allclose(root @ covariance @ root, identity, atol=1e-10)
        on_backend = Covariance(of_samples, 2.5).whitened(backend.to_backend(identity), backend)
        np.testing.assert_allclose(backend.to_host(on_backend), root, atol=1e-13)


def test_eigenvectors_are_those_of_the_lower_half(backend):
    factor = np.random.default_rng(0).normal(size=(40, 60))
    matrix = factor @ factor.T
    values, vectors = backend.eigenvectors(backend.to_backend(np.tril(matrix)))
    vectors = backend.to_host(vectors)
    np.testing.assert_allclose(vectors.T * values @ vectors, matrix, atol=1e-10)
    for most in (3, 50):
        leading_values, leading = backend.leading_eigenvectors(backend.to_backend(matrix.copy()), most)
        np.testing.assert_allclose(leading_values, values[-most:])
        np.testing.assert_allclose(np.abs(np.vecdot(leading, vectors[-most:])), 1)


COMMANDS = {
    "scan": ("scan", {}),
    "forward": ("steps", {"steps": 3, "enter": 1}),
    "resample": ("replicates", {"steps": 2, "enter": 1, "replicates": 2}),
    "epistasis": ("pairs", {"top": 5, "candidates": 20, "chrom": 1}),
}


@pytest.mark.parametrize("command", COMMANDS)
def test_the_eigenvectors_may_be_in_another_memory_than_the_markers(command, mode, screened, monkeypatch):
    x, pheno, places = population(1)
    pheno["y"] += imputed(x)["m5"] * 2 + imputed(x).diff(axis=1).abs().sum(axis=1) / 3
    table, options = COMMANDS[command]
    given = {"pheno": pheno, "trait": "y", "map": places, "kinship": kinship(x), "mode": mode} | FIXED | options
    expected = getattr(plm_cluster, command)(x, **given)
    apart = Apart()
    monkeypatch.setattr(Machine, "backend_for", lambda *_: apart)
    found = getattr(plm_cluster, command)(x, **given)
    assert {"eigenvectors", "matrix_product"} <= apart.used
    assert len(getattr(expected, table))
    pd.testing.assert_frame_equal(getattr(found, table), getattr(expected, table), rtol=1e-6)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_log_gives_the_expected_time_before_long_work_only(command, monkeypatch, capsys):
    x, pheno, places = population(1)
    given = {"pheno": pheno, "trait": "y", "map": places, "kinship": kinship(x), "mode": "cpu"} | COMMANDS[command][1]
    getattr(plm_cluster, command)(x, **given)
    assert "should take" not in capsys.readouterr().out
    monkeypatch.setattr("plm_cluster.study.expected_time._SLOWEST_RATE", 1)
    minutes = []
    for rate in (6e4, 3e4):
        monkeypatch.setattr("plm_cluster.study.expected_time._rate", lambda _, rate=rate: rate)
        getattr(plm_cluster, command)(x, **given)
        before_reml, _ = capsys.readouterr().out.split("Mixed model, by REML" if command != "resample" else "\ny:")
        minutes.append(int(re.search(r"should take about (\d+) min", before_reml)[1]))
    assert minutes[0] >= 2  # or else the rounding would hide a time that did not follow the rate
    assert minutes[1] == pytest.approx(2 * minutes[0], abs=1)


def test_the_expected_time_is_given_with_no_matrix_too(sim, monkeypatch, capsys):
    monkeypatch.setenv("PLM_NO_MATRIX", "1")
    monkeypatch.setattr("plm_cluster.study.expected_time._SLOWEST_RATE", 1)
    monkeypatch.setattr("plm_cluster.study.expected_time._rate", lambda _: 2e7)
    minutes = []
    for n_steps in (1, 20):
        plm_cluster.forward(sim / "genotypes.h5", pheno=sim / "pheno.tsv", steps=n_steps, dry_run=True, mode="cpu")
        said = capsys.readouterr().out
        assert "No matrix is made" in said
        minutes.append(int(re.search(r"should take about (\d+) min", said)[1]))
    assert minutes[1] > 2 * minutes[0]


@pytest.mark.parametrize(("n_bytes", "room_left"), [(600, 400), (800, 1000)])
def test_matrices_take_their_room_from_the_slice_or_go_to_the_cpu(n_bytes, room_left, mode):
    with Machine(Comm(), mode) as machine:
        machine.device_room = 1000
        backend = machine.backend_for(n_bytes)
        assert machine.device_room == room_left
        assert (backend is machine.backend) == (room_left < 1000)


@pytest.mark.parametrize("first_ratio", [0, 0.02, 3, 2000])
@pytest.mark.parametrize("n_leading", [0, 5, 90])
def test_the_bound_holds_at_every_ratio_and_is_exact_when_asked(backend, first_ratio, n_leading, tmp_path):
    x, pheno, _ = population(0, m=200)
    x = x.loc[:, x.std() > 0]
    centred = (imputed(x) - x.mean()).to_numpy().T
    matrix = kinship(x).to_numpy()
    spectrum = Spectrum.of(backend.to_backend(matrix.copy()), backend)

    def exact(ratio):
        return np.vecdot(centred, np.linalg.solve(np.eye(90) + ratio * matrix, centred.T).T)

    with plm_cluster.store.Store(plm_cluster.convert(x, out=tmp_path / "g.h5", quiet=True)) as store:
        markers = Slice.of_markers(backend, store, np.arange(len(centred)))
        member = Sweeper(markers).member(np.ones(90, bool), Filters(90, 2, 1.0, 0.0))
        fit = LinearFit(pheno["y"].to_numpy(), np.zeros(90, int), Covariance(spectrum, first_ratio))
        squares = MixedGains(member, fit).squares
        squares.ask_for_all(n_leading)
        for step, ratio in enumerate([first_ratio, 1.1 * first_ratio, 1e-3, 0, 0.7, 3000]):
            squares.change_ratio(ratio)
            assert (squares.values <= exact(ratio) * (1 + 1e-10)).all()
            if n_leading == 90 and step == 1:
                assert (squares.values > 0.99 * exact(ratio)).all()
            squares.ask_for_exact(np.arange(step, len(centred), 7))
            squares.settle()
            assert squares.is_exact[step::7].all()
            np.testing.assert_allclose(squares.values[squares.is_exact], exact(ratio)[squares.is_exact], rtol=1e-9)


def naive_scan(x, pheno, trait, matrix, **more):
    """The beta, se and F of each marker, whose variances are its own if its p is under 0.001 without them."""
    models = Models(x, pheno, trait, relationship=matrix, **more)
    condition = list(more.get("condition", ()))
    null_ratio = models.ratio
    rows = {}
    for name in x.columns.difference(condition, sort=False):
        p, f, _ = models.test(name, condition)
        if p < 1e-3:
            models.reml([*condition, name])
            f = models.test(name, condition)[1]
        beta = models.fit([*condition, name])[0][-1]
        rows[name] = beta, abs(beta) / max(f, 1e-300) ** 0.5, f, p
        models.hold(null_ratio)
    return pd.DataFrame(rows, ["beta", "se", "F", "null_p"]).T.query("null_p <= 1")


@pytest.mark.parametrize("dosages", [False, True])
def test_a_scan_refits_the_variances_of_its_leading_markers(dosages, mode):
    x, pheno, _ = population(1, m=120)
    pheno["z"] += imputed(x)["m50"] * 2
    x = x * 0.75 + 0.25 if dosages else x
    given = {"pheno": pheno, "trait": "y,z", "kinship": kinship(x), "condition": ["m7"], "mode": mode} | FIXED
    result = plm_cluster.scan(x, **given)
    assert "exact" not in result.scan
    assert set(result.scan["trait"]) == {"y", "z"}
    for trait, rows in result.scan.groupby("trait"):
        expected = naive_scan(x, pheno, trait, kinship(x), condition=["m7"])
        assert (expected["null_p"] < 1e-3).any() and rows["marker"].tolist() == expected.index.tolist()
        np.testing.assert_allclose(rows[["beta", "se", "F"]], expected[["beta", "se", "F"]], rtol=1e-4, atol=1e-6)


def test_a_marker_that_passes_only_with_its_own_variances_is_reported():
    x, pheno, _ = population(1, m=120)
    given = {"pheno": pheno, "trait": "y", "kinship": kinship(x), "mode": "cpu"} | FIXED
    refitted = plm_cluster.scan(x, **given).scan["p"]
    at_null = plm_cluster.scan(x, **given, plain=True).scan["p"]
    assert refitted.min() < 0.9 * at_null.min()
    limit = 1.01 * refitted.min()
    assert plm_cluster.scan(x, **given, max_p=limit, alpha=limit).scan["p"].tolist() == [pytest.approx(refitted.min())]


def test_a_screened_scan_is_exact_where_it_says_so(mode, monkeypatch, tmp_path):
    x, pheno, _ = population(1, m=300)
    x["like_age"] = (pheno["age"] - pheno["age"].min()) / np.ptp(pheno["age"]) * 2
    x["of_family"] = (pheno["family"] == "F1") * 2.0
    pheno["w"] = pheno["y"] + pheno["z"].fillna(0)
    given = {"pheno": pheno, "trait": "y,z,w", "kinship": kinship(x), "mode": mode} | FIXED
    whole = plm_cluster.scan(x, **given)
    screen_toy_problems(monkeypatch)
    result = plm_cluster.scan(x, **given, out=tmp_path)
    is_exact = result.scan["exact"] == 1
    assert read_table(tmp_path / "scan.tsv")["exact"].tolist() == result.scan["exact"].tolist()
    assert is_exact[whole.scan["p"] < 0.01].all() and 0 < is_exact.mean() < 0.6
    pd.testing.assert_frame_equal(result.scan[is_exact].drop(columns="exact"), whole.scan[is_exact], rtol=1e-8)
    assert (result.scan["p"][~is_exact] > 0.01).all()
    assert (result.scan["F"] / whole.scan["F"])[~is_exact].median() == pytest.approx(1, abs=0.1)
    assert result.run["traits"]["y"]["markers_left_out"] == whole.run["traits"]["y"]["markers_left_out"]

    alone = plm_cluster.scan(x, **given | {"trait": "w"}).scan
    together = result.scan.query("trait == 'w'").reset_index(drop=True)
    pd.testing.assert_frame_equal(alone.iloc[:, 1:], together.iloc[:, 1:], rtol=1e-9)
    for option in ({"plain": True}, {"permutations": 19}):
        assert "exact" not in plm_cluster.scan(x, **given, **option).scan


@pytest.mark.parametrize("command", ["scan", "forward"])
def test_traits_with_the_same_samples_share_passes(command, mode, screened):
    x, pheno, _ = population(1, m=120)
    rng = np.random.default_rng(0)
    others = {f"t{number}": pheno["y"] + rng.normal(size=90) * number for number in range(1, 5)}
    table, options = COMMANDS[command]
    given = {"pheno": pheno.assign(**others), "kinship": kinship(x), "mode": mode} | FIXED | options
    traits = ["z", "y", *others]  # the first has samples of its own
    together = getattr(plm_cluster, command)(x, trait=traits, **given)
    alone = [getattr(plm_cluster, command)(x, trait=trait, **given) for trait in traits]
    expected = pd.concat([getattr(result, table) for result in alone], ignore_index=True)
    pd.testing.assert_frame_equal(getattr(together, table), expected, rtol=1e-9)
    assert together.run["passes"] <= 0.6 * sum(result.run["passes"] for result in alone)


@pytest.mark.parametrize("plain", [False, True])
def test_screened_steps_equal_the_naive_ones(plain, mode, screened):
    for seed, rule in enumerate([RULES["drops"], RULES["a stricter exit"], RULES["given"]]):
        x, pheno, _ = population(seed + 20, n=60, m=32)
        x["twin"] = x["m9"]
        given = {"pheno": pheno, "trait": "z", "steps": 6, "kinship": kinship(x), "plain": plain, "mode": mode}
        models = Models(x, pheno, "z", False, kinship(x), rule.get("condition", ()), refits=not plain)
        assert_steps(plm_cluster.forward(x, **given, **FIXED, **rule), models.stepwise(6, **rule))


def test_a_screen_changes_no_threshold_and_no_count(mode, monkeypatch):
    x, pheno, _ = population(4, m=100)
    x["of_family"] = (pheno["family"] == "F1") * 2.0
    given = {"pheno": pheno, "trait": "y", "kinship": kinship(x), "permutations": 19, "mode": mode} | FIXED
    whole = plm_cluster.forward(x, **given)
    screen_toy_problems(monkeypatch)
    result = plm_cluster.forward(x, **given)
    assert len(whole.permutations) == 19
    pd.testing.assert_frame_equal(result.permutations, whole.permutations, rtol=1e-9)
    left_out = plm_cluster.forward(x, **given | {"permutations": 0}).run["traits"]["y"]["markers_left_out"]
    assert left_out == whole.run["traits"]["y"]["markers_left_out"] and left_out["aliased"]


@pytest.mark.parametrize("bootstrap", [False, True])
def test_resamples_share_one_fit_of_the_variances(bootstrap, mode, screened):
    x, pheno, _ = population(6)
    matrix = kinship(x)
    given = {"pheno": pheno, "trait": "z", "kinship": matrix, "steps": 3, "enter": 1, "bootstrap": bootstrap}
    result = plm_cluster.resample(x, **given, replicates=2, mode=mode, **FIXED)
    ratio = Models(x, pheno, "z", relationship=matrix).ratio
    record = result.run["traits"]["z"]
    assert record["vg"] / record["ve"] == pytest.approx(ratio, rel=1e-5) and ratio > 0.1
    assert set(result.replicates["replicate"]) == {1, 2}
    for replicate, rows in result.replicates.groupby("replicate"):
        draws = result.draws.set_index("id")[f"replicate{replicate}"]
        ids = draws.index.repeat(draws)
        drawn_matrix = pd.DataFrame(matrix.loc[ids, ids].to_numpy())
        models = Models(x.loc[ids].reset_index(drop=True), pheno.loc[ids].reset_index(), "z", False, drawn_matrix)
        models.hold(ratio)
        expected = models.stepwise(3)
        assert rows["marker"].tolist() == [row[1] for row in expected]
        np.testing.assert_allclose(rows["F"], [row[2] for row in expected], rtol=1e-5)


def test_a_continued_selection_has_the_variances_of_every_step(mode, screened, tmp_path, monkeypatch):
    x, pheno, _ = population(21)
    given = {"genotypes": x, "pheno": pheno, "trait": "z", "kinship": kinship(x), "mode": mode} | FIXED
    given |= {"steps": 9, "enter": 1, "exit": 0.02}
    whole = plm_cluster.forward(**given, out=tmp_path / "whole")
    assert "drop" in whole.steps["action"].tolist()
    for n_entries in (2, 1):  # after the third entry, and then after the fifth with its drop
        assert stopped(monkeypatch, n_entries, plm_cluster.forward, **given, out=tmp_path / "run")
    continued = plm_cluster.forward(**given, out=tmp_path / "run")
    assert continued.run["passes"] < whole.run["passes"]
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_a_marker_that_fits_perfectly_keeps_the_variances(mode):
    x, pheno, _ = population(0, missing=0)
    given = {"pheno": pheno.assign(y=x["m5"] * 2), "trait": "y", "kinship": kinship(x), "mode": mode, "quiet": True}
    selected = plm_cluster.forward(x, **given)
    assert selected.steps["marker"].tolist() == ["m5"]
    assert selected.steps["vg"][0] == selected.run["traits"]["y"]["vg"]
    assert list(selected.steps)[-7:-3] == ["twins", "vg", "ve", "heritability"]
    scan = plm_cluster.scan(x, **given).scan.set_index("marker")
    assert scan["F"].idxmax() == "m5" and scan["beta"]["m5"] == pytest.approx(2) and scan["F"].notna().all()


def test_a_small_locus_behind_an_outlier_is_judged_by_the_fit_that_has_the_large_ones(mode):
    rng = np.random.default_rng(1)
    genotypes = rng.binomial(2, rng.beta(2, 2, (20, 600))[np.arange(200) % 20]).astype(float)
    genotypes[:, 0] = np.isin(np.arange(200), [0, 4])  # the outlier and one other carry this allele
    y = rng.normal(size=200) + genotypes[:, [100, 200, 300, 400]] @ [8, 6, 4, 1.2]
    y[0] += 25
    result = plm_cluster.forward(genotypes, pheno=pd.DataFrame({"y": y}), trait="y", mode=mode, quiet=True)
    assert result.run["traits"]["y"]["model"] == "mixed"
    assert result.steps["index"].tolist() == [101, 201, 301, 401]
    assert result.steps["n_passed_over"].tolist() == [0, 0, 0, 1]


@pytest.mark.slow
@pytest.mark.parametrize("is_screened", [False, True])
def test_the_mice_equal_gaston(mice, data, mode, is_screened, monkeypatch):
    if is_screened:
        monkeypatch.setattr("plm_cluster.models.mixed.MOST_UNSCREENED", 0)
    result = plm_cluster.forward(**mice, steps=6, enter=1, mode=mode)
    expected = read_table(data / "models/mlmm_pheno1.steps.tsv").rename(columns={"h2": "heritability"})
    variances = ["vg", "ve", "heritability"]
    null = [result.run["traits"]["pheno1"][name] for name in variances]
    np.testing.assert_allclose(null, expected.loc[0, variances].astype(float), rtol=1e-5)
    assert result.steps["marker"].tolist() == expected["marker"][1:].tolist()
    numbers = ["F", "df_resid", *variances]
    np.testing.assert_allclose(result.steps[numbers].astype(float), expected[numbers][1:], rtol=1e-5)
    np.testing.assert_allclose(result.steps["p"], expected["p"][1:], rtol=1e-4)
    coefficients = read_table(data / "models/mlmm_pheno1.coef.tsv")
    np.testing.assert_allclose(result.model[["beta", "se"]], coefficients[["beta", "se"]], rtol=1e-5)

    expected = read_table(data / "models/exact_reml_scan_pheno1.tsv")
    found = plm_cluster.scan(**mice, mode=mode).scan.set_index("marker").loc[expected["marker"]]
    np.testing.assert_allclose(found[["beta", "se", "F"]], expected[["beta", "se", "F"]], rtol=1e-5)
    np.testing.assert_allclose(found["p"], expected["p"], rtol=1e-4)
