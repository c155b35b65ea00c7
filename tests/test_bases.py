import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from semiproj import bases
from semiproj.density.fitted_bases import OnPoints, span

BASES = [
    *(kind(-1, 3) for kind in (bases.Cosine, bases.Fourier, bases.Legendre, bases.Haar)),
    bases.Hermite(2, 0.5),
    bases.Laguerre(1, 2),
    bases.Laguerre(0, 0.5, 3),
]


def gram(basis, k, panels):
    """Gauss-Legendre panels, narrowest at the left end, where Laguerre functions turn fastest."""
    (low, high), (x, w) = span(basis, k), np.polynomial.legendre.leggauss(12)
    edges = low + (high - low) * np.linspace(0, 1, panels + 1)[:, None] ** (
        1 + isinstance(basis, bases.Laguerre)
    )
    half = np.diff(edges, axis=0) / 2
    table = basis((edges[:-1] + half * (x + 1)).ravel(), k)
    return table.T * (w * half).ravel() @ table


@pytest.mark.parametrize("basis", BASES, ids=repr)
def test_orthonormal_by_quadrature(basis):
    assert_allclose(gram(basis, 21, 256), np.eye(21), atol=1e-8)


@pytest.mark.parametrize("basis", [bases.Hermite(), bases.Laguerre()], ids=repr)
def test_highest_degrees_stay_orthonormal(basis):
    assert_allclose(gram(basis, 512, 2048)[-3:], np.eye(512)[-3:], atol=1e-8)


def test_recurrences_match_the_classical_polynomials():
    y = np.linspace(0, 4, 7)
    assert_allclose(
        bases.Laguerre(0, 2)(y, 6)[:, 5], special.eval_laguerre(5, y) * np.exp(-y / 2), atol=1e-12
    )
    hermite = (
        special.eval_hermite(5, y) * np.exp(-(y**2) / 2) / np.sqrt(2**5 * 120 * np.sqrt(np.pi))
    )
    assert_allclose(bases.Hermite()(y, 6)[:, 5], hermite, atol=1e-12)


def test_orthonormal_on_points():
    points = np.array([0, 1, 2, 5, 9.0])
    table = OnPoints(bases.Legendre(-0.5, 4.5), points)(points, 5)
    assert_allclose(table.T @ table, np.eye(5), atol=1e-12)


def test_pilot_shaped_basis_is_orthonormal(res):
    basis = res.density("b", method="projection").basis
    assert_allclose(gram(basis, 8, 512), np.eye(8), atol=2e-3)
