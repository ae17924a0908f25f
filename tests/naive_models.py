"""Mixed, nested and stepwise models the slow and obvious way, and a small population with families to try them on."""

import itertools
import math

import numpy as np
import pandas as pd
from scipy import linalg, optimize, special

FIXED = {"factors": "family", "covariates": "age", "quiet": True}  # the options for the fixed effects of `Models`


def population(seed, n=90, m=40, n_families=3, missing=0.03):
    """Genotypes with linkage, a table with two traits, a family and a covariate, and a map of two chromosomes."""
    rng = np.random.default_rng(seed)
    family = np.sort(rng.integers(n_families, size=n))
    switches = rng.random((2, n, m)) < np.where(np.arange(m) % (m // 2), 0.15, 0.5)
    calls = (switches.cumsum(axis=2) % 2).sum(axis=0)
    calls = calls * (rng.random((n_families, m)) < 0.85)[family]
    pheno = pd.DataFrame({"family": [f"F{number}" for number in family], "age": rng.normal(size=n)})
    for trait in ("y", "z"):
        pheno[trait] = calls[:, rng.choice(m, 5, False)] @ rng.normal(0, 0.7, 5) + family + rng.normal(size=n)
    pheno.loc[:3, "z"] = np.nan
    x = pd.DataFrame(np.where(rng.random((n, m)) < missing, np.nan, calls), columns=[f"m{j}" for j in range(m)])
    ids = [f"s{i}" for i in range(n)]
    places = pd.DataFrame({"chrom": np.arange(m) // (m // 2) + 1, "pos": 100 * (1 + np.arange(m))}, x.columns)
    return x.set_axis(ids), pheno.set_axis(ids), places


def imputed(x):
    return x.where(x.notna(), x.mean().fillna(0), axis=1)


def kinship(x):
    centred = imputed(x)
    centred -= centred.mean()
    return centred @ centred.T / (centred.std() > 0).sum()


def double_centred(matrix):
    """A square matrix less the means of its rows and of its columns, as an array."""
    centring = np.eye(len(matrix)) - 1 / len(matrix)
    return centring @ np.asarray(matrix) @ centring


class Models:
    """Of one trait, on the family, the age and some markers."""

    def __init__(self, x, pheno, trait, nest=False, relationship=None, condition=(), refits=False):
        pheno = pheno.dropna(subset=trait)
        self.x = imputed(x.loc[pheno.index])
        self.n = len(pheno)
        self.nest = nest
        self.columns = dict(zip(self.x, self.x.to_numpy().T[:, :, None], strict=True))
        self.families = pd.get_dummies(pheno["family"]).to_numpy(float)
        self.fixed = np.column_stack([self.families, pheno["age"]])
        self.y = pheno[trait].to_numpy()
        self.whiten = np.eye(self.n)
        self.refits = refits
        if relationship is not None:
            self.k = double_centred(relationship.loc[pheno.index, pheno.index])
            self.reml(condition)

    def reml(self, markers):
        """Fit the variances with these markers in the model."""
        contrasts = linalg.null_space(self.design(markers).T)
        y = contrasts.T @ self.y
        projected = contrasts.T @ self.k @ contrasts

        def deviance(ratio):
            v = np.eye(len(y)) + ratio * projected
            return np.linalg.slogdet(v)[1] + len(y) * np.log(y @ np.linalg.solve(v, y))

        self.hold(optimize.minimize_scalar(deviance, bounds=(0, 50), options={"xatol": 1e-10}).x)

    def hold(self, ratio):
        self.ratio = ratio
        self.whiten = np.linalg.inv(np.linalg.cholesky(np.eye(self.n) + ratio * self.k))

    def _after_step(self, markers):
        """vg and ve, if they are refitted."""
        if not self.refits:
            return ()
        self.reml(markers)
        _, rss, rank = self.fit(markers)
        ve = rss / (self.n - rank)
        return self.ratio * ve, ve

    def design(self, markers):
        columns = [self.columns[name] * (self.families if self.nest else 1) for name in markers]
        return np.hstack([self.fixed, *columns])

    def fit(self, markers, *more):
        """The coefficients, the rss and the rank."""
        x = self.whiten @ np.column_stack([self.design(markers), *more])
        y = self.whiten @ self.y
        beta, _, rank, _ = np.linalg.lstsq(x, y, rcond=1e-9)
        return beta, np.sum((y - x @ beta) ** 2), rank

    def test(self, name, given):
        """p, F and df. A marker that the model already explains has a p of 2."""
        _, rss_without, rank_without = self.fit(given)
        _, rss, rank = self.fit([*given, name])
        df = rank - rank_without
        df_resid = self.n - rank
        f = (rss_without - rss) / max(df, 1) / rss * df_resid
        p = special.fdtrc(df, df_resid, max(f, 0)) if df > 0 else 2
        return p, f, df

    def pair_tests(self):
        """The F of each pair's product, given its two markers."""
        f = {}
        for first, second in itertools.combinations(self.x, 2):
            _, rss_without, _ = self.fit([first, second])
            _, rss, rank = self.fit([first, second], self.x[first] * self.x[second])
            f[first, second] = (rss_without - rss) / rss * (self.n - rank)
        return pd.Series(f)

    def criterion(self, markers, kind):
        _, rss, rank = self.fit(markers)
        extra = 2 * math.log(math.comb(self.x.shape[1], len(markers))) * (kind == "ebic")
        return self.n * math.log(rss / self.n) + rank * math.log(self.n) + extra

    def stepwise(self, steps, enter=1, exit=None, criterion="p", condition=()):
        """Rows of action, marker, F and df, and of vg and ve if those are refitted."""
        inside = []
        rows = []
        seen = []
        while len(inside) < steps:
            tests = {name: self.test(name, [*condition, *inside]) for name in self.x}
            best = min(tests, key=lambda name: round(math.log(tests[name][0]), 8))
            is_worse = criterion != "p" and self.criterion([*inside, best], criterion) >= self.criterion(
                inside, criterion
            )
            if tests[best][0] > enter or is_worse or {*inside, best} in seen:
                break
            inside.append(best)
            seen.append(set(inside))
            rows.append(("add", best, *tests[best][1:], *self._after_step([*condition, *inside])))
            while exit and inside:
                tests = {name: self.test(name, [*condition, *(set(inside) - {name})]) for name in inside}
                if tests[worst := max(tests, key=tests.get)][0] <= exit:
                    break
                inside.remove(worst)
                rows.append(("drop", worst, *tests[worst][1:], *self._after_step([*condition, *inside])))
        return rows

    def support_end(self, name, inside, neighbours):
        others = [other for other in inside if other != name]
        for neighbour in neighbours:
            if self.test(neighbour, others)[2] and self.test(name, [*others, neighbour])[0] <= 0.05:
                return neighbour
        return neighbours[-1] if neighbours else name
