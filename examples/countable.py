"""Infinitely many operators: the bound settles while the one with ln(number of operators) keeps growing."""

import numpy as np

import structsparse as ss

n = 500
t = np.random.default_rng(0).random((n, 1))


def show(count: int, X: np.ndarray, head: ss.Structure, tail: float) -> None:
    values = ss.bounds.finite_family(X, head), ss.bounds.dimension_free(X, head, tail=tail)
    print(f"{count:6d} {values[0]:13.4f} {values[1]:15.4f} {ss.bounds.subgaussian(X, head, tail=tail):12.4f}")


# Feature k is cos(k pi t), with penalty weight k. Its squared norm is at most n / k**2, and those
# after the first m sum to at most n / m.
print("Weighted Lasso in sequence space\n     m finite_family  dimension_free  subgaussian")
for m in (10, 100, 1000, 10000):
    k = np.arange(1, m + 1)
    show(m, np.cos(np.pi * t * k), ss.L1(weights=k), tail=n / m)

# Kernel k is a Gaussian of its own width, scaled by 1 / k**2, so its trace is n / k**2.
print("Gaussian kernels of every width\n     m finite_family  dimension_free  subgaussian")
for m in (10, 100, 1000):
    show(m, t, ss.Kernels([ss.kernels.Gaussian(gamma=k, scale=1 / k**2) for k in range(1, m + 1)]), tail=n / m)
