"""`epistasis` beyond its best pairs: conditioning, steps, permutations, loci, placement, files and refusals."""

import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import plm_cluster
from plm_cluster import InputError
from plm_cluster.backends.tiles import is_paired
from plm_cluster.engine.pairs.best import BestPairs, Pairs
from plm_cluster.engine.pairs.blocks import BlockMaker
from plm_cluster.engine.pairs.memory import TileMemory
from plm_cluster.engine.pairs.space import Space
from plm_cluster.methods.pairs.mixed import Mixed
from plm_cluster.run.split import ALL

from . import naive_pairs
from .helpers import assert_refused, keep_candidates, plm, read_store, read_table
from .naive_pairs import assert_same_pairs
from .test_pairs_against_naive import TESTS, population, scan

SMALL = {"m": 40}


def analysed(kind, **size):
    x, pheno = population(kind, **size)
    return x[pheno["y"].notna()], pheno.dropna()


def permuted_within(values, strata, seed, number):
    """The values as a run's permutation of this number has them."""
    keys = np.random.default_rng([seed, 0, number]).random(len(values))
    permuted = values.copy()
    for level in np.unique(strata):
        members = np.flatnonzero(strata == level)
        permuted[members] = values[members[np.argsort(keys[members])]]
    return permuted


@settings(max_examples=60)
@given(st.sets(st.integers(0, 40)), st.sets(st.integers(0, 40)), st.integers(1, 7))
def test_each_pair_belongs_to_one_rank(first, second, n_ranks):
    space = Space(*(np.array(sorted(markers), np.int32) for markers in (first, second)))
    found = [
        tuple(sorted((visitor, owned)))
        for rank in range(n_ranks)
        for owned in space.owned_in(ALL.cut(rank, n_ranks))
        for visitor in space.visitors[is_paired(space.turns(space.visitors), space.turns(np.array([owned])))]
    ]
    assert sorted(found) == sorted({tuple(sorted((a, b))) for a in first for b in second if a != b})
    assert space.n_pairs == len(found)


@pytest.mark.parametrize("first", [range(3000), range(1200), range(0, 3000, 100), range(2500, 4000)])
def test_ranks_are_balanced(first):
    space = Space(np.array(first), np.arange(3000))
    visitors = space.turns(space.visitors)[:, None]
    loads = [is_paired(visitors, space.turns(space.owned_in(ALL.cut(rank, 13)))).sum() for rank in range(13)]
    assert max(loads) < 1.02 * min(loads)


def test_the_best_list_stays_small():
    best = BestPairs(100)
    for start in range(0, 200_000, 1000):
        best.add(Pairs(np.arange(start, start + 1000)[::-1], np.full(1000, 10**6), np.full(1000, 7.0)))
        assert sum(len(part.score) for part in best._parts) <= 100
    assert best.pairs().first.tolist() == list(range(100))


def test_more_than_2_to_the_32_pairs_are_counted(mode):
    """Markers come in 60 kinds, so brute force on those gives the count for all."""
    m = 60 * 1600
    assert Space(*[np.arange(m, dtype=np.int32)] * 2).n_pairs == 4_607_952_000
    if mode == "cpu":
        pytest.skip("a CPU takes minutes")
    x, pheno = analysed("inbred", m=61)
    x = np.delete(x, 5, axis=1)[:48]
    y = pheno["y"].to_numpy()[:48]
    expected = naive_pairs.linear(x, y, np.ones((48, 1)))
    result = plm_cluster.epistasis(np.tile(x, 1600), pheno=y, top=5, plain=True, mode=mode, quiet=True)
    assert result.run["pairs_tested"] == len(expected) * 1600**2 > 2**32
    assert result.run["ranks"][0]["pairs"] == 4_607_952_000
    assert result.pairs["stat"].tolist() == pytest.approx([expected["stat"][0]] * 5)


@pytest.mark.parametrize(
    ("data_options", "options"),
    [
        ({"dosages": True}, {}),
        ({"dosages": True, "design": "nam", "missing": 0.02}, {"factors": "family", "covariates": "a,b"}),
        ({"missing": 0.02}, {"covariates": "a,b", "permutations": 3}),
        ({}, {"test": "genotype-full"}),
        ({"missing": 0.02}, {"test": "genotype-interaction", "permutations": 2}),
    ],
)
def test_coarse_planes_change_nothing(data_options, options, mode, monkeypatch, tmp_path):
    """In tiles of full size, for which a GPU chooses between its two kinds of plane."""
    if mode == "cpu":
        pytest.skip("only a GPU has coarse planes")
    plm_cluster.simulate(**{"design": "panel"} | data_options, markers=20_000, samples=700, quiet=True, out=tmp_path)
    pheno = read_table(tmp_path / "pheno.tsv").set_index("id")
    pheno[["a", "b"]] = np.random.default_rng(0).standard_t(5, (700, 2))
    results = []
    for coarse in ("0", "1", ""):
        monkeypatch.setenv("PLM_COARSE", coarse)
        results.append(
            plm_cluster.epistasis(
                tmp_path / "genotypes.h5", pheno=pheno, trait="trait", top=200, mode=mode, quiet=True, **options
            )
        )
        assert results[-1].pairs.equals(results[0].pairs)
        assert results[-1].permutations.equals(results[0].permutations)
        assert results[-1].run["traits"] == results[0].run["traits"]


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.slow
def test_null_p_values_are_uniform(test):
    random = np.random.default_rng(5)
    family = random.integers(3, size=400)
    x = random.binomial(2, random.uniform(0.2, 0.8, (3, 90))[family]).astype(float)
    pheno = pd.DataFrame({"y": 2 * family + random.standard_normal(400), "family": family})
    if test == "genotype-full":  # its pairs share their markers' main effects, so each marker is taken once
        found = plm_cluster.epistasis(x, pheno=pheno, factors="family", test=test, top=5000, quiet=True).pairs
        assert stats.kstest(found.query("index2 == index1 + 45")["p"], "uniform").pvalue > 0.01
        return
    result = plm_cluster.epistasis(x, pheno=pheno, factors="family", test=test, top=5000, quiet=True)
    assert len(result.pairs) == 4005
    assert stats.kstest(result.pairs["p"], "uniform").statistic < 0.03
    median = stats.chi2.isf(result.pairs["p"].median(), 1) / stats.chi2.median(1)
    assert result.run["traits"]["y"]["inflation"] == pytest.approx(median, abs=0.03)
    assert not any("inflation" in warning for warning in result.run["warnings"])
    raw = plm_cluster.epistasis(x, pheno=pheno, trait="y", condition="none", test=test, top=1, quiet=True)
    [warning] = [text for text in raw.run["warnings"] if "inflation factor" in text]
    assert "--factors" in warning and "--kinship" in warning
    pheno["half"] = np.arange(400) % 2
    partly = plm_cluster.epistasis(
        x, pheno=pheno, trait="y", factors="half", condition="none", test=test, top=1, quiet=True
    )
    [warning] = [text for text in partly.run["warnings"] if "inflation factor" in text]
    assert "--factors" not in warning and "--condition" in warning


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    options = {"markers": 1200, "samples": 1000, "qtl": 2, "pairs": 3, "heritability": 0.5, "missing": 0.01}
    return plm_cluster.simulate(design="panel", seed=3, **options, quiet=True, out=tmp_path_factory.mktemp("planted"))


def test_planted_pairs_lead_the_loci_and_are_selected(planted, mode, tmp_path):
    given = {"pheno": planted / "pheno.tsv", "trait": "trait", "mode": mode, "quiet": True}
    result = plm_cluster.epistasis(
        planted / "genotypes.h5", pair_steps=9, max_p=1e-9, max_ld=0.05, out=tmp_path, **given
    )
    truth = read_table(planted / "truth.tsv").dropna()
    planted_pairs = {frozenset(pair) for pair in truth[["marker", "marker2"]].to_numpy()}
    assert len(planted_pairs) == 3
    assert {frozenset(pair) for pair in result.pair_steps[["marker1", "marker2"]].to_numpy()} == planted_pairs
    assert planted_pairs <= {frozenset(pair) for pair in result.loci[["marker1", "marker2"]].to_numpy()}
    assert result.loci["n_pairs"].tolist() == result.pairs.groupby("locus").size().tolist()
    assert len(result.loci) < len(result.pairs)
    for name in ("pairs", "loci", "pair_steps"):
        written = read_table(tmp_path / f"{name}.tsv")
        table = getattr(result, name)
        assert list(written) == list(table)
        np.testing.assert_allclose(written[["stat", "p"]], table[["stat", "p"]], rtol=1e-11)
    assert json.loads((tmp_path / "run.json").read_text()) == result.run

    dosages, _ = read_store(planted / "genotypes.h5")
    best = result.pairs.iloc[0]
    y = read_table(planted / "pheno.tsv").set_index("id")["trait"]
    cells = y.groupby([dosages[best["marker1"]], dosages[best["marker2"]]]).agg(["size", "mean"])
    for (a, b), (size, mean) in cells.iterrows():
        assert (best[f"n_{a:.0f}{b:.0f}"], best[f"mean_{a:.0f}{b:.0f}"]) == pytest.approx((size, mean))
    near = result.pairs.query("chrom1 == chrom2")
    assert result.pairs["distance"].dropna().tolist() == (near["pos2"] - near["pos1"]).tolist() != []


@pytest.mark.parametrize("test", TESTS[::2])
def test_placement_changes_nothing(planted, test, mode):
    given = {"pheno": planted / "pheno.tsv", "trait": "trait", "test": test, "top": 50, "quiet": True}
    given["min_maf"] = 0.35 if mode == "cpu" else 0.2  # a GPU needs more markers to overflow
    whole = plm_cluster.epistasis(planted / "genotypes.h5", mode=mode, **given)
    on_cpu = whole if mode == "cpu" else plm_cluster.epistasis(planted / "genotypes.h5", mode="cpu", **given)
    capped = plm_cluster.epistasis(
        planted / "genotypes.h5",
        mode="cpu" if mode == "cpu" else "auto",
        **given,
        host_memory="120K",
        device_memory="100K",
    )
    (rank,) = capped.run["ranks"]

    assert rank["markers_in_store"] and rank["markers_on_host"]
    assert rank["mode"] == ("cpu" if mode == "cpu" else "hybrid")
    assert capped.pairs.equals(whole.pairs)
    assert capped.loci.equals(whole.loci)
    assert capped.run["pairs_tested"] == whole.run["pairs_tested"] == on_cpu.run["pairs_tested"]
    for table in ("pairs", "loci"):  # a GPU adds up the samples of a refit in another order
        pd.testing.assert_frame_equal(getattr(capped, table), getattr(on_cpu, table), rtol=1e-11, atol=1e-14)


def test_a_gpu_with_no_room_for_its_blocks_describes_them_once(planted, mode, monkeypatch):
    if mode == "cpu":
        pytest.skip("the CPU does not wait for a description")
    made = Counter()
    described = Counter()

    def count_calls(name, counter):
        method = getattr(BlockMaker, name)

        def counted(maker, indices, *given, **named):
            counter[maker, indices.tobytes()] += 1
            return method(maker, indices, *given, **named)

        monkeypatch.setattr(BlockMaker, name, counted)

    monkeypatch.setattr(TileMemory, "_wanted_block", lambda *_: 128)
    count_calls("blocks", made)
    count_calls("_traces", described)
    given = {"pheno": planted / "pheno.tsv", "trait": "trait", "plain": True, "quiet": True}
    plm_cluster.epistasis(planted / "genotypes.h5", device_memory="100K", **given)

    assert max(made.values()) > 2
    assert max(described.values()) <= 2  # once as visitors, and once as owned markers


def test_a_tagged_additive_locus_fails_the_retest():
    """Two markers each tag an additive locus. Together they tag it better, which looks like an interaction."""
    random = np.random.default_rng(2)
    haplotypes = random.choice(4, (2, 3000), p=[0.4, 0.2, 0.2, 0.2])
    a = (haplotypes & 1).sum(axis=0)
    b = (haplotypes >> 1).sum(axis=0)
    x = np.column_stack([a, (haplotypes == 3).sum(axis=0), b, random.binomial(2, 0.4, (3000, 2))])
    y = x[:, 1] + 0.5 * (x[:, 3] - 0.8) * (x[:, 4] - 0.8) + 0.5 * random.standard_normal(3000)
    places = pd.DataFrame({"marker": list("aqbcd"), "chrom": [1, 1, 1, 2, 3], "pos": [100, 200, 300, 100, 100]})
    result = plm_cluster.epistasis(
        pd.DataFrame(x, columns=list("aqbcd")), pheno=y, map=places, exclude=["q"], window=150, plain=True, quiet=True
    )
    loci = result.loci.set_index(["marker1", "marker2"])
    phantom = loci.loc["a", "b"]
    real = loci.loc["c", "d"]
    assert phantom["p"] < 1e-20 and phantom["p_given"] > 0.01 and phantom["given_marker1"] == "q"
    assert real["p"] < 1e-20 and real[["p_given", "given_marker1"]].isna().all()
    given_q = naive_pairs.linear(x[:, [0, 2]].astype(float), y, naive_pairs.design(3000, [x[:, 1]]))
    assert phantom["stat_given"] == pytest.approx(given_q["stat"][0])


@pytest.mark.parametrize("test", TESTS[::2])
def test_pair_steps_equal_naive_selection(test, mode):
    x, pheno = analysed("outbred", m=30)
    y = pheno["y"].to_numpy()
    fixed = naive_pairs.design(len(x), [pheno["age"]])
    steps = scan("outbred", test, mode, {"m": 30}, covariates="age", pair_steps=3).pair_steps
    for step in range(3):
        expected = naive_pairs.pairs(test, x, y, fixed)[:1]
        assert_same_pairs(steps[step : step + 1], expected)
        a = x[:, expected["index1"][0] - 1]
        b = x[:, expected["index2"][0] - 1]
        if test == "linear":
            fixed = naive_pairs.design(len(x), [*fixed.T, a, b, a * b])
        else:
            fixed = naive_pairs.design(len(x), fixed.T, [3 * a + b])
        assert steps["rss"][step] == pytest.approx((naive_pairs.without(y, naive_pairs.basis(fixed)) ** 2).sum())


@pytest.mark.parametrize(("test", "n"), [("linear", 39), ("genotype-interaction", 5)])
def test_each_permutation_equals_its_own_scan(test, n, mode):
    x, pheno = analysed("missing", m=28)
    fixed = naive_pairs.design(len(x), [pheno["age"]])
    strata = pheno["batch"].to_numpy()
    options = {"covariates": "age", "permutations": n, "permute_within": "batch", "seed": 4}
    result = scan("missing", test, mode, {"m": 28}, **options)
    residual = naive_pairs.without(pheno["y"].to_numpy(), naive_pairs.basis(fixed))
    for number in (1, n):
        permuted = permuted_within(residual, strata, seed=4, number=number)
        best = naive_pairs.pairs(test, x, permuted, fixed)["neg_log10_p"][0]
        assert result.permutations["neg_log10_p"][number - 1] == pytest.approx(best, rel=1e-9)
    least = result.permutations["p"].to_numpy()
    assert result.pairs["p_adjusted"].tolist() == [(1 + (least <= p).sum()) / (n + 1) for p in result.pairs["p"]]
    assert result.run["traits"]["y"]["permutation_p"] == (pytest.approx(np.sort(least)[1]) if n == 39 else None)
    unpermuted = scan("missing", test, mode, {"m": 28}, covariates="age").pairs
    assert result.pairs.iloc[:20, :20].equals(unpermuted.iloc[:20, :20])


def test_conditioning_on_a_forward_run(mode, tmp_path):
    x, pheno = population("missing", **SMALL)
    names = [f"=m{number}" for number in range(40)]  # which tables write with an apostrophe
    frame = pd.DataFrame(x, columns=names)
    given = {"pheno": pheno, "trait": "y", "plain": True, "mode": mode, "quiet": True}
    chosen = plm_cluster.forward(frame, steps=3, enter=1, out=tmp_path, **given).steps["index"] - 1
    x, complete = analysed("missing", **SMALL)
    fixed = naive_pairs.design(len(x), naive_pairs.imputed(x)[:, chosen].T)
    expected = naive_pairs.linear(x, complete["y"].to_numpy(), fixed)
    result = plm_cluster.epistasis(frame, condition=tmp_path, **given)
    assert_same_pairs(result.pairs, expected)
    assert {"option": "condition", "path": str(tmp_path / "model.tsv")}.items() <= result.run["inputs"][-1].items()
    backwards = plm_cluster.epistasis(frame[names[::-1]], condition=tmp_path, top=1, **given)
    assert backwards.run["traits"]["y"]["conditioned_on"] == (40 - chosen).tolist()
    with pytest.raises(InputError, match="is not in these genotypes"):
        plm_cluster.epistasis(frame.drop(columns=names[chosen[1]]), condition=tmp_path, **given)
    with pytest.raises(InputError, match='no model for "age"'):
        plm_cluster.epistasis(frame, condition=tmp_path, **given | {"trait": "age"})


def test_rounded_dosages_are_calls(mode):
    x, pheno = population("dosages missing", **SMALL)
    given = {"pheno": pheno, "trait": "y", "test": "genotype-full", "condition": "none", "mode": mode, "quiet": True}
    rounded = plm_cluster.epistasis(x, round_dosages=True, **given)
    assert rounded.pairs.equals(plm_cluster.epistasis(np.rint(x), **given).pairs)
    wider = np.where(x == 0, -0.02, np.where(x == 2, 2.02, x))
    as_linear = given | {"test": "linear"}
    assert plm_cluster.epistasis(wider, round_dosages=True, **as_linear).pairs.equals(
        plm_cluster.epistasis(np.rint(x), **as_linear).pairs
    )
    with pytest.raises(InputError, match="Add --round-dosages"):
        plm_cluster.epistasis(x, **given)
    with pytest.raises(InputError, match="range from 0 to 4"):
        plm_cluster.epistasis(2 * x, round_dosages=True, **given)


def test_each_trait_has_its_own_samples(mode):
    x, pheno = population("rare", **SMALL)
    both = plm_cluster.epistasis(x, pheno=pheno, trait="y,age", top=10, mode=mode, quiet=True)
    alone = [plm_cluster.epistasis(x, pheno=pheno, trait=t, top=10, mode=mode, quiet=True) for t in ("y", "age")]
    assert both.pairs.equals(pd.concat([result.pairs for result in alone], ignore_index=True))
    assert both.run["pairs_tested"] == sum(result.run["pairs_tested"] for result in alone)


def test_a_perfect_pair_and_no_pair_at_all():
    x, _ = population("outbred", **SMALL)
    result = plm_cluster.epistasis(x, pheno=x[:, 2] * x[:, 9], pair_steps=2, quiet=True)
    assert result.pair_steps[["index1", "index2"]].to_numpy().tolist() == [[3, 10]]
    assert result.pairs["neg_log10_p_nominal"][0] > 1000
    assert any("fitted perfectly by 1 pair" in warning for warning in result.run["warnings"])
    for options in ({"max_p": 1e-30}, {"min_cell": 1000}):
        nothing = scan("outbred", "linear", "cpu", SMALL, pair_steps=1, permutations=1, plain=False, **options)
        assert nothing.pairs.empty and nothing.loci.empty and nothing.pair_steps.empty
        assert nothing.pairs.dtypes.equals(result.pairs.dtypes)


def test_a_trait_with_no_pairs_does_not_cost_the_others():
    x, pheno = population("rare", **SMALL)
    pheno = pheno.assign(z=pheno["age"].where(x[:, :3].sum(axis=1) == 0))
    result = plm_cluster.epistasis(x[:, :3], pheno=pheno, trait="y,z,age", test="genotype-full", quiet=True)
    assert set(result.pairs["trait"]) == {"y", "age"}
    assert any("z has no pair to test" in warning for warning in result.run["warnings"])


def test_pairs_that_covariates_alias_are_counted_so():
    x, pheno = population("outbred", m=28, n=24)
    pheno = pheno.assign(plot=np.arange(24) // 2)
    result = plm_cluster.epistasis(
        x, pheno=pheno, trait="y", factors="plot", covariates="age,tag,batch,family", test="genotype-full", quiet=True
    )
    assert 0 < result.run["pairs_tested"] == len(result.pairs) < 27 * 26 // 2
    assert result.run["traits"]["y"]["pairs_left_out"]["aliased"] == 27 * 26 // 2 - len(result.pairs)


def test_rows_that_rest_on_imputed_dosages_are_pointed_out():
    warnings = scan("rare dosages missing", "linear", "cpu", SMALL).run["warnings"]
    assert any("rests on fractions or on missing calls" in warning for warning in warnings)


def test_a_shallow_approximate_screen_is_widened_or_reported(monkeypatch):
    result = scan("outbred", "genotype-full", "cpu", SMALL, factors="family", top=20, candidates=25)
    assert result.run["traits"]["y"]["candidates"] == 25
    assert any("Raise --candidates" in warning for warning in result.run["warnings"])
    whole = scan("outbred", "genotype-full", "cpu", SMALL, factors="family", top=20)
    keep_candidates(monkeypatch, 25)
    widened = scan("outbred", "genotype-full", "cpu", SMALL, factors="family", top=20)
    assert widened.pairs.equals(whole.pairs) and not result.pairs.equals(whole.pairs)
    assert widened.run["traits"]["y"]["candidates"] in (125, 625)


def test_a_rescan_refits_no_candidate_again(monkeypatch):
    fitted = []
    fit = Mixed.fit

    def noted(statistic, first, second, trait=0):
        fitted.extend(zip(first, second, strict=True))
        return fit(statistic, first, second, trait)

    rng = np.random.default_rng(0)
    genotypes = rng.integers(3, size=(90, 40))
    given = {"pheno": rng.normal(size=90), "kinship": np.corrcoef(genotypes), "top": 20, "mode": "cpu", "quiet": True}
    monkeypatch.setattr(Mixed, "fit", noted)
    at_once = plm_cluster.epistasis(genotypes, candidates=125, **given)
    fitted_at_once = sorted(fitted)
    fitted.clear()
    keep_candidates(monkeypatch, 25)
    widened = plm_cluster.epistasis(genotypes, **given)
    pd.testing.assert_frame_equal(widened.pairs, at_once.pairs, rtol=1e-9)
    assert widened.run["traits"]["trait"]["candidates"] == 125
    assert fitted and not Counter(fitted) - Counter(fitted_at_once)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_distance": 10}, "needs chromosomes and positions"),
        ({"set1": ["nothing"]}, "No name in --set1 matches"),
        ({"set1": ["3"], "set2": ["3"]}, "has no pair to test"),
        ({"extract": ["3", "5"]}, "leave 1 varying marker"),
        ({"permute_within": "family"}, "needs --permutations"),
        ({"permute_within": "famly", "permutations": 5}, 'Did you mean "family"'),
        ({"permute_within": "age", "permutations": 5}, "nothing would be permuted"),
        ({"condition": "."}, "holds no finished run"),
        ({"keep": ["1", "2", "3", "4"]}, "too few degrees of freedom"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        scan("outbred", "linear", "cpu", SMALL, **options)


def test_the_command(planted, tmp_path):
    (tmp_path / "set.txt").write_bytes(b"\xef\xbb\xbfm3\r\nm700\r\nm9999\r\n")
    command = ["epistasis", planted / "genotypes.h5", "--pheno", planted / "pheno.tsv", "--set1", tmp_path / "set.txt"]
    dry = plm_cluster.epistasis(command[1], pheno=command[3], set1=command[5], dry_run=True, quiet=True)
    assert dry.run["pairs"] == 2 * 1200 - 3 and dry.pairs.empty
    done = plm(*command, "--permutations", 19, "--top", 5, "-o", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    assert '"m9999"' in done.stderr
    for phrase in ("Bonferroni threshold", "from 19 permutations", "Main loci: forward selection", "Inflation factor"):
        assert phrase in done.stdout
    files = {path.name for path in (tmp_path / "out").iterdir()}
    assert files == {
        "pairs.tsv",
        "loci.tsv",
        "permutations.tsv",
        "left_out.tsv",
        "plots.json.gz",
        "run.json",
        "run.log",
    }
    assert_refused(plm(*command, "--condition", tmp_path / "out", "-o", tmp_path / "other"), "a run of `plm epistasis`")
