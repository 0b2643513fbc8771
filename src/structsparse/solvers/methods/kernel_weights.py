"""Multiple kernels: Newton's method on the kernels' weights, around kernel ridge or logistic regression.

alpha * l_q(norms) is the least alpha / 2 * (sum(norms**2 / eta) + l_r(eta)) over eta >= 0, with
r = q / (2 - q). For fixed eta the model is c[j] * theta in kernel j, with c = eta / (alpha + 2 ridge eta).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ... import limits
from ..._base.checks import Floats
from ..._matrix.data import reciprocal_power_of_two
from ...structures.base import lp_norm
from ...structures.grams import SLACK, indefinite
from ...structures.multiple_kernels import KernelFamily
from ..base import Patience, Solution, Solver
from ..losses import Loss, Point
from .newton import Inverse, cholesky_inverse


@dataclass
class Inner:
    """The minimiser for fixed weights."""

    eta: Floats
    mix: Floats
    theta: Floats
    point: Point
    value: float
    inverse: Inverse  # of the mixed kernel plus the inverse curvature


class KernelSolver(Solver):
    def __init__(self, family: KernelFamily, loss: Loss, null: Point, ridge: float, q: float) -> None:
        limits.require(family.width, limits.GRAM_SIDE, "the number of rows in a kernel fit")
        limits.require(family.computed_entries, limits.DENSE_ENTRIES, "the number of entries in the Gram matrices")
        self.names, self.grams = [gram.name for gram in family.grams], [gram.dense() for gram in family.grams]
        # A free intercept ignores a kernel's mean, and a large one would swamp the rest in rounding.
        self.row_means = np.zeros((family.count, family.width))
        for j, gram in enumerate(self.grams if loss.fit_intercept else ()):
            if (means := gram.mean(1)).mean() > 0.99 * gram.diagonal().mean() > 0:
                self.row_means[j], self.grams[j] = means, gram - means - (means - means.mean())[:, None]
                self.grams[j].flat[:: len(gram) + 1] += 1e-15 * len(gram) * means.mean()
        traces = np.array([(gram.diagonal() / len(gram)).sum() for gram in self.grams])
        self.unit = float(reciprocal_power_of_two(np.sqrt(max(traces.max(), 0))))
        self.traces = traces * self.unit**2
        super().__init__(loss, null, ridge * self.unit**2, q)
        self.r = np.inf if q == 2 else q / (2 - q)
        self.eta: Floats | None = None
        self.theta, self.n = np.zeros(family.width), family.width

    def _images(self, vectors: Floats) -> Floats:
        """Each kernel times each row of `vectors`, as (kernels, rows, n)."""
        images = np.array([vectors @ gram for gram in self.grams]) * self.unit**2
        squares = np.einsum("jkn,kn->jk", images, vectors)
        if (wrong := squares < -SLACK * self.n * np.outer(self.traces, (vectors**2).sum(1))).any():
            raise indefinite(self.names[int(wrong.any(1).argmax())])
        return images

    @cached_property
    def first_scores(self) -> Floats:
        return np.sqrt(np.maximum(self._images(self.null.residual[None])[:, 0] @ self.null.residual, 0))

    @property
    def alpha_max(self) -> float:
        return lp_norm(self.first_scores, self.p)

    def empty(self) -> Solution:
        coef = np.zeros((len(self.grams), self.n))
        return Solution.of(coef, coef.ravel(), self.null, *self.gap(self.null, 0, 0, 0, 0))

    def without_penalty(self) -> Solution:
        if not self.ridge:
            raise ValueError("a kernel fit needs alpha > 0 or ridge > 0: without either it has no minimiser")
        inner = self._inner(np.ones(len(self.grams)), 0.0)
        norms = inner.mix * np.sqrt(np.maximum(self._images(inner.theta[None])[:, 0] @ inner.theta, 0))
        pulled = self._images(inner.point.residual[None])[:, 0] @ inner.point.residual
        dual = self.loss.dual_value(inner.point, 1.0) - pulled.sum() / (4 * self.ridge)
        gap = max(inner.point.value + self.ridge * norms @ norms - dual, 0) / self.null.value
        return self._solution(inner, gap, 1.0, 1)

    def _solution(self, inner: Inner, gap: float, shrink: float, steps: int) -> Solution:
        coef = np.outer(inner.mix, inner.theta)
        point = replace(inner.point, intercept=inner.point.intercept - np.sum(self.row_means * coef) * self.unit**2)
        return Solution.of(coef, coef.ravel(), point, gap, shrink, steps)

    def start_from(self, coef: Floats, latent: Floats | None) -> None:
        norms = np.sqrt([max(c @ gram @ c, 0) for c, gram in zip(coef, self.grams, strict=True)]) * self.unit
        self.eta = self._best_eta(norms) if norms.any() else None

    def _best_eta(self, norms: Floats) -> Floats:
        total = lp_norm(norms, self.q)
        return np.maximum((norms / total) ** (2 - self.q), 0 if self.q == 1 else 1e-30) * total

    def _factor(self, kernel: Floats, point: Point) -> Inverse:
        """v -> (kernel + 1 / curvature)^-1 v, on the vectors that sum to 0 if there is an intercept."""
        roots = np.full(self.n, self.n**-0.5) if point.curvature is None else np.sqrt(point.curvature)
        system = kernel * roots
        system *= roots[:, None]
        system.flat[:: self.n + 1] += 1
        solve = cholesky_inverse(system, 1e-16)
        ones = roots * solve(roots)

        def inverse(right: Floats) -> Floats:
            out = (roots * solve((roots * right.T).T).T).T
            return out - np.multiply.outer(ones, out.sum(0)) / ones.sum() if self.loss.fit_intercept else out

        return inverse

    def _inner(self, eta: Floats, alpha: float) -> Inner:
        from scipy.linalg.blas import daxpy

        mix, kernel = eta / (alpha + 2 * self.ridge * eta), np.zeros((self.n, self.n))
        for j in np.flatnonzero(mix):
            daxpy(self.grams[j].ravel("K"), kernel.ravel(), a=mix[j] * self.unit**2)

        def at(theta: Floats) -> tuple[Point, float]:
            fitted = kernel @ theta
            ridge = float(theta @ fitted) / 2
            return (point := self.loss.at(fitted)), point.value + ridge

        theta = self.theta
        point, value = at(theta)
        if value > self.null.value:
            theta, point, value = np.zeros(self.n), self.null, self.null.value
        inverse, previous = self._factor(kernel, point), np.inf
        for _ in range(100):
            slack = point.residual - theta
            image = kernel @ slack
            step = slack - inverse(image)
            decrement = abs(float(step @ image))
            if decrement < 1e-26 * value or previous / 2 < decrement < 1e-16 * value:
                break
            for length in 0.5 ** np.arange(30):
                if (trial := at(theta + length * step))[1] <= value * (1 + 1e-13):
                    break
            theta, (point, value) = theta + length * step, trial
            # A factorisation is kept for as long as it converges quickly.
            if not self.loss.is_quadratic and decrement > max(previous / 30, 1e-14 * value):
                inverse = self._factor(kernel, point)
            previous = decrement
        return Inner(eta, mix, theta, point, value + alpha / 2 * lp_norm(eta, self.r), inverse)

    def iterate(self, alpha: float, tol: float, max_iter: int) -> Solution:
        if self.eta is None:
            scores = self.first_scores / self.alpha_max
            self.eta = self._best_eta(scores**4 * (1 - alpha / self.alpha_max) / max(np.sum(scores**4), 1))
        inner, patience, steps = self._inner(self.eta, alpha), Patience(5), 1
        while True:
            self.eta, self.theta, residual = inner.eta, inner.theta, inner.point.residual
            images = self._images(np.array([inner.theta, residual]))
            own, crossed, pulled = images[:, 0] @ inner.theta, images[:, 0] @ residual, images[:, 1] @ residual
            norms, damped = inner.mix * np.sqrt(np.maximum(own, 0)), 2 * self.ridge * inner.mix
            scores = np.sqrt(np.maximum(pulled - 2 * damped * crossed + damped**2 * own, 0))
            gap, shrink = self.gap(
                inner.point, alpha, lp_norm(norms, self.q), lp_norm(scores, self.p), float(norms @ norms)
            )
            if gap <= tol or steps >= max_iter or patience.exhausted(gap, inner.value):
                return self._solution(inner, gap, shrink, steps)
            steps += 1
            for eta in self._proposals(inner, images[:, 1], pulled, norms, alpha):
                if (trial := self._inner(eta, alpha)).value <= inner.value * (1 + 1e-14):
                    inner = trial
                    break

    def _proposals(self, inner: Inner, images: Floats, pulled: Floats, norms: Floats, alpha: float) -> list[Floats]:
        """Newton's step and its halvings, then the weights that suit the present model, which never do worse."""
        eta, r = inner.eta, self.r
        fallback = [self._best_eta(norms)] if norms.any() else []
        slopes = alpha / (alpha + 2 * self.ridge * eta) ** 2
        descent = pulled * slopes / 2
        bends = pulled * 2 * self.ridge * slopes / (alpha + 2 * self.ridge * eta)
        used = np.flatnonzero((eta > 0) | (descent > alpha / 2))
        if not len(used):
            return fallback
        moves = images[used] * slopes[used, None]
        hessian = moves @ inner.inverse(moves.T) + np.diag(bends[used])
        if r > 1:
            return self._smooth_proposals(eta, hessian, descent, alpha) + fallback
        goal = np.zeros(len(eta))
        goal[used] = _nonnegative_newton(hessian, descent[used] - alpha / 2, eta[used])
        return [goal, *(eta + length * (goal - eta) for length in (0.5, 0.2, 0.05)), *fallback]

    def _smooth_proposals(self, eta: Floats, hessian: Floats, descent: Floats, alpha: float) -> list[Floats]:
        """Newton's method on the logarithms of eta and of the optimality condition, which is nearly linear."""
        r, descent = self.r, np.maximum(descent, 1e-30 * descent.max())
        response = hessian * eta / descent[:, None]  # minus d log(descent) / d log(eta)
        if r == np.inf:  # q = 2: the weights stay equal
            step = np.full(len(eta), np.log(2 * descent.sum() / alpha) * descent.sum() / (descent @ response.sum(1)))
        else:
            shares = eta / lp_norm(eta, r)
            excess = np.log(2 * descent / alpha) - (r - 1) * np.log(shares)
            system = response + (r - 1) * (np.eye(len(eta)) - shares**r)
            step = np.linalg.lstsq(system, excess, rcond=None)[0]
        proposals = [eta * np.exp(np.clip(step, -30, 3) * length) for length in (1, 0.3)]
        return [np.maximum(proposal, 1e-30 * proposal.max()) for proposal in proposals]


def _nonnegative_newton(hessian: Floats, descent: Floats, eta: Floats) -> Floats:
    """The minimiser over nonnegative weights of the quadratic model at eta."""
    from scipy.optimize import nnls

    roots = np.sqrt(np.maximum(hessian.diagonal(), 1e-100))
    values, vectors = np.linalg.eigh(hessian / roots / roots[:, None])
    values = np.sqrt(np.maximum(values, 1e-8))
    factor = values[:, None] * vectors.T
    target = factor @ (eta * roots) + (descent / roots) @ vectors / values
    return nnls(factor, target, maxiter=100 * len(eta))[0] / roots
