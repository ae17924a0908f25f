"""The principal components of samples that are too many for a matrix. `kinship.py` defines them."""

import numpy as np

from ..engine.kinship_products import KinshipProducts, MarkerMoments, ResidentMarkers, mean_weights
from ..engine.products import marker_scales
from ..errors import PlmError
from ..stats.krylov import MOST_STEPS
from ..stats.leading import COMPONENTS, Products, random_signs
from .kinship import PrincipalComponents, ordered_components

_TOLERANCE = 1e-11  # of an eigenvector's residual, as a share of its eigenvalue
_SPARE_VECTORS = 40


def n_rows_held(most: int) -> int:
    """How many vectors of samples the solver keeps, to find so many components."""
    return 2 * most + _SPARE_VECTORS


def iterated_components(
    markers: ResidentMarkers, analysed: np.ndarray, moments: MarkerMoments, most: int
) -> PrincipalComponents:
    """Collective. By ARPACK's restarted Lanczos method, on products with the standardised markers."""
    scales = marker_scales(markers.coding, moments.means, moments.means >= 0, is_standardised=True)
    weights, trace = mean_weights(markers.comm, moments, scales**2)
    products = KinshipProducts(markers, analysed, moments, weights)
    return products.led(lambda: ordered_components(*_leading(products, most), trace))


def _leading(products: Products, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The largest eigenvalues, in rising order, and their vectors as columns."""
    from scipy.sparse import linalg  # which is slow to import

    algebra = products.algebra
    n = products.n

    def times(vector: np.ndarray) -> np.ndarray:
        return algebra.to_host(products.times(algebra.to_backend(vector.reshape(1, n).copy())))

    operator = linalg.LinearOperator((n, n), times, dtype=np.float64)
    start = random_signs(COMPONENTS, range(1), n)[0]
    n_held = min(n_rows_held(most), n)
    try:
        return linalg.eigsh(
            operator, min(most, n - 1), which="LA", v0=start, ncv=n_held, maxiter=MOST_STEPS, tol=_TOLERANCE
        )
    except linalg.ArpackError:
        raise PlmError(
            "The solver for the principal components did not converge. Ask for fewer --components."
        ) from None
