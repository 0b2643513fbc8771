cimport cython
from libc.stdint cimport int64_t

from structsparse_ext._solver.design cimport Design
from structsparse_ext._solver.iterate cimport Iterate
from structsparse_ext._solver.penalty cimport Curvature, Penalty
from structsparse_ext._solver.runtime cimport Arena


cdef struct Hessian:
    # The quadratic model's second derivatives on a working set. With V = cached columns * multipliers - means,
    # they are unit * V.T @ diag(weights) @ V, plus the ridge's. Each array but the first three is per member.
    const float* weights  # per row; NULL for ones
    double* masses  # per output: unit * sum(weights)
    const double* ridges  # per column of the design; NULL if there is no ridge
    double unit
    int64_t* columns
    int64_t* outputs
    double* factors
    double* multipliers
    double* means
    double* variances  # the diagonal
    const double* loadings  # NULL, or a vector whose outer product is left out of the blocks and the diagonal


cdef inline double ridge_of(const Hessian* hessian, int64_t member) noexcept nogil:
    return hessian.ridges[hessian.columns[member]] if hessian.ridges else 0


cdef struct Record:
    # What is kept of a group's block.
    int64_t epoch  # of the weights that it was computed for
    int64_t rank  # 0 for a diagonal
    double largest  # for a diagonal: the largest eigenvalue of the block's correlations
    double trace
    bint has_gram  # `matrix` is the block itself, not its eigenvectors
    double* values
    double* matrix
    double* gram  # in the scratch, while its batch lasts; NULL unless the block is SQUARE

cdef enum Form:
    SQUARE  # its Gram matrix is formed
    WIDE  # it has more columns than rows, and the rows' Gram matrix is formed
    LARGE  # neither is


@cython.final
cdef class Curvatures:
    cdef Design design
    cdef Penalty penalty
    cdef Iterate iterate
    cdef Arena arena
    cdef const Hessian* hessian
    cdef Record* records
    cdef int64_t epoch
    cdef double weak_correlation, relaxation
    cdef double damping  # the share of its diagonal that is added to a block
    cdef int64_t* pending  # places in the working set
    cdef int64_t pending_count
    cdef const int64_t* batch  # some of those
    cdef int64_t batch_count, gram_room
    cdef float* vectors  # scratch for each piece, left zero
    cdef double* numbers
    cdef double* grams
    cdef int64_t factorisations
    cdef int64_t largest_factored  # for now, in rows or columns
    cdef int64_t least_deferred  # of the sides beyond that, among the blocks so far; 0 if there is none
    cdef double slowdown  # about how many times more sweeps the blocks that are too large to factor need

    cdef void restart(self, bint is_same) noexcept nogil
    cdef void forget(self, bint diverged) noexcept nogil
    cdef void note_sweeps(self, int64_t sweeps) noexcept nogil
    cdef int update(self, const Hessian* hessian, Curvature* curvatures, double* values) except -1 nogil
    cdef int compute_pending(self) except -1 nogil
    cdef Form form_of(self, int64_t size) noexcept nogil
    cdef double correlation_worth_rotating(self, int64_t size) noexcept nogil
    cdef int complete_batch(self) except -1 nogil
    cdef void measure(self, int64_t b, int64_t piece) noexcept nogil
    cdef void fill_gram(self, int64_t first, int64_t size, float* vector, double* gram) noexcept nogil
    cdef double power_iteration(self, int64_t first, int64_t size, const double* gram, float* vector,
                                double* scratch) noexcept nogil
    cdef void block_times(self, int64_t first, int64_t size, float* vector, double* v, double* out) noexcept nogil
    cdef int factor_batch(self) except -1
    cdef int factor_alike(self, list places, int64_t size) except -1
    cdef int factor_wide(self, int64_t b) except -1
    cdef void describe(self, int64_t b, Curvature* curvature, double* values) noexcept nogil
