"""How well scores predict rows: the log loss, the errors of the best threshold, and Harrell's concordance."""
from libc.math cimport fabs
from libc.stdint cimport int64_t

from structsparse_ext._solver.kernels cimport Kernels, solver_kernels

import numpy as np

cdef const Kernels* simd = solver_kernels()


def log_losses(const double[:, :, ::1] scores, const int64_t[::1] codes, const double[::1] weights):
    """For each model, the weighted sum of logsumexp(scores) - scores[code] over the rows.

    `scores` is (models, classes, rows). A single score is that of the second of two classes, beside 0 for the first.
    """
    cdef int64_t classes = scores.shape[1], n = scores.shape[2], model, k, i
    result = np.empty(scores.shape[0])
    cdef double[::1] out = result, peaks = np.empty(n), terms = np.empty(n), sums = np.empty(n)
    cdef double total, against
    with nogil:
        for model in range(scores.shape[0]):
            total = 0
            if classes == 1:
                for i in range(n):
                    against = (1 - 2 * codes[i]) * scores[model, 0, i]
                    terms[i] = -fabs(against)
                    total += weights[i] * (0 if against < 0 else against)
                simd.exponentials(&terms[0], 0, n, &terms[0])
                out[model] = total + simd.weighted_logs(&weights[0], 1, &terms[0], n)
                continue
            for i in range(n):
                peaks[i] = scores[model, 0, i]
                sums[i] = 0
            for k in range(1, classes):
                for i in range(n):
                    peaks[i] = max(peaks[i], scores[model, k, i])
            for k in range(classes):
                for i in range(n):
                    terms[i] = scores[model, k, i] - peaks[i]
                simd.exponentials(&terms[0], 0, n, &terms[0])
                for i in range(n):
                    sums[i] += terms[i]
            for i in range(n):
                total += weights[i] * (peaks[i] - scores[model, codes[i], i])
            out[model] = total + simd.weighted_logs(&weights[0], 0, &sums[0], n)
    return result


def best_offset(const double[::1] totals, const int64_t[::1] codes, (double, double) costs, int64_t reach):
    """The integer offset at which the errors of totals + offset + 1/2 > 0 cost least, and their number in each class.

    `codes` are 0 or 1, and `costs` are those of an error in each class. A total counts as at most `reach` from 0.
    Of offsets that are as good, it is the one nearest to -1/2.
    """
    cdef int64_t n = totals.shape[0], lowest = 2 * reach, highest = 0, best = 0, cut, i
    cdef int64_t[::1] bins = np.empty(n, np.int64)
    with nogil:
        for i in range(n):
            bins[i] = <int64_t>(max(-<double>reach, min(<double>reach, totals[i])) + (reach + 0.5))
            lowest = min(lowest, bins[i])
            highest = max(highest, bins[i])
    cdef int64_t[:, ::1] counts = np.zeros((highest - lowest + 1, 2), np.int64)
    cdef int64_t negatives = 0, positives = 0, passed = 0, missed = 0  # below the cut, and below the best one
    cdef double rise = 0, least = 0, centre = reach - lowest + 0.5
    with nogil:
        for i in range(n):
            counts[bins[i] - lowest, codes[i]] += 1
        for cut in range(1, counts.shape[0] + 1):
            negatives += counts[cut - 1, 0]
            positives += counts[cut - 1, 1]
            rise += costs[1] * counts[cut - 1, 1] - costs[0] * counts[cut - 1, 0]
            if rise < least or (rise == least and fabs(centre - cut) < fabs(centre - best)):
                best, least = cut, rise
                passed, missed = negatives, positives
    return reach - lowest - best, (negatives - passed, missed)


def concordant_weights(const int64_t[::1] ranks, const double[::1] weights, const double[::1] times,
                       const double[::1] events, const int64_t[::1] strata):
    """The weight of the pairs of an event and a row that outlasts it: of those in which the event has the higher
    rank, with half for equal ranks, and of all.

    The rows are in the order of their strata and their times, with events before the rows censored at that time.
    Going backwards, a Fenwick tree holds the weight of the rows seen so far at each rank.
    """
    cdef int64_t n = ranks.shape[0], stop = n, stratum_stop = n, first, node, i
    cdef double[::1] tree = np.zeros(n + 1), at_rank = np.zeros(n)
    cdef double concordant = 0, total = 0, seen = 0, beaten
    with nogil:
        while stop:
            first = stop - 1
            while first and (
                strata[first - 1] == strata[first] and times[first - 1] == times[first]
                and events[first - 1] == events[first]
            ):
                first -= 1
            for i in range(first, stop if events[first] else first):
                beaten = at_rank[ranks[i]] / 2
                node = ranks[i]
                while node:
                    beaten += tree[node]
                    node &= node - 1
                concordant += weights[i] * beaten
                total += weights[i] * seen
            for i in range(first, stop):
                seen += weights[i]
                at_rank[ranks[i]] += weights[i]
                node = ranks[i] + 1
                while node <= n:
                    tree[node] += weights[i]
                    node += node & -node
            stop = first
            if first and strata[first - 1] != strata[first]:
                # Only the nodes that this stratum has filled are emptied, since there may be many strata.
                for i in range(first, stratum_stop):
                    at_rank[ranks[i]] = 0
                    node = ranks[i] + 1
                    while node <= n:
                        tree[node] = 0
                        node += node & -node
                stratum_stop = first
                seen = 0
    return concordant, total


def late_concordant_weights(const int64_t[::1] ranks, const double[::1] weights, const double[::1] times,
                            const double[::1] events, const int64_t[::1] strata, const double[::1] starts,
                            const int64_t[::1] entering):
    """The same, where a row is at risk only after its start. `entering` lists the rows by stratum and start.

    Rows must leave the tree too, and subtracting a heavy one would spoil the light ones. So each row has a leaf of its
    own, in the order of the ranks, and the sums above it are formed anew.
    """
    cdef int64_t n = ranks.shape[0], leaves = 1 << int(n).bit_length(), first = 0, entered = 0, stop, row, i
    cdef int64_t[::1] bounds = np.append(0, np.cumsum(np.bincount(ranks))) + leaves
    cdef int64_t[::1] free = np.array(bounds), leaf = np.empty(n, np.int64)
    cdef double[::1] tree = np.zeros(2 * leaves)
    cdef double concordant = 0, total = 0, below, up_to
    with nogil:
        for i in range(n):
            leaf[i] = free[ranks[i]]
            free[ranks[i]] += 1
        while first < n:
            stop = first + 1
            while stop < n and (
                strata[stop] == strata[first] and times[stop] == times[first] and events[stop] == events[first]
            ):
                stop += 1
            while entered < n:
                row = entering[entered]
                if strata[row] != strata[first] or starts[row] >= times[first]:
                    break
                set_leaf(&tree[0], leaf[row], weights[row])
                entered += 1
            for i in range(first, stop):
                set_leaf(&tree[0], leaf[i], 0)
            for i in range(first, stop if events[first] else first):
                below = sum_before(&tree[0], bounds[ranks[i]])
                up_to = sum_before(&tree[0], bounds[ranks[i] + 1])
                concordant += weights[i] * (below + up_to) / 2
                total += weights[i] * tree[1]
            first = stop
    return concordant, total


cdef inline void set_leaf(double* tree, int64_t node, double value) noexcept nogil:
    # The children of node k are 2 k and 2 k + 1.
    while node > 1:
        tree[node] = value
        value += tree[node ^ 1]
        node >>= 1
    tree[1] = value


cdef inline double sum_before(const double* tree, int64_t node) noexcept nogil:
    cdef double total = 0
    while node > 1:
        total += (node & 1) * tree[node ^ 1]
        node >>= 1
    return total
