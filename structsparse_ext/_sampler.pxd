# The sampler for callers without the GIL: dense data, sets without factors, and q = 1.
from libc.stdint cimport int64_t, uint64_t

from structsparse_ext._matrix cimport View
from structsparse_ext._simd cimport ss_sets
from structsparse_ext._support cimport Pace


cdef struct Blocks:
    # Independent blocks of pairwise independent draws: each one's mean, and its standard deviation with divisor `size`.
    double means[4]
    double deviations[4]
    int64_t count, size
    double sensitivity
    bint independent  # all the draws are, and not only pairs
    double allowance  # bounds the root mean square of each block's rounding errors; 0 if `independent`


cdef struct Summary:
    Blocks blocks
    double estimate, standard_error
    double ceiling  # a deterministic bound


cdef struct Request:
    View X
    ss_sets sets  # their scales are finite
    uint64_t key
    int64_t draws  # a power of two from 256 to 32768
    int64_t capacity  # the most members in one plan; no set has more
    bint may_round  # to float32


cdef int64_t sampling_bytes(const Request* request) noexcept nogil
cdef bint measure(const Request* request, void* work, Pace* pace, double* samples, Summary* summary) noexcept nogil
cdef (double, double) limits_of(const Summary* summary, double delta) noexcept nogil
