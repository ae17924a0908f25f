"""Intervals and credible sets on the real genotypes of mice, NAM and maize, with simulated traits.

A trait has four loci on different chromosomes. With a kinship, a fifth of its variance is also polygenic.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

import plm_cluster

from ..conftest import DATA
from ..helpers import read_store
from .row import FULL_DRAW, Row

LEAST_SHARE = 0.9
POLYGENIC = 0.2


class Panel(NamedTuple):
    name: str
    path: str
    shares: tuple[float, ...]  # of the variance, that a trait's loci have
    most_width: float  # in Mb
    has_kinship: bool
    n_traits: int  # of a full draw


PANELS = [
    Panel("Maize", "maize/mdp_genotype.hmp.txt.gz", (0.1, 0.12, 0.15, 0.25), 7, False, 150),
    Panel("Maize", "maize/mdp_genotype.hmp.txt.gz", (0.1, 0.12, 0.15, 0.25), 7, True, 150),
    Panel("Mice", "mice/mouse_hs1940.bed", (0.02, 0.03, 0.05, 0.15), 6, False, 50),
    Panel("Mice", "mice/mouse_hs1940.bed", (0.02, 0.03, 0.05, 0.15), 6, True, 50),
    Panel("NAM", "nam/nam25_genotypes.tsv.gz", (0.02, 0.03, 0.05, 0.15), 10, False, 50),
    Panel("NAM", "nam/nam25_genotypes.tsv.gz", (0.02, 0.03, 0.05, 0.15), 10, True, 30),
]


def rows(n_traits, folder):
    """A small draw has only the maize, whose runs are quick. Without the public data there are no rows."""
    if not (DATA / "cases.json").exists():
        return
    for seed, panel in enumerate(PANELS if n_traits >= FULL_DRAW else PANELS[:2]):
        yield from rows_of(panel, panel.n_traits * n_traits // FULL_DRAW, seed, folder / str(seed))


def rows_of(panel, n_traits, seed, folder):
    folder.mkdir()
    study = Study(panel, n_traits, np.random.default_rng(seed), folder)
    name = f"{panel.name}, {'with' if panel.has_kinship else 'no'} kinship"

    untyped = study.options | {"exclude": study.hidden}
    model = plm_cluster.forward(**untyped, support=True).model.dropna(subset="support_start")
    covers, widths = study.coverage(model.rename(columns={"support_start": "start", "support_end": "end"}))
    plain = plm_cluster.forward(**untyped, support=True, plain=True).model.dropna(subset="support_start")
    covers_plainly, _ = study.coverage(plain.rename(columns={"support_start": "start", "support_end": "end"}))
    is_right = is_enough(covers) and np.median(widths) <= panel.most_width * (1 if n_traits >= panel.n_traits else 2)
    case = f"{name}: `--support` (median {np.median(widths):.1f} Mb) covers a locus that is not typed"
    yield Row(case, len(covers), np.mean(covers), np.mean(covers_plainly), is_right)

    if not (panel.has_kinship or panel.name == "NAM"):  # nearly all of such a scan's loci would be false
        return
    half = study.options["trait"][: n_traits // 2]
    plm_cluster.scan(**study.options | {"trait": half}, max_p=1e-3, out=folder / "scan")
    sets = plm_cluster.loci(folder / "scan", threads=1, quiet=True).credible
    causal = set(zip(study.loci["trait"], study.loci["index"], strict=True))
    sets["is_causal"] = [key in causal for key in zip(sets["trait"], sets["index"], strict=True)]
    by_set = sets.groupby(["trait", "locus", "set"])["is_causal"]
    case = f"{name}: a credible set (median {by_set.size().median():.0f}) holds a typed causal marker"
    yield Row(case, len(by_set), by_set.any().mean(), None, is_enough(by_set.any()))


def is_enough(flags):
    """The share must be reached in a full draw. A small one must not be clearly below it."""
    least = LEAST_SHARE if len(flags) > FULL_DRAW / 3 else stats.binom.ppf(0.005, len(flags), LEAST_SHARE) / len(flags)
    return len(flags) >= 10 and np.mean(flags) >= least


class Study:
    """The causal markers come from a pool of 3% of the common ones. Those and their twins are `hidden`."""

    def __init__(self, panel, n_traits, rng, folder):
        store = folder / "genotypes.h5"
        plm_cluster.convert(DATA / panel.path, map=places_of(panel), out=store, quiet=True)
        x, places = read_store(store)
        is_common = (x.mean() / 2 - 0.5).abs().to_numpy() <= 0.45
        family = pd.Series(x.index.str[:4] if panel.name == "NAM" else "all", x.index, name="family")
        self._x = (x - x.groupby(family).transform("mean")).fillna(0).to_numpy(np.float32)
        self._x = self._x / self._x.std(axis=0).clip(1e-6)
        common = np.flatnonzero(is_common & (places["pos"] > 0))
        pool = rng.choice(common, len(common) * 3 // 100, replace=False)
        self.hidden = x.columns[(np.abs(self._x[:, pool].T @ self._x) > 0.99999 * len(x)).any(axis=0)].tolist()

        traits = {}
        loci = []
        for trait in map(str, range(n_traits)):
            markers = places.iloc[rng.permutation(pool)].drop_duplicates("chrom")[:4]
            background = self._x[:, common] @ rng.normal(size=len(common))
            polygenic = POLYGENIC * panel.has_kinship
            traits[trait] = self._x[:, markers.index] @ np.sqrt(panel.shares)
            traits[trait] += background / background.std() * polygenic**0.5
            traits[trait] += rng.normal(size=len(x)) * (1 - sum(panel.shares) - polygenic) ** 0.5
            loci.append(markers[["chrom", "pos"]].assign(trait=trait, index=markers.index + 1))
        self.loci = pd.concat(loci)
        pd.DataFrame(traits, x.index).join(family).to_csv(folder / "traits.tsv", sep="\t", index_label="id")

        self.options = {"genotypes": store, "pheno": folder / "traits.tsv", "trait": list(traits), "quiet": True}
        self.options |= {"factors": "family"} if panel.name == "NAM" else {}
        self.options["kinship"] = "none"
        if panel.has_kinship:
            plm_cluster.kinship(store, exclude=self.hidden, components=0, out=folder / "kinship", quiet=True)
            self.options["kinship"] = folder / "kinship"

    def coverage(self, found):
        """Whether each locus that was found is covered, and how widely, by the selected marker in closest LD."""
        both = self.loci.merge(found.astype({"chrom": str}), on=["trait", "chrom"], suffixes=("", "_found"))
        products = self._x[:, both["index"] - 1] * self._x[:, both["index_found"].astype(int) - 1]
        best = (
            both.assign(r=np.abs(products.mean(axis=0)))
            .sort_values("r")
            .drop_duplicates(["trait", "chrom"], keep="last")
        )
        return best["pos"].between(best["start"], best["end"]).to_numpy(bool), (best["end"] - best["start"]) / 1e6


def places_of(panel):
    """NAM's markers are named for their places."""
    if panel.name != "NAM":
        return None
    names = pd.read_csv(DATA / panel.path, sep="\t", index_col=0, nrows=0).columns
    return names.to_series().str.extract(r"S(?P<chrom>\d+)_(?P<pos>\d+)")
