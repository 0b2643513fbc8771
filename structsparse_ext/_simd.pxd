# The C inner loops; simd/kernels.h and the files beside it document them.
from libc.stdint cimport int32_t, int64_t, uint64_t

ctypedef const char* Run

cdef extern from "kernels.h" nogil:
    enum:
        SS_FLOAT64
        SS_FLOAT32
        SS_BYTE
        SS_INT8
        SS_UINT8
        SS_BOOL
        SS_BLOCKS
        SS_LINE
        SS_MAX_STRIP
        SS_CHUNK_ROWS
        SS_SHORT_COLUMN
        SS_MAX_ORDERS
        SS_MAX_LANES
        SS_ROW_BLOCK

    ctypedef struct ss_dense:
        const char* values
        int64_t n, d, row_stride, column_stride
        int type

    ctypedef struct ss_code:
        pass

    ctypedef struct ss_strip:
        const char* column[SS_MAX_STRIP]
        double shift[SS_MAX_STRIP]
        double scale[SS_MAX_STRIP]
        double squares[SS_MAX_STRIP]
        const double* multipliers
        int64_t rows, row_stride
        int count, type

    ctypedef struct ss_sparse_column:
        const char* values
        const char* indices
        const double* multipliers
        int64_t rows, stored
        int single, wide
        double shift, scale

    ctypedef struct ss_share:
        double factor
        int32_t slot
        char opens, closes

    ctypedef struct ss_sink:
        double* out
        int64_t draws
        const int64_t* starts
        const ss_share* shares
        int64_t first_share
        const double* running
        void* sums
        double p
        void* largest
        double* top
        double* total

    ctypedef struct ss_sampler:
        uint64_t key, first_row
        int64_t size
        void* buckets
        void* aside
        void* columns
        ss_code* codes
        int64_t capacity, coded
        double* sparse
        double* ones
        double weight

    ctypedef struct ss_sampler_kernels:
        int real_bytes
        void (*sample_strip)(ss_sampler*, ss_strip*, const ss_sink*, int64_t) noexcept nogil
        double (*sample_sparse)(const ss_sampler*, const ss_sparse_column*, const ss_sink*, int64_t) noexcept nogil
        void (*fold_finished)(const double*, const ss_sink*, int64_t) noexcept nogil
        double (*bucket_ones)(const ss_sampler*, const double*, int64_t) noexcept nogil
        void (*bucket_pairs)(ss_sampler*, const ss_dense*, int64_t, double*) noexcept nogil
        void (*finish_pairs)(double*, int64_t) noexcept nogil

    ctypedef struct ss_sets:
        const int64_t* starts
        const int64_t* members
        const double* factors
        const double* scales
        int64_t count
        int cumulative

    ctypedef struct ss_kernels:
        const char* name
        # These two are declared in _solver/kernels.pxd and _partition.pyx, so that a change there rebuilds less.
        const void* solver
        const void* partition
        const ss_sampler_kernels* sampler32
        const ss_sampler_kernels* sampler64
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
        void (*row_norms)(const ss_dense*, const ss_sets*, double, double*, double*, int64_t) noexcept nogil
        void (*pool)(const double*, double, int64_t, double, double*, double*) noexcept nogil
        void (*power_sums)(const double*, int64_t, double, int, double*) noexcept nogil

    int ss_item_size(int type)
    uint64_t ss_hash(uint64_t key, uint64_t row)


# The table that _simd.pyx chose at import. It is constant, so each module asks once and keeps the pointer.
cdef const ss_kernels* select_kernels() noexcept nogil


cdef inline const double* optional(const double[::1] values) noexcept nogil:
    if values is None or values.shape[0] == 0:
        return NULL
    return &values[0]
