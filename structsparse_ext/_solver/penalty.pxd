from libc.math cimport fabs
from libc.stdint cimport int8_t, int64_t

from structsparse_ext._simd cimport ss_sets


cdef struct Curvature:
    # A group's block of the quadratic model, or something that is at least half as large.
    int64_t rank  # 0 if it is diagonal
    const double* values  # the diagonal; or `rank` eigenvalues, then one for all other directions
    const double* vectors  # the eigenvectors as rows
    const double* gram  # NULL, or gram_scale times this is the block itself, beside a diagonal
    double gram_scale

cdef struct Tally:
    # What a sweep finds at each group before its step; a duality gap is estimated from it.
    double worst  # the largest score over alpha
    double penalty  # alpha times the norm
    double aligned  # gradient @ x

cdef struct Ridges:
    # Per column, the weight of its squared coefficient is fixed + alpha * per_alpha. NULL stands for zeros.
    const double* fixed
    const double* per_alpha


cdef class Penalty:
    cdef ss_sets sets
    cdef const double* weights
    cdef const int8_t* positive  # per member: it may not be negative. NULL if all may.
    cdef int64_t width, widest
    cdef bint rotates  # the norm is the same in any orthonormal basis of a group
    cdef bint has_plain_norms  # a group costs its weight times its l2 norm, plus any l1 terms
    cdef const double* l1_weights  # per member; NULL if there are none
    cdef double* scratch
    cdef object owner

    cdef double value(self, int64_t group, const double* x) noexcept nogil
    cdef double score(self, int64_t group, const double* by_column) noexcept nogil
    cdef bint step(self, int64_t group, const Curvature* curvature, double alpha, const double* x,
                   const double* gradient, Tally* tally, double* new) noexcept nogil


cdef inline int64_t size_of(const ss_sets* sets, int64_t group) noexcept nogil:
    return sets.starts[group + 1] - sets.starts[group]


cdef inline double feasible_size(const int8_t* positive, int64_t position, double value) noexcept nogil:
    # Of a value or a slope, in the directions that its member may take.
    # The sign is tested last, since a branch on it cannot be predicted.
    return 0 if positive and positive[position] and value < 0 else fabs(value)


cdef inline bint fill_ridges(Ridges ridges, double alpha, int64_t width, double* out) noexcept nogil:
    # Returns whether there are any; if not, `out` is left alone.
    cdef int64_t j
    if not (ridges.fixed or ridges.per_alpha):
        return False
    for j in range(width):
        out[j] = (ridges.fixed[j] if ridges.fixed else 0) + (alpha * ridges.per_alpha[j] if ridges.per_alpha else 0)
    return True
