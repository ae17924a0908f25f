"""Logistic fits the slow and obvious way, with dense matrices: maximum likelihood, Firth's, and GMMAT's PQL."""

import numpy as np
from scipy import optimize, special


def deviance(y, log_odds):
    return 2 * np.logaddexp(0, (1 - 2 * y) * log_odds).sum()


def information(x, log_odds):
    return x.T * (special.expit(log_odds) * special.expit(-log_odds)) @ x


def glm(x, y, offset=0.0):
    """The coefficients, their standard errors and the deviance. `x` is samples x columns."""
    beta = np.zeros(x.shape[1])
    for _ in range(60):
        log_odds = x @ beta + offset
        step = np.linalg.lstsq(information(x, log_odds), x.T @ (y - special.expit(log_odds)), rcond=1e-15)[0]
        beta += step / max(1, np.abs(x @ step).max() / 3)
        if np.abs(x @ step).max() < 1e-14:
            break
    log_odds = x @ beta + offset
    return beta, np.sqrt(np.abs(np.diag(np.linalg.pinv(information(x, log_odds))))), deviance(y, log_odds)


def firth(x, y, offset=0.0):
    """The coefficients and their standard errors."""
    beta = np.zeros(x.shape[1])
    for _ in range(300):
        mu = special.expit(x @ beta + offset)
        covariance = np.linalg.inv(information(x, x @ beta + offset))
        leverages = mu * (1 - mu) * np.einsum("ij,jk,ik->i", x, covariance, x)
        beta += (covariance @ x.T @ (y - mu + leverages * (0.5 - mu)) / 2).clip(-1, 1)
    return beta, np.sqrt(np.diag(covariance))


class Pql:
    """The fit at one τ, which is REML's unless it is given. With τ = 0 it is the ordinary logistic model."""

    def __init__(self, x, y, kinship, ratio=None):
        self.x = x
        self.y = y
        self.kinship = kinship
        if ratio is None:
            ratio = optimize.brentq(self._slope, 0, 40, xtol=1e-11) if self._slope(0) > 0 else 0
        self.ratio = ratio
        self._slope(ratio)

    def _slope(self, ratio):
        """Of the restricted likelihood of the working model."""
        x = self.x
        y = self.y
        kinship = self.kinship
        log_odds = x @ glm(x, y)[0]
        for _ in range(12):
            self.mu = special.expit(log_odds)
            weights = self.mu * (1 - self.mu)
            working = log_odds + (y - self.mu) / weights
            inverse = np.linalg.inv(np.diag(1 / weights) + ratio * kinship)
            covariance = np.linalg.inv(x.T @ inverse @ x)
            self.p = inverse - inverse @ x @ covariance @ (x.T @ inverse)
            self.beta = covariance @ x.T @ inverse @ working
            pulls = self.p @ working
            self.offset = ratio * (kinship @ pulls)
            before = log_odds
            log_odds = x @ self.beta + self.offset
            if np.abs(log_odds - before).max() < 1e-13:
                break
        self.se = np.sqrt(np.diag(covariance))
        self.deviance = deviance(y, log_odds) + pulls @ self.offset
        return pulls @ kinship @ pulls - np.sum(self.p * kinship)

    def chi_squares(self, columns):
        """Of the score tests of some columns (samples x columns)."""
        return (columns.T @ (self.y - self.mu)) ** 2 / np.einsum("ij,ij->j", columns, self.p @ columns)
