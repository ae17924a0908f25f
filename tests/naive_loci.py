"""Intervals and fine-mapping the slow and obvious way."""

import numpy as np
from scipy import optimize, special, stats


def adjusted_r2(models):
    """Markers x markers, given the fixed effects."""
    x = models.x - models.fixed @ np.linalg.lstsq(models.fixed, models.x, rcond=None)[0]
    return x.corr() ** 2


def reach(models, places):
    r2 = adjusted_r2(models)
    distances = []
    for _, on_chromosome in places.groupby("chrom"):
        common = [name for name in on_chromosome.index if 0.1 <= models.x[name].mean() <= 1.9]
        for name in common:
            others = r2.loc[name, common][lambda values: values < 1 - 1e-8]
            if others.max() >= 0.3:
                distances.append(abs(places.at[others.idxmax(), "pos"] - places.at[name, "pos"]))
    return round(np.percentile(distances, 92.5))


def interval(models, places, lead, others):
    """Its start and end. The map is in order, and every marker has a position."""
    r2 = adjusted_r2(models)[lead]
    positions = places["pos"][(places["chrom"] == places.at[lead, "chrom"]) & (r2 > 0)]
    p = {
        name: models.test(name, others)[0] for name in positions.index if r2[name] >= np.clip(10 / models.n, 0.01, 0.2)
    }
    scores = np.array([-np.log10(p[name]) if p.get(name, 2) <= 1 else -np.inf for name in positions.index])
    within = np.flatnonzero(scores >= 0.95 * scores.max() - 3)
    peaks = [positions[lead], positions.iloc[scores.argmax()]]
    least = reach(models, places)
    start = min(positions.iloc[max(within[0] - 1, 0)], min(peaks) - least)
    end = max(positions.iloc[min(within[-1] + 1, len(positions) - 1)], max(peaks) + least)
    return max(start, 1), end


def susie(x, y, n, n_effects=10, n_rounds=60):
    """The inclusion probabilities of the columns of x, from their residuals. `n` counts the samples of y."""
    variance = y @ y / (n - 1)
    squares = (x * x).sum(axis=0)
    chances, means, mean_squares = np.zeros((3, n_effects, x.shape[1]))
    for _ in range(n_rounds):
        for effect in range(n_effects):
            estimates = (y - x @ (means.sum(axis=0) - means[effect])) @ x / squares
            s2 = variance / squares

            def log_factors(prior, estimates=estimates, s2=s2):
                return stats.norm.logpdf(estimates, 0, np.sqrt(prior + s2)) - stats.norm.logpdf(estimates, 0, s2**0.5)

            def loss(log_prior):
                return -special.logsumexp(log_factors(np.exp(log_prior)))

            grid = np.log(s2.mean()) + np.arange(-8.0, 8)
            near = grid[special.logsumexp(log_factors(np.exp(grid)[:, None]), axis=1).argmax()]
            prior = np.exp(optimize.minimize_scalar(loss, bounds=(near - 1, near + 1)).x)
            is_real = special.logsumexp(log_factors(prior)) > np.log(len(squares))
            chances[effect] = special.softmax(log_factors(prior)) * is_real
            posterior_variance = 1 / (1 / prior + 1 / s2)
            means[effect] = chances[effect] * posterior_variance * estimates / s2
            mean_squares[effect] = chances[effect] * (posterior_variance + (posterior_variance * estimates / s2) ** 2)
        fitted = means @ x.T
        variance = (np.sum((y - fitted.sum(axis=0)) ** 2) - np.sum(fitted**2) + np.sum(mean_squares @ squares)) / n
    return 1 - np.prod(1 - chances, axis=0)
