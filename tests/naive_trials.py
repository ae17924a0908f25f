"""Simulated field books, and their mixed model on whole matrices."""

import numpy as np
import pandas as pd
from scipy import optimize

FACTORS = "site,site:block"


def field_book(seed, n_lines=20, blocks=(2, 3, 2), kept=0.75, interaction=1.0):
    """`blocks` has each site's number of them. The share `kept` of the plots is left."""
    rng = np.random.default_rng(seed)
    rows = [(line, site, block) for site, n in enumerate(blocks) for block in range(n) for line in range(n_lines)]
    line, site, block = np.array(rows)[rng.random(len(rows)) < kept].T
    stand = rng.normal(50, 5, len(line))
    y = 2 * rng.normal(size=n_lines)[line] + 5 * site + 2 * rng.normal(size=(len(blocks), max(blocks)))[site, block]
    y += interaction * rng.normal(size=(n_lines, len(blocks)))[line, site] + rng.normal(size=len(line))
    names = {"line": [f"L{n}" for n in line], "site": [f"S{n}" for n in site]}
    return pd.DataFrame(names | {"block": block + 1, "stand": stand, "y": 100 + y})


def _dummies(labels):
    return np.eye(labels.nunique())[pd.factorize(labels)[0]]


def _gls(x, y, covariance):
    """The effects, their covariance but for its scale, and P."""
    inverse = np.linalg.inv(covariance)
    of_effects = np.linalg.pinv(x.T @ inverse @ x, rcond=1e-11)
    projection = inverse - inverse @ x @ of_effects @ x.T @ inverse
    return of_effects @ x.T @ inverse @ y, of_effects, projection


def trial(book):
    """y ~ site:block + stand + (1 | line) + (1 | line:site), as tables of lines and plots, and the variances."""
    y = book["y"].to_numpy()
    block_labels = book["site"] + ":" + book["block"].astype(str)
    x = np.column_stack([_dummies(block_labels), book["stand"] - book["stand"].mean()])
    lines = _dummies(book["line"])
    cells = _dummies(book["line"] + book["site"])

    def covariance(line_ratio, cell_ratio):
        return np.eye(len(y)) + line_ratio * lines @ lines.T + cell_ratio * cells @ cells.T

    def deviance(roots):
        v = covariance(*roots**2)
        _, of_effects, projection = _gls(x, y, v)
        determinants = np.linalg.slogdet(v)[1] - np.linalg.slogdet(of_effects)[1]
        return (len(y) - x.shape[1]) * np.log((y - 100) @ projection @ (y - 100)) + determinants

    ratios = optimize.minimize(deviance, [1.5, 0.7], method="BFGS", jac="3-point").x ** 2
    projection = _gls(x, y, covariance(*ratios))[2]
    v_resid = y @ projection @ y / (len(y) - x.shape[1])
    blups = ratios[0] * lines.T @ projection @ y

    effects, of_effects, projection = _gls(np.column_stack([lines, x]), y, covariance(0, ratios[1]))
    sites = book["site"].groupby(block_labels, sort=False).first()
    weights = 1 / sites.map(sites.value_counts()) / sites.nunique()
    contrasts = np.column_stack([np.eye(lines.shape[1]), np.tile([*weights, 0], (lines.shape[1], 1))])
    df_resid = len(y) - lines.shape[1] - x.shape[1] + 1
    rss = y @ projection @ y
    errors = np.sqrt(rss / df_resid * np.diag(contrasts @ of_effects @ contrasts.T))
    by_line = pd.DataFrame({"blue": contrasts @ effects, "se": errors, "blup": blups}, index=book["line"].unique())
    deleted = projection @ y / projection.diagonal()
    rss_without = rss - deleted**2 * projection.diagonal()
    t = deleted * np.sqrt(projection.diagonal() * (df_resid - 1) / rss_without)
    return by_line, pd.DataFrame({"expected": y - deleted, "t": t}), [*ratios * v_resid, v_resid]
