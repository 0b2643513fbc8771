# A tile has a row for each of some groups, and a column for each draw of one round.


def add_moments(const double[:, ::1] tile, int64_t earlier, double[::1] means, double[::1] squares):
    """Extends each row's mean, and its sum of squared deviations, from so many earlier draws to those of the tile."""
    cdef int64_t draws = tile.shape[1], g, j
    cdef double share = <double>draws / (earlier + draws), own, spread, change
    with nogil:
        for g in range(tile.shape[0]):
            own = spread = 0
            for j in range(draws):
                own += tile[g, j]
            own /= draws
            for j in range(draws):
                spread += (tile[g, j] - own) * (tile[g, j] - own)
            change = own - means[g]
            means[g] += change * share
            squares[g] += spread + change * change * earlier * share


@cython.final
cdef class StepDown:
    """Counts the draws that reach each group's statistic: its own, and those of it or any weaker group.

    A statistic t is within (2 + |t|) * slack of its exact value. Observed ones are lowered, and drawn ones raised.
    """

    cdef readonly object statistics
    cdef readonly object order  # of the groups, from the weakest
    cdef const double[::1] means, stds, slacks, lowest
    cdef int64_t[::1] alone, together
    cdef double[::1] running  # for each draw of the round, the largest statistic so far

    def __init__(self, observed, means, stds, slacks):
        self.means, self.stds, self.slacks = means, stds, slacks
        self.statistics = (observed - means) / stds
        self.lowest = self.statistics - (2 + np.abs(self.statistics)) * slacks
        self.order = np.argsort(self.lowest, kind="stable")
        self.alone, self.together = np.zeros((2, len(means)), np.int64)

    def add(self, const double[:, ::1] tile, int64_t first):
        """The tile is of the groups from this place in `order` on. A round goes through all of them in turn."""
        cdef const int64_t[::1] groups = self.order[first:]
        cdef int64_t alone, together, g, j, k
        cdef double value, mean, std, slack, lowest
        if first == 0:
            self.running = np.full(tile.shape[1], -np.inf)
        cdef double* running = &self.running[0]
        with nogil:
            for k in range(tile.shape[0]):
                g = groups[k]
                mean, std, slack, lowest = self.means[g], self.stds[g], self.slacks[g], self.lowest[g]
                alone = together = 0
                for j in range(tile.shape[1]):
                    value = (tile[k, j] - mean) / std
                    value += (2 + fabs(value)) * slack
                    running[j] = max(running[j], value)
                    alone += value >= lowest
                    together += running[j] >= lowest
                self.alone[g] += alone
                self.together[g] += together

    def counts(self):
        """The family-wise counts, of which none is below a stronger group's; and each group's own."""
        result = np.array([self.together, self.alone])
        strongest = self.order[::-1]
        result[0, strongest] = np.maximum.accumulate(result[0, strongest])
        return result
