# The norm that is dual to the largest image under some sets' operators, its proximal step, and its ball.
from libc.stdint cimport int64_t

from structsparse_ext._simd cimport ss_sets
from structsparse_ext._support cimport Block, Pace


cdef struct Momentum:
    int64_t count, age
    double floor  # no weight falls below this times the largest, since a zero never recovers
    bint normalize  # only the weights' ratios matter
    double* weights
    double* ahead  # these three are logarithms
    double* previous
    double* current


cdef struct Latent:
    const ss_sets* sets  # their scales are finite, and their entries moderate
    int64_t width
    Pace* pace
    const double* v  # its largest entry is near 1, and it is 0 outside the sets of positive scale
    double* best  # the weights behind the best result so far
    int64_t rounds, reweightings  # of the last call
    # The rest is scratch.
    Momentum momentum
    double* eta
    double* drift
    double* images
    double* sizes
    double* covariance
    double* z
    double* x
    int64_t* unsettled


cdef struct Effort:
    double goal  # a distance, or a bracket's relative width
    int64_t max_iter


cdef struct Bracket:
    double lower, upper


cdef void lay_out_latent(Latent* latent, Block* block, const ss_sets* sets, int64_t width) noexcept nogil
cdef Bracket bracket_norm(Latent* latent, Effort effort) noexcept nogil
cdef double find_step(Latent* latent, double step, Effort effort, double* out) noexcept nogil
cdef double find_nearest(Latent* latent, double radius, Effort effort, double* out) noexcept nogil
