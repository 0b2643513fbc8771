"""Nearly collinear columns, on which sweeps alone stall."""

import numpy as np
import pytest
from scipy import sparse

import gap_twin
import structsparse as ss
from structsparse.solvers.methods.proximal_point import ProximalPoints
from structsparse.solvers.options import TUNING


def spectra(rng, channels, responses):
    """Twelve smooth components, each a third the size of the last."""
    scores = rng.standard_normal((100, 12)) * 0.35 ** np.arange(12)
    shapes = np.cos(np.pi * np.outer(np.arange(12), np.linspace(0, 1, channels)))
    X = scores @ shapes + 1e-5 * rng.standard_normal((100, channels))
    signal = scores[:, :8] / scores[:, :8].std(0) @ rng.standard_normal((8, responses))
    return X, signal + 0.1 * rng.standard_normal((100, responses))


@pytest.mark.parametrize(("name", "band"), [("responses", 1), ("responses", 5), ("multinomial", 1), ("squared", 5)])
def test_spectra_converge_by_proximal_points(name, band, rng, monkeypatch):
    calls, minimize = [], ProximalPoints.minimize
    monkeypatch.setattr(ProximalPoints, "minimize", lambda *given: calls.append(1) or minimize(*given))
    monkeypatch.setattr(TUNING, "kept_hessian", False)
    X, Y = spectra(rng, 60, 3)
    y = {"responses": Y, "multinomial": (Y + rng.gumbel(size=Y.shape)).argmax(1), "squared": Y[:, 0]}[name]
    structure, loss = ss.Groups(np.arange(60) // band), name if name == "multinomial" else "squared"
    fit = ss.solve(X, y, structure, 1e-5 * ss.alpha_max(X, y, structure, loss=loss), loss=loss)
    assert fit.converged and fit.n_iter < 30_000 and calls
    gap_twin.check(fit, name, X, y, [(columns, 1) for columns in np.arange(60).reshape(-1, band)])


@pytest.mark.parametrize("options", [{"positive": True}, {"mix": 0.999}])
@pytest.mark.parametrize(
    "structure", [ss.SparseGroups(np.arange(60) // 5, 0.3), ss.Groups([range(j, j + 10) for j in range(0, 51, 5)])]
)
def test_bands_with_corners_and_overlaps(structure, options, rng):
    X, Y = spectra(rng, 60, 1)
    assert ss.path(X, Y[:, 0], structure, n_alphas=8, eps=1e-6, **options).converged


@pytest.mark.parametrize("loss", ["cox", "multinomial", "logistic"])
def test_a_penalised_cubic_beside_its_unpenalised_lower_terms(loss, rng):
    year, others = rng.integers(1980, 2025, 200) * 1.0, rng.standard_normal((200, 3))
    risk = ((year - 2002) / 15) ** 3 / 2 + others[:, 0] / 2 + rng.gumbel(size=200)
    y = {"cox": np.c_[np.exp(-risk), np.ones(200)], "multinomial": np.digitize(risk, [0, 1]), "logistic": risk > 0.5}
    X, groups = np.c_[year, year**2, year**3, others], ss.Groups([0, 0, 1, 1, 2, 2], [0, 1, 1])
    path = ss.path(X, y[loss], groups, loss=loss, n_alphas=4, eps=0.1)
    assert path.converged and max(fit.n_iter for fit in path) < 5000 and path[-1].coef[..., 2].any()


@pytest.mark.parametrize("closeness", [2.0**-25, 2.0**-35])
def test_a_collinear_pair_beside_a_large_unpenalised_factor(closeness):
    rng = np.random.default_rng(0)
    Z = np.round(rng.standard_normal((3000, 4)) * 64) / 64
    y = Z[:, 1] + Z[:, 2] + rng.standard_normal(3000)
    levels = sparse.csc_array((np.ones(3000), (np.arange(3000), np.arange(3000) % 300)))
    near = np.c_[Z[:, 0], Z[:, 0] + closeness * Z[:, 1], Z[:, 2:]]
    structure = ss.L1(np.r_[0, 0, 1, 1, np.zeros(300)])
    fit, twin = (ss.solve(sparse.hstack([A, levels], "csc"), y, structure, 0.1) for A in (near, Z))
    assert fit.converged
    np.testing.assert_allclose(fit.deviance, twin.deviance, rtol=1e-3)
