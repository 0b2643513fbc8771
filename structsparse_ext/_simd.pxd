# The C inner loops; simd/kernels.h and the files beside it document them.
from libc.stdint cimport int32_t, int64_t, uint64_t

ctypedef const char* Run

cdef extern from "kernels.h" nogil:
    enum:
        SS_BLOCKS
        SS_PANEL
        SS_MAX_TILE
        SS_PAD

    ctypedef struct ss_tile:
        const char* column[SS_MAX_TILE]
        double shift[SS_MAX_TILE]
        double scale[SS_MAX_TILE]
        double squares[SS_MAX_TILE]
        const double* multipliers
        int64_t rows, row_stride, first_row
        int panels, single

    ctypedef struct ss_term:
        int64_t line
        double sign

    ctypedef struct ss_sum:
        int32_t to, left
        ss_term right

    ctypedef struct ss_route:
        ss_term* buckets
        ss_sum* sums
        int64_t count

    ctypedef struct ss_sets:
        const int64_t* starts
        const int64_t* members
        const double* factors
        const double* scales
        int64_t count
        int cumulative

    ctypedef struct ss_kernels:
        const char* name
        const void* solver
        void (*moments_down)(
            Run, int, int64_t, double, double, const double*, const double*, double*
        ) noexcept nogil
        void (*moments_across)(
            Run, int, int64_t, int64_t, int64_t, const double*, const double*, const double*,
            const double*, double*
        ) noexcept nogil
        void (*dots)(const Run*, const Run*, int64_t, int, const double*, int64_t, double*) noexcept nogil
        void (*combine)(
            const Run*, const Run*, int64_t, int, const double*, const double*, int64_t, double*
        ) noexcept nogil
        void (*square_rows)(const Run*, int, int64_t, int64_t, double*, double*) noexcept nogil
        void (*sum_sets)(const double*, const ss_sets*, double*, double*) noexcept nogil
        void (*pool)(const double*, double, int64_t, double, double*, double*) noexcept nogil
        void (*scatter)(ss_tile*, uint64_t, int64_t, double*) noexcept nogil
        void (*spread)(double*, int64_t, double*) noexcept nogil
        void (*pack)(ss_tile*, double*) noexcept nogil
        void (*gather)(double*, const ss_route*, int64_t, double*, Run, int64_t, int64_t) noexcept nogil
        void (*transform)(double*, int64_t) noexcept nogil
        void (*fold)(double*, int64_t, int, double, const double*, double*, int) noexcept nogil

    uint64_t ss_hash(uint64_t key, uint64_t row)
    const ss_kernels* ss_select()


cdef inline const ss_kernels* select_kernels() except NULL:
    cdef const ss_kernels* kernels = ss_select()
    if kernels == NULL:
        raise ImportError("STRUCTSPARSE_SIMD must be 'portable', or 'avx2' or 'avx512' on a CPU that has them")
    return kernels


cdef inline const double* optional(const double[::1] values) noexcept nogil:
    return NULL if values is None or values.shape[0] == 0 else &values[0]
