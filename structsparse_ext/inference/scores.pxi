# A block is dense, and has a row for each of some columns of X.

cdef enum:
    GATHERED_ROWS = 128  # of a row-major matrix, whose cache lines then serve all the columns of a block
    BLOCK_ENTRIES = 1 << 17
    MIN_BLOCK = 8
    MAX_COMPARED = 64  # of a group's columns, whose correlations stand for those of all
    COMPARED_ENTRIES = 1 << 21

cdef double MAX_LEVERAGE = 0.75  # as in Fay and Graubard's variance; a unit with a level of its own would divide by 0
cdef double HIGH_LEVERAGE = 2  # times the mean of the rows; Hoaglin and Welsch's mark of an outlying one
cdef double MAX_EXCESS = 1.5  # of a multiplier over 1 / (1 - leverage), which gives the residual of a row left out
cdef double MAX_BETWEEN = 0.9  # of a column's sum of squares; its means then cancel at most one digit
cdef double FLAT = 1e-12  # of a column's variance; if less remains, the covariates span it


def centred(Matrix matrix, const int64_t[::1] columns, const double[::1] means, const double[::1] units):
    """The block (X - means) * units, of a dense or CSC matrix."""
    cdef const View* X = &matrix.view
    result = np.empty((columns.shape[0], X.n))
    cdef double[:, ::1] block = result
    cdef int64_t first = 0, c, i, j, k
    cdef double mean, unit
    with nogil:
        while first < X.n and X.layout == DENSE:
            for c in range(columns.shape[0]):
                j = columns[c]
                mean, unit = means[j], units[j]
                for i in range(first, min(first + GATHERED_ROWS, X.n)):
                    block[c, i] = (entry(X, i, j) - mean) * unit
            first += GATHERED_ROWS
        for c in range(0 if X.layout == DENSE else columns.shape[0]):
            j = columns[c]
            block[c, :] = -means[j] * units[j]
            for k in range(start_of(X, j), start_of(X, j + 1)):
                block[c, index_at(X, k)] = (value_at(X, k) - means[j]) * units[j]
    return result


def centred_squares(Matrix matrix, strata, const double[::1] weights):
    """The squares of a CSC matrix whose columns are centred within `strata`, in a form that stays sparse.

    It returns what each stored entry adds to the square of a zero in its place; each column's weighted sum of squares
    if all its entries were such zeros; and whether the means hold so much of a column that the two would cancel.
    """
    cdef const View* X = &matrix.view
    cdef const int64_t[::1] codes = np.zeros(X.n, np.int64) if strata is None else strata
    cdef const double[::1] sizes = np.bincount(codes).astype(np.float64), masses = np.bincount(codes, weights)
    cdef double[::1] sums = np.zeros(sizes.shape[0])
    results = np.empty(start_of(X, X.d)), np.zeros(X.d), np.empty(X.d, np.bool_)
    cdef double[::1] gains = results[0], of_zeros = results[1]
    cdef unsigned char[::1] is_far = results[2].view(np.uint8)
    cdef double value, mean, total, between
    cdef int64_t j, k, stratum
    with nogil:
        for j in range(X.d):
            total = between = 0
            for k in range(start_of(X, j), start_of(X, j + 1)):
                sums[codes[index_at(X, k)]] += value_at(X, k)
            for k in range(start_of(X, j), start_of(X, j + 1)):
                value, stratum = value_at(X, k), codes[index_at(X, k)]
                gains[k] = value * (value - 2 * sums[stratum] / sizes[stratum])
                total += value * value
            for k in range(start_of(X, j), start_of(X, j + 1)):
                stratum = codes[index_at(X, k)]
                mean = sums[stratum] / sizes[stratum]
                of_zeros[j] += mean * mean * masses[stratum]
                between += mean * sums[stratum]
                sums[stratum] = 0
            is_far[j] = between > MAX_BETWEEN * total
    return results


def outlier_factors(leverages, sizes):
    """What the residuals of units with so many rows need beyond 1 / sqrt(1 - h), where h is the sum of their leverages.

    That restores a residual if the variances follow the model. An outlying unit may have far more noise, which the fit
    absorbs nearly whole. So the power of 1 - h grows with the rows' leverage, as in Cribari-Neto's HC4.
    """
    kept = 1 - np.minimum(leverages, MAX_LEVERAGE)
    powers = leverages * sizes.sum() / np.maximum(HIGH_LEVERAGE * sizes * leverages.sum(), FLAT)
    powers[leverages > 1 - FLAT] = 1  # a level of the unit's own absorbs nothing of the contrasts among its rows
    return np.sqrt(kept) / np.maximum(kept ** (np.maximum(powers, 1) / 2), kept / MAX_EXCESS)


@cython.final
cdef class EfficientScores:
    """The products of a null model's residuals with the columns, less what its covariates would absorb of those.

    `loss` is compiled, and `point` is its minimum. The rows of `basis` span the covariates and any intercept, and are
    orthonormal under the Hessian; `curved` holds their products with it. Cox's baseline hazard counts as `baseline`
    parameters. `groups` has each row's independent unit, or is None if each is one.

    The model's covariance of the residuals is `own` times the Hessian, plus `shared` times the product of the
    curvatures' roots for any two rows of one unit. It scales the scores, and need not be right.
    """

    cdef readonly object multipliers  # of the units' shares in a draw; they make up for what the fit has absorbed
    cdef readonly object factors  # the reciprocal of each column's variance under the model; 0 if it has none
    cdef readonly object observed  # each column's squared score, times its factor
    cdef readonly object expected  # the mean of that over all signs
    cdef readonly double own, shared
    cdef Matrix matrix
    cdef object means, units, loss, scores, basis, curved, lock
    cdef const double[::1] residual, curvature, stds
    cdef const int64_t[::1] groups
    cdef int64_t n, unit_count

    def __init__(self, Matrix matrix, means, units, loss, point, basis, curved, double baseline, groups):
        self.matrix, self.means, self.units, self.loss = matrix, means, units, loss
        self.scores, self.residual, self.curvature = point.scores, point.residual, point.curvature
        self.groups = groups
        self.n = matrix.view.n
        self.unit_count = self.n if groups is None else groups.max() + 1
        self.lock = Lock()  # a coupled loss has scratch space
        shares = point.curvature / point.curvature.sum()
        self.basis, self.curved = basis, curved
        leverages = baseline * shares + (curved**2).sum(0) / np.where(shares > 0, point.curvature, np.inf)
        totals, sizes = self.by_unit(np.array([leverages, shares > FLAT / self.n]))
        usual = 1 / np.sqrt(1 - np.minimum(totals, MAX_LEVERAGE))
        self.fit_covariance(point.residual * (usual if groups is None else usual[groups]))
        self.multipliers = usual * outlier_factors(totals, sizes)
        self.measure()

    cdef fit_covariance(self, residual):
        # By moments: the squares of the residuals, and their products within the units.
        self.stds = np.sqrt(self.curvature)
        vectors = np.array([residual, self.stds])
        squares = self.by_unit(vectors**2)
        products, pairs = (self.by_unit(vectors) ** 2 - squares).sum(1)
        dispersion = squares[0].sum() / squares[1].sum()
        self.shared = min(max(products / pairs, 0), dispersion) if pairs > 0 else 0
        self.own = dispersion - self.shared

    cdef by_unit(self, block):
        if self.groups is None:
            return block
        result = np.zeros((len(block), self.unit_count))
        cdef const double[:, ::1] values = block
        cdef double[:, ::1] sums = result
        cdef int64_t c, i
        with nogil:
            for c in range(values.shape[0]):
                for i in range(self.n):
                    sums[c, self.groups[i]] += values[c, i]
        return result

    cdef adjusted(self, block):
        block -= block @ self.curved.T @ self.basis
        return block

    cdef covariances(self, block):
        # The product of adjusted columns with the model's covariance matrix.
        result = np.empty_like(block)
        cdef const double[:, ::1] values = block, products
        cdef double[:, ::1] out = result
        cdef double[::1] sums = np.empty(self.unit_count)
        cdef int64_t c, i
        if self.loss.is_coupled:
            products = self.loss.hessian_times(self.scores, np.zeros(1), block.ravel()).reshape(block.shape)
            np.multiply(products, self.own, out=result)
        else:
            np.multiply(block, np.multiply(self.curvature, self.own), out=result)
        with nogil:
            for c in range(values.shape[0] if self.shared else 0):
                memset(&sums[0], 0, self.unit_count * sizeof(double))
                for i in range(self.n):
                    sums[self.groups[i]] += self.stds[i] * values[c, i]
                for i in range(self.n):
                    out[c, i] += self.shared * self.stds[i] * sums[self.groups[i]]
        return result

    cdef shares_of(self, block):
        # It may overwrite the block.
        if not self.loss.is_coupled:
            return self.by_unit(np.multiply(block, self.residual, out=block))
        with self.lock:
            return self.by_unit(self.loss.score_residuals(self.scores, block))

    def shares(self, columns):
        """Each unit's share of each of these columns' scores, (columns, units)."""
        return self.shares_of(self.adjusted(centred(self.matrix, columns, self.means, self.units)))

    cdef measure(self):
        cdef int64_t d = self.matrix.view.d, width = max(BLOCK_ENTRIES // self.n, MIN_BLOCK), first
        cdef double typical = (self.own + self.shared) * np.mean(self.curvature)
        self.factors, self.observed, self.expected = np.zeros((3, d))
        weights = self.multipliers**2
        for first in range(0, d, width):
            PyErr_CheckSignals()
            columns = np.arange(first, min(first + width, d))
            block = centred(self.matrix, columns, self.means, self.units)
            before = typical * row_dots(block, block)
            block = self.adjusted(block)
            variances = row_dots(block, self.covariances(block))
            factors = 1 / np.where(variances > FLAT * before, variances, np.inf)
            self.factors[columns] = factors
            self.observed[columns] = factors * (block @ self.residual) ** 2
            shares = self.shares_of(block)
            self.expected[columns] = factors * (np.square(shares, out=shares) @ weights)

    def overlaps(self, pointers, members):
        """For each group, the mean squared entry of its columns' correlation matrix under the model."""
        cdef const int64_t[::1] starts = pointers.astype(np.int64)
        result = np.ones(starts.shape[0] - 1)
        cdef int64_t most = min(max(COMPARED_ENTRIES // self.n, MIN_BLOCK), MAX_COMPARED), size, count, g
        cdef double total
        rng = np.random.default_rng(0)
        for g in range(starts.shape[0] - 1):
            size = starts[g + 1] - starts[g]
            if size == 1:
                continue
            PyErr_CheckSignals()
            count = min(size, most)
            columns = members[starts[g] : starts[g + 1]].astype(np.int64)
            if count < size:
                columns = np.sort(rng.choice(columns, count, replace=False))
            block = self.adjusted(centred(self.matrix, columns, self.means, self.units))
            factors = self.factors[columns]
            total = factors @ (block @ self.covariances(block).T) ** 2 @ factors
            result[g] = (1 + (size - 1) * (total - count) / (count * (count - 1))) / size
        return result


cdef row_dots(const double[:, ::1] left, const double[:, ::1] right):
    result = np.empty(left.shape[0])
    cdef double[::1] out = result
    cdef int64_t c
    for c in range(left.shape[0]):
        out[c] = simd.dot(&left[c, 0], &right[c, 0], left.shape[1])
    return result
