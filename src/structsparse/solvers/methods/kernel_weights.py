"""Multiple kernels: Newton's method on the kernels' weights, around kernel ridge or logistic regression.

alpha * l_q(norms) is the least alpha / 2 * (sum(norms**2 / eta) + l_r(eta)) over eta >= 0, with
r = q / (2 - q). For fixed eta the model is c[j] * theta in kernel j, with c = eta / (alpha + 2 ridge eta).
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..._base.cached import cached_property
from ..._base.checks import Floats
from ..._matrix.nonzeros import Sparse
from ...losses import Point
from ...structures.base import lp_norm
from ...structures.kernel_spaces import FullKernels, Functions, KernelSpaces
from ..problem import Problem
from ..solutions import Solution, Start
from ..units import Units
from .base import Method
from .linear_systems import Inverse, backtrack, cholesky_inverse
from .patience import Patience

BLURRED = 1e-5  # relative to alpha; a kernel's rounding adds about its square to the gap


class KernelMethod(Method):
    """Proves its gaps for the coefficients that it returns, allowing for what `kernels` does not hold."""

    def __init__(self, problem: Problem, kernels: KernelSpaces, scores: Floats) -> None:
        super().__init__(problem, problem.terms.scaled(kernels.unit))
        self.ridge = float(self.terms.ridge)  # at the alpha in hand
        self.kernels, self.unit = kernels, kernels.unit
        self.first_scores = np.hypot(scores, kernels.error_bounds(self.null.residual))

    @cached_property
    def units(self) -> Units:
        with np.errstate(over="ignore"):
            return Units(self.loss, self.unit, np.asarray(self.unit**2) / self.loss.unit)

    @cached_property
    def alpha_max(self) -> float:
        return lp_norm(self.first_scores, self.p)

    def empty(self) -> Solution:
        coef = np.zeros(self.kernels.blur.shape)
        return _solution(coef, self.null, *self.gap(self.null, 0, 0, 0, 0, 0), 0, np.zeros(len(coef)))

    def norms_of(self, coef: Floats) -> tuple[Floats, Floats]:
        """Those of each kernel's function, and upper bounds that allow for rounding; all in the user's units."""
        found, unit = self._functions(coef / self.units.scale), self.unit / self.loss.unit
        return found.norms * unit, np.hypot(found.norms, found.error_bounds) * unit

    @abstractmethod
    def _functions(self, coef: Floats) -> Functions: ...

    def _gap_of(self, point: Point, alpha: float, norms: Floats, scores: Floats) -> tuple[float, float]:
        squares = self.ridge * float(norms @ norms)
        aligned = float(point.residual @ point.scores) - 2 * squares
        return self.gap(point, alpha, lp_norm(norms, self.q), lp_norm(scores, self.p), aligned, squares)

    def proved(self, coef: Floats, f: Functions, dual: Point, scores: Floats, alpha: float, steps: int) -> Solution:
        """`coef` stands for `f`. `scores` are the kernels' norms of dual.residual, less 2 ridge f if alpha > 0."""
        error_bounds = self.kernels.error_bounds(dual.residual)
        norms = np.hypot(f.norms, f.error_bounds)
        scores = np.hypot(scores, error_bounds + 2 * self.ridge * f.error_bounds)
        if alpha:
            gap, dual_scale = self._gap_of(dual, alpha, norms, scores)
        else:  # the ridge alone has a finite conjugate
            bound = self.loss.dual_value(dual, 1.0) - float(scores @ scores) / (4 * self.ridge)
            gap, dual_scale = (dual.value + self.ridge * float(norms @ norms) - bound) / self.yardstick, 1.0
        point = self.loss.at(f.values)
        highest = point.value + self.loss.rise(point, f.errors)
        gap = max(gap + (highest - dual.value) / self.yardstick, 0)
        if error_bounds.max() > BLURRED * (alpha or (self.ridge * self.yardstick) ** 0.5):
            self.obstacle = (
                f"rounding in the Gram matrix of {self.kernels.grams[error_bounds.argmax()].name} hides the digits "
                "needed; centre the columns that it is made from and put them on like scales, narrow it if it is "
                "nearly constant, or raise tol or alpha"
            )
        found = replace(dual, scores=f.values + f.offset, intercept=point.intercept - f.offset)
        return _solution(coef, found, gap, dual_scale, steps, f.norms)


def _solution(coef: Floats, point: Point, gap: float, dual_scale: float, steps: int, norms: Floats) -> Solution:
    entries = Sparse.of(coef)
    return Solution(entries, entries._replace(shape=(coef.size,)), point, gap, dual_scale, steps, norms)


@dataclass
class Inner:
    """The minimiser for fixed weights."""

    eta: Floats
    mix: Floats
    theta: Floats
    point: Point
    value: float
    inverse: Inverse  # of the mixed kernel plus the inverse curvature


class WeightMethod(KernelMethod):
    kernels: FullKernels

    def __init__(self, problem: Problem, kernels: FullKernels) -> None:
        super().__init__(problem, kernels, kernels.norms(problem.null.residual))
        self.r = np.inf if self.q == 2 else self.q / (2 - self.q)
        self.eta: Floats | None = None
        self.theta, self.n = np.zeros(kernels.n), kernels.n

    def _functions(self, coef: Floats) -> Functions:
        return self.kernels.functions(coef)

    def without_norm(self, ridges: Floats | float) -> Solution:
        self.ridge = float(ridges)
        if not self.ridge:
            raise ValueError("a kernel fit needs alpha > 0 or ridge > 0: without either it has no minimiser")
        inner = self._inner(np.ones(len(self.first_scores)), 0.0)
        return self._proved(inner, self.kernels.norms(inner.point.residual), 0.0, 1)

    def _proved(self, inner: Inner, scores: Floats, alpha: float, steps: int) -> Solution:
        coef = np.outer(inner.mix, inner.theta)
        self.kernels.balance(coef)
        return self.proved(coef, self.kernels.functions(coef), inner.point, scores, alpha, steps)

    def start_from(self, start: Start) -> None:
        norms = self.kernels.functions(start.coef).norms
        self.eta = self._best_eta(norms) if norms.any() else None

    def _best_eta(self, norms: Floats) -> Floats:
        total = lp_norm(norms, self.q)
        return np.maximum((norms / total) ** (2 - self.q), 0 if self.q == 1 else 1e-30) * total

    def _factor(self, kernel: Floats, point: Point) -> Inverse:
        """v -> (kernel + 1 / curvature)^-1 v, on the vectors that sum to 0 if there is an intercept."""
        roots = np.sqrt(point.curvature)
        system = kernel * roots
        system *= roots[:, None]
        system.flat[:: self.n + 1] += 1
        solve = cholesky_inverse(system, 1e-16)
        ones = roots * solve(roots)

        def inverse(right: Floats) -> Floats:
            out = (roots * solve((roots * right.T).T).T).T
            return (
                out - np.multiply.outer(ones, out.sum(0)) / ones.sum()
                if self.loss.fit_intercept and ones.any()
                else out
            )

        return inverse

    def _inner(self, eta: Floats, alpha: float) -> Inner:
        mix = eta / (alpha + 2 * self.ridge * eta)
        kernel = self.kernels.mixture(mix)

        def at(
            theta: Floats, step: Floats | float = 0.0, length: float = 0.0
        ) -> tuple[float, tuple[float, Floats, Point]]:
            theta = theta + length * step
            fitted = kernel @ theta
            ridge = abs(float(theta @ fitted)) / 2  # a rounded kernel is indefinite, and would reward huge steps
            point = self.loss.at(fitted)
            return point.value + ridge, (point.value + ridge, theta, point)

        value, theta, point = at(self.theta)[1]
        if value > self.null.value:
            value, theta, point = at(np.zeros(self.n))[1]
        inverse, previous = self._factor(kernel, point), np.inf
        for _ in range(100):
            slack = point.residual - theta
            image = kernel @ slack
            step = slack - inverse(image)
            decrement = abs(float(step @ image))
            if decrement < 1e-26 * value or previous / 2 < decrement < 1e-16 * value:
                break
            if (trial := backtrack(partial(at, theta, step), value * (1 + 1e-13), 30)) is None:
                break  # rounding has spoilt the step
            value, theta, point = trial
            # A factorisation is kept for as long as it converges quickly.
            if not self.loss.is_quadratic and decrement > max(previous / 30, 1e-14 * value):
                inverse = self._factor(kernel, point)
            previous = decrement
        return Inner(eta, mix, theta, point, value + alpha / 2 * lp_norm(eta, self.r), inverse)

    def iterate(self, alpha: float, tol: float, max_iter: int) -> Solution:
        self.ridge = float(self.ridges(alpha))
        if self.eta is None:
            scores = self.first_scores / self.alpha_max
            self.eta = self._best_eta(scores**4 * (1 - alpha / self.alpha_max) / max(np.sum(scores**4), 1))
        inner, patience, steps = self._inner(self.eta, alpha), Patience(5), 1
        while True:
            self.eta, self.theta, residual = inner.eta, inner.theta, inner.point.residual
            images = self.kernels.images(np.array([inner.theta, residual]))
            own, crossed, squares = images[:, 0] @ inner.theta, images[:, 0] @ residual, images[:, 1] @ residual
            norms, damped = inner.mix * np.sqrt(np.maximum(own, 0)), 2 * self.ridge * inner.mix
            scores = np.sqrt(np.maximum(squares - 2 * damped * crossed + damped**2 * own, 0))
            gap = self._gap_of(inner.point, alpha, norms, scores)[0]
            last = steps >= max_iter or patience.exhausted(gap, inner.value)
            if gap <= tol or last:
                solution = self._proved(inner, scores, alpha, steps)
                if solution.gap <= tol or last:
                    return solution
            steps += 1
            for eta in self._proposals(inner, images[:, 1], squares, norms, alpha):
                if (trial := self._inner(eta, alpha)).value <= inner.value * (1 + 1e-14):
                    inner = trial
                    break

    def _proposals(self, inner: Inner, images: Floats, squares: Floats, norms: Floats, alpha: float) -> list[Floats]:
        """Newton's step and its halvings, then the weights that suit the present model, which never do worse."""
        eta, r = inner.eta, self.r
        fallback = [self._best_eta(norms)] if norms.any() else []
        slopes = alpha / (alpha + 2 * self.ridge * eta) ** 2
        descent = squares * slopes / 2
        ridge_curvatures = squares * 2 * self.ridge * slopes / (alpha + 2 * self.ridge * eta)
        used = np.flatnonzero((eta > 0) | (descent > alpha / 2))
        if not len(used):
            return fallback
        moves = images[used] * slopes[used, None]
        hessian = moves @ inner.inverse(moves.T) + np.diag(ridge_curvatures[used])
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
