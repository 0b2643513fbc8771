# The moments of sums of squared Gaussians, from which the moment bound is made.

cdef enum:
    TILE = 32  # operators, which lie along the inner loops so that those are vectorised
    MAX_MOMENTS = 33


def gaussian_moments(const double[:, ::1] sizes, const double[:, ::1] eigenvalues, int count, double fraction):
    """For k = 1, ..., count, the sum over the operators of E Q**k; and that of the last two, interpolated.

    Q is a sum of eigenvalues times squared Gaussians. An operator has a row in both arrays: each eigenvalue occurs
    so often that it adds up to its size. The interpolation is geometric, and `fraction` of the way to the last.
    """
    if not 2 <= count <= MAX_MOMENTS:
        raise ValueError(f"count must be from 2 to {MAX_MOMENTS}")
    cdef double traces[MAX_MOMENTS][TILE]
    cdef double series[MAX_MOMENTS + 1][TILE]
    cdef double terms[TILE]
    cdef double ratios[TILE]
    cdef int64_t tiles = (sizes.shape[0] + TILE - 1) // TILE, tile, width, column, i, j, k
    # A sum for each tile, so that NumPy can add them pairwise.
    sums = np.zeros((count + 1, tiles))
    cdef double[:, ::1] out = sums
    cdef double factor, lower
    with nogil:
        for tile in range(tiles):
            width = min(TILE, sizes.shape[0] - tile * TILE)
            memset(traces, 0, count * sizeof(terms))
            for column in range(sizes.shape[1]):
                for i in range(width):
                    terms[i] = sizes[tile * TILE + i, column]
                    ratios[i] = eigenvalues[tile * TILE + i, column]
                for j in range(count):
                    for i in range(width):
                        traces[j][i] += terms[i]
                        terms[i] *= ratios[i]
            # The series is that of the moment generating function, whose k-th term is E Q**k / (2**k k!).
            factor = 1
            for i in range(width):
                series[0][i] = 1
            for k in range(1, count + 1):
                memset(terms, 0, sizeof(terms))
                for j in range(k):
                    for i in range(width):
                        terms[i] += traces[j][i] * series[k - 1 - j][i]
                factor *= 2 * k
                for i in range(width):
                    series[k][i] = terms[i] / (2 * k)
                    out[k - 1, tile] += factor * series[k][i]
            for i in range(width if fraction else 0):
                lower = series[count - 1][i] / (2 * count)
                if lower > 0:
                    out[count, tile] += factor * lower * pow(series[count][i] / lower, fraction)
    return sums.sum(1)
