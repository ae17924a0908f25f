"""Markers with several columns, the slow and obvious way: each test compares two whole fits."""

import numpy as np
import pandas as pd
from scipy import linalg, stats


def dominance_columns(x, ploidy=2):
    """The dosage and the heterozygosity. A missing call has the mean of each."""
    x = np.asarray(x, float)
    columns = np.column_stack([x, 4 * x * (ploidy - x) / ploidy**2])
    is_called = ~np.isnan(x)
    columns[~is_called] = columns[is_called].mean(axis=0) if is_called.any() else 0
    return columns


def level_columns(x, levels):
    return x.fillna(x.mean()).fillna(0).to_numpy()[:, None] * pd.get_dummies(levels).to_numpy(float)


class Twin:
    """`columns` has each marker's, as samples x k. `given` holds the weights of the sum that is not tested."""

    def __init__(self, y, fixed, columns, given=None, covariance=None, holds_variance=False):
        self.y = np.asarray(y)
        self.fixed = np.asarray(fixed, float)
        self.columns = columns
        self.given = given
        self.holds_variance = holds_variance
        self.whiten = np.eye(len(y)) if covariance is None else np.linalg.inv(np.linalg.cholesky(covariance))

    def fit(self, *columns):
        """The rss, the df that are left, the coefficients, and their variances over that of the errors."""
        design = self.whiten @ np.column_stack([self.fixed, *columns])
        inverse = np.linalg.pinv(design, rcond=1e-9)
        beta = inverse @ self.whiten @ self.y
        residual = self.whiten @ self.y - design @ beta
        return residual @ residual, len(design) - round(np.trace(inverse @ design)), beta, inverse @ inverse.T

    def test(self, marker, others=(), is_joint=False):
        of_marker = self.columns[marker]
        held = [self.columns[other] for other in others]
        given = [] if is_joint or self.given is None else [of_marker @ self.given]
        rss_without, df_without, *_ = self.fit(*held, *given)
        rss, df_left, beta, variances = self.fit(*held, of_marker)
        df = df_without - df_left
        gain = rss_without - rss
        if given and self.holds_variance:
            rss_null, df_null, *_ = self.fit(*held)
            rss = rss_null - gain
            df_left = df_null - df
        f = gain / max(df, 1) / rss * df_left
        width = of_marker.shape[1]
        se = np.sqrt(variances.diagonal()[-width:] * rss / df_left)
        return {"F": f, "df": df, "p": stats.f.sf(f, max(df, 1), df_left), "beta": beta[-width:], "se": se}

    def scan(self, others=(), is_joint=False):
        """The markers that have a test."""
        tests = pd.DataFrame([self.test(marker, others, is_joint) for marker in self.columns], list(self.columns))
        return tests[tests["df"] > 0]

    def forward(self, n_steps, enter=1.0, exit=None):
        """Each step's marker, F and df. Of markers that tie, the first enters."""
        inside = []
        steps = []
        while len(inside) < n_steps:
            tests = self.scan(inside)
            best = tests[tests["p"] <= tests["p"].min() * (1 + 1e-8)].iloc[0]
            if best["p"] > enter or any(step[0] == best.name for step in steps[-1:]):
                break
            inside.append(best.name)
            steps.append((best.name, best["F"], best["df"]))
            while exit:
                final = {marker: self.test(marker, [m for m in inside if m != marker]) for marker in inside}
                weakest = max(final, key=lambda marker: final[marker]["p"])
                if final[weakest]["p"] <= exit:
                    break
                inside.remove(weakest)
                steps.append((weakest, final[weakest]["F"], final[weakest]["df"]))
        return pd.DataFrame(steps, columns=["marker", "F", "df"]), inside


def environment_covariance(lines, environments, residual, genetic=None, kinship=None):
    """Of some values, from the numbers of their lines and environments."""
    pairs = np.ix_(environments, environments)
    covariance = residual[pairs] * (lines[:, None] == lines)
    return covariance if genetic is None else covariance + genetic[pairs] * kinship[np.ix_(lines, lines)]


def restricted_deviance(y, fixed, covariance):
    contrasts = linalg.null_space(fixed.T)
    among = contrasts.T @ covariance @ contrasts
    return np.linalg.slogdet(among)[1] + y @ contrasts @ np.linalg.solve(among, y @ contrasts)
