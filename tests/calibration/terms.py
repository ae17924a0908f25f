"""False hits of --coding and --interact, among 500 unlinked markers. A hit passes Bonferroni's threshold."""

import numpy as np
import pandas as pd

import plm_cluster

from .row import LEVEL, for_dear_rows, null_row, power_row

N_TESTED = 500
TESTED = [f"m{number}" for number in range(N_TESTED)]
SITE_SDS = np.array([1, 1.5, 2.5, 4])


def rows(n_traits, folder):
    n_few = for_dear_rows(n_traits)
    yield from dominance(n_few)
    yield from sexes_and_families(n_few)
    n_fewest = n_traits if n_few == n_traits else n_few // 3
    yield from sites(n_fewest)
    yield from relatives(n_fewest)


def results(calls, terms, traits, command=plm_cluster.scan, **options):
    """With default options and with --plain. `terms` has a row for each row of `traits`, and an id."""
    genotypes = pd.DataFrame(calls).add_prefix("m").add_prefix("s", axis=0)
    pheno = terms.assign(id="s" + terms["id"].astype(str)).join(pd.DataFrame(traits).add_prefix("t"))
    given = {"pheno": pheno, "trait": [f"t{number}" for number in range(traits.shape[1])], "extract": TESTED}
    given |= {"max_p": LEVEL / N_TESTED} if command is plm_cluster.scan else {"steps": 1}
    return [command(genotypes, plain=plain, quiet=True, **given, **options) for plain in (False, True)]


def hits(*arguments, **options):
    records = (result.run["traits"].values() for result in results(*arguments, **options))
    return [[bool(record.get("n_bonferroni") or record.get("steps")) for record in each] for each in records]


def dominance(n_traits):
    rng = np.random.default_rng(1)
    calls = rng.binomial(2, np.geomspace(0.03, 0.5, N_TESTED), (1000, N_TESTED))
    terms = pd.DataFrame({"id": range(1000)})
    noise = rng.normal(size=(1000, n_traits))
    given = {"coding": "dominance", "kinship": "none"}
    locus = calls[:, [300]]
    yield null_row(
        "`dominance`, MAF from 0.03: a large additive locus", *hits(calls, terms, noise + 2 * locus, **given)
    )
    yield null_row("The same: lognormal errors", *hits(calls, terms, np.exp(noise), **given), is_fault=True)
    spread = noise * 2.0**locus
    yield null_row("The same: each copy of an allele doubles the SD", *hits(calls, terms, spread, **given), True)
    given["coding"] = "genotypic"
    selected = hits(calls, terms, np.exp(noise), plm_cluster.forward, **given)
    yield null_row("`forward --coding genotypic`: lognormal errors", *selected, is_fault=True)
    scans = (result.scan for result in results(calls, terms, noise + 0.29 * (calls[:, [-1]] == 1), **given))
    found = [np.isin([f"t{t}" for t in range(n_traits)], scan["trait"][scan["index"] == N_TESTED]) for scan in scans]
    yield power_row("Power of `genotypic` for an overdominant locus of 2%", *found, most_loss=0.1)


def sexes_and_families(n_traits):
    rng = np.random.default_rng(2)
    calls = rng.binomial(2, np.geomspace(0.05, 0.5, N_TESTED), (1000, N_TESTED))
    terms = pd.DataFrame({"id": range(1000), "sex": np.arange(1000) // 800, "family": np.arange(1000) % 5})
    noise = rng.normal(size=(1000, n_traits))
    given = {"interact": "sex", "kinship": "none"}
    uneven = noise * (1 + terms[["sex"]].to_numpy()) + calls[:, [-1]]
    case = "Marker x sex: a fifth of the samples have twice the SD, and one locus acts alike"
    yield null_row(case, *hits(calls, terms, uneven, **given), is_fault=True)
    yield null_row("The same: lognormal errors", *hits(calls, terms, np.exp(noise), **given), is_fault=True)
    uneven = noise * np.geomspace(1, 3, 5)[terms[["family"]]]
    found = hits(calls, terms, uneven, **given | {"interact": "family"})
    yield null_row("Marker x family: five with SDs from 1 to 3", *found, is_fault=True)


def plots_of(rng, n_lines, lost):
    lines, sites = np.nonzero(rng.random((n_lines, len(SITE_SDS))) >= lost)
    return pd.DataFrame({"id": lines, "site": sites})


def sites(n_traits):
    """Two of the four sites share more than the others do."""
    rng = np.random.default_rng(3)
    calls = 2 * rng.binomial(1, np.geomspace(0.03, 0.5, N_TESTED), (300, N_TESTED))
    plots = plots_of(rng, 300, lost=0.2)
    of_lines, of_pair = rng.normal(size=(2, 300, n_traits))[:, plots["id"]]
    noise = (of_lines + of_pair * (plots[["site"]].to_numpy() < 2) + rng.normal(size=of_lines.shape)) / 1.5
    sds = SITE_SDS[plots[["site"]]]
    given = {"interact": "site", "kinship": "none"}
    case = "Marker x site: 300 lines at four sites with SDs from 1 to 4, and a fifth of the plots lost"
    yield null_row(case, *hits(calls, plots, noise * sds, **given))
    alike = noise * sds + calls[plots["id"]][:, [-1]]
    yield null_row("The same, with a large locus that acts alike at all", *hits(calls, plots, alike, **given))
    yield null_row("The same: lognormal", *hits(calls, plots, np.exp(noise) * sds, **given), is_fault=True)


def relatives(n_traits):
    """Sibships of ten, with polygenes among 500 more markers."""
    rng = np.random.default_rng(4)

    def sibships(n):
        parents = (rng.random((2, 2, n // 10, 2 * N_TESTED)) < 0.3).repeat(10, axis=2)
        return np.where(rng.random(parents[0].shape) < 0.5, *parents).sum(axis=0)

    def polygenes(columns, *shape):
        effects = np.tensordot(columns[:, N_TESTED:], rng.normal(size=(N_TESTED, *shape, n_traits)), axes=1)
        return (effects - effects.mean(axis=0)) / effects.std(axis=0)

    calls = sibships(400)
    terms = pd.DataFrame({"id": range(400), "sex": np.arange(400) % 2})
    noise = rng.normal(size=(400, n_traits))
    traits = polygenes(calls) + 0.7 * polygenes(calls == 1) + noise
    yield null_row("Sibships, `dominance`: polygenes with dominance", *hits(calls, terms, traits, coding="dominance"))
    traits = polygenes(calls) + 1.5 * polygenes(calls, 2)[terms["id"], terms["sex"]] + noise
    yield null_row(
        "Sibships, marker x sex: each has polygenes of its own", *hits(calls, terms, traits, interact="sex"), True
    )

    calls = sibships(150)
    plots = plots_of(rng, 150, lost=0.2).query("site < 3").reset_index(drop=True)
    genetic = polygenes(calls)[plots["id"]] + 1.5 * polygenes(calls, 3)[plots["id"], plots["site"]]
    traits = (genetic + rng.normal(size=genetic.shape)) * SITE_SDS[plots[["site"]]]
    case = "Sibships, marker x site: three that differ in SD, each with polygenes of its own"
    yield null_row(case, *hits(calls, plots, traits, interact="site"), is_fault=True)
