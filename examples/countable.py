"""Infinitely many operators: the bounds settle while the one with ln(number of operators) keeps growing."""

import numpy as np

import structsparse as ss

n = 500
t = np.random.default_rng(0).random((n, 1))
HEADER = "     m finite_family  dimension_free  subgaussian  sampled upper"


def show(count: int, X: np.ndarray, head: ss.Structure, tail: float) -> None:
    finite = ss.bounds.finite_family(X, head)
    free = ss.bounds.dimension_free(X, head, tail=tail)
    subgaussian = ss.bounds.subgaussian(X, head, tail=tail)
    sampled = ss.rademacher_complexity(X, head, tail=tail, rng=0).upper(0.05)
    print(f"{count:6d} {finite:13.4f} {free:15.4f} {subgaussian:12.4f} {sampled:14.4f}")


# Feature k is cos(k pi t), with penalty weight k. Its squared norm is at most n / k**2, and those
# after the first m sum to at most n / m.
print("Weighted Lasso in sequence space", HEADER, sep="\n")
for m in (10, 100, 1000, 10000):
    k = np.arange(1, m + 1)
    show(m, np.cos(np.pi * t * k), ss.L1(weights=k), tail=n / m)

# Kernel k is a Gaussian of its own width, scaled by 1 / k**2, so its trace is n / k**2.
print("Gaussian kernels of every width", HEADER, sep="\n")
for m in (10, 100, 300):
    show(m, t, ss.Kernels([ss.kernels.Gaussian(gamma=k, scale=1 / k**2) for k in range(1, m + 1)]), tail=n / m)
