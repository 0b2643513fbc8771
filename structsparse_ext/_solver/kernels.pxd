# The solver's C inner loops; the files in simd/solver document them.
from libc.stdint cimport int8_t, int32_t, int64_t

from structsparse_ext._simd cimport select_kernels


cdef extern from "solver/table.h" nogil:
    enum:
        SS_BYTE_DEPTH
        SS_BYTE_STRIP
        SS_FLOAT_PADDING
        SS_PANEL
        SS_SKETCH_PANEL
        SS_SKETCH_RANGE
        SS_SKETCH_ROWS
        SS_VECTORS

    ctypedef struct Runs "ss_runs":
        const char** at
        const char* base
        int64_t stride, count, length
        const double* shifts
        const double* along
        int type

    ctypedef struct ByteCache "ss_byte_cache":
        const char** at
        const double* shifts
        const double* scales
        int64_t length
        int type

    ctypedef struct Rows "ss_rows":
        const int32_t* starts
        const int32_t* columns
        const double* values

    ctypedef struct Kernels "ss_solver_kernels":
        void (*dots)(const Runs*, int64_t, int64_t, const double*, double*) noexcept nogil
        void (*combine)(const Runs*, int64_t, int64_t, const double*, int64_t, int64_t, double*) noexcept nogil
        double (*dot)(const double*, const double*, int64_t) noexcept nogil
        double (*weighted_sizes)(const double*, const double*, int64_t) noexcept nogil
        void (*sums)(const double*, int64_t, double*) noexcept nogil
        void (*clipped_step)(double*, double, const double*, const double*, const double*, int64_t) noexcept nogil
        void (*dots_several)(const Runs*, int64_t, int64_t, const double**, int64_t, double**) noexcept nogil
        void (*combine_several)(
            const Runs*, int64_t, int64_t, const double**, int64_t, int64_t, int64_t, double**
        ) noexcept nogil
        void (*rotate)(double*, double*, int64_t, double, double) noexcept nogil
        void (*rows_times)(
            const Rows*, int64_t, int64_t, const double*, const double*, int64_t, double**
        ) noexcept nogil
        void (*rows_correlate)(const Rows*, int64_t, int64_t, const double**, int64_t, double*, double*) noexcept nogil
        void (*strided_dots)(const Runs*, int64_t, int64_t, int64_t, const double*, double*) noexcept nogil
        void (*strided_combine)(
            const Runs*, int64_t, int64_t, int64_t, const double*, int64_t, int64_t, double*
        ) noexcept nogil
        int (*narrow)(const char*, int, int64_t, double, double, float*) noexcept nogil
        void (*cached_dots)(
            const float**, const int64_t*, const int64_t*, int64_t, const float*, int64_t, double*
        ) noexcept nogil
        void (*cached_add)(
            const float**, const int64_t*, int64_t, const double*, const float*, int64_t, float*
        ) noexcept nogil
        void (*cached_moments)(const float*, const float*, const float*, const float*, int64_t, double*) noexcept nogil
        double (*weighted_squares)(const float*, const float*, int64_t) noexcept nogil
        void (*cached_dots_several)(
            const float**, const int64_t*, int64_t, const float*, int64_t, int64_t, int64_t, double*
        ) noexcept nogil
        void (*cached_add_several)(
            const float**, const int64_t*, int64_t, const double*, const float*, int64_t, int64_t, int64_t, float*
        ) noexcept nogil
        int64_t (*list_above)(const double*, const double*, double, int64_t, int64_t*) noexcept nogil
        void (*scaled_sizes)(const double*, const double*, int64_t, double*) noexcept nogil
        void (*add_multiple)(double*, double, const double*, int64_t) noexcept nogil
        void (*add_unstamped)(double*, const double*, const int64_t*, int64_t, int64_t) noexcept nogil
        void (*follow_trend)(const double*, double, int64_t, double*, double*) noexcept nogil
        void (*sketch_rows)(const Runs*, int64_t, int64_t, double*, int8_t*) noexcept nogil
        void (*sketch_columns)(const Runs*, int64_t, int64_t, double*, int8_t*) noexcept nogil
        void (*sketch_product)(const int8_t*, const float*, int64_t, double*) noexcept nogil
        void (*byte_dots)(
            const ByteCache*, const int64_t*, const int64_t*, int64_t, const float*, double*
        ) noexcept nogil
        void (*byte_add)(const ByteCache*, const int64_t*, int64_t, const double*, const float*, float*) noexcept nogil
        void (*byte_moments)(const ByteCache*, int64_t, int64_t, const float*, const float*, double*) noexcept nogil
        void (*byte_rows_product)(const Runs*, int64_t, int64_t, const float*, double*) noexcept nogil
        void (*byte_columns_product)(const Runs*, int64_t, int64_t, const float*, double*) noexcept nogil
        void (*project)(const double*, int64_t, int64_t, const double*, const double*, double*, double*) noexcept nogil
        void (*expand)(const double*, int64_t, int64_t, const double*, double*) noexcept nogil
        double (*shrink)(double*, const double*, int64_t, double, double) noexcept nogil
        void (*exponentials)(const double*, double, int64_t, double*) noexcept nogil
        double (*weighted_logs)(const double*, double, const double*, int64_t) noexcept nogil
        void (*logistic_moments)(
            const double*, double, double, const double*, const double*, int64_t, double*, double*
        ) noexcept nogil
        double (*logistic_derivatives)(
            const double*, double, double, const double*, const double*, int64_t, double*, double*
        ) noexcept nogil
        double (*logistic_value)(const double*, double, const double*, const double*, int64_t) noexcept nogil
        double (*entropy)(const double*, double, const double*, int64_t) noexcept nogil
        double (*highest)(const double*, const double*, int64_t) noexcept nogil
        double (*poisson_derivatives)(
            const double*, double, double, const double*, const double*, const double*, int64_t, double*, double*
        ) noexcept nogil
        double (*poisson_dual)(
            const double*, double, const double*, const double*, const double*, int64_t
        ) noexcept nogil
        void (*tweedie_terms)(
            const double*, double, double, double, const double*, const double*, int64_t, double*, double*, double*
        ) noexcept nogil
        double (*tweedie_derivatives)(
            const double*, double, double, const double*, const double*, const double*, int64_t, double*, double*
        ) noexcept nogil
        double (*tweedie_dual)(
            const double*, double, const double*, double, double, const double*, const double*, const double*, int64_t
        ) noexcept nogil
        void (*binomial_moments)(
            const double*, double, double, const double*, const double*, int64_t, double*, double*
        ) noexcept nogil
        double (*binomial_derivatives)(
            const double*, double, double, const double*, const double*, const double*, int64_t, double*, double*
        ) noexcept nogil
        double (*binomial_dual)(
            const double*, double, const double*, const double*, const double*, int64_t
        ) noexcept nogil


cdef struct Sums:
    double total, absolute, peak


cdef inline const Kernels* solver_kernels() noexcept nogil:
    return <const Kernels*>select_kernels().solver


cdef inline Sums sums_of(const Kernels* simd, const double* values, int64_t count) noexcept nogil:
    cdef Sums sums
    simd.sums(values, count, <double*>&sums)
    return sums


cdef inline double short_dot(const double* a, const double* b, int64_t count) noexcept nogil:
    # A group has few members, so a call to a kernel would cost more than the sum.
    cdef double total = 0
    cdef int64_t k
    for k in range(count):
        total += a[k] * b[k]
    return total


cdef inline int64_t pieces_of(int64_t total, int64_t size) noexcept nogil:
    return (total + size - 1) // size
