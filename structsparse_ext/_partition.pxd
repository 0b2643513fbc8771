from libc.stdint cimport int64_t


cdef extern from "partition/table.h" nogil:
    ctypedef struct ss_partition:
        int64_t count, size
        const int64_t* starts
        const int64_t* members
        const double* weights
        int even
        double lightest, heaviest

    ctypedef struct ss_partition_kernels:
        double (*norm)(const ss_partition*, const void*, int) noexcept nogil
        void (*lengths)(const ss_partition*, const void*, int, double*) noexcept nogil
        int (*shrink)(const ss_partition*, const void*, int, double, void*) noexcept nogil


cdef ss_partition partition_of(
    int64_t count, const int64_t* starts, const int64_t* members, const double* weights
) noexcept nogil

cdef void find_shares(
    const double* ratios, const double* weights, int64_t count, double radius, double* shares, double* work
) noexcept nogil
