from libc.stdint cimport int64_t

from structsparse_ext._solver.runtime cimport Arena, Team


cdef class Design:
    cdef readonly int64_t n, d, outputs
    cdef readonly Team team
    cdef Arena arena
    cdef object owner
    cdef int64_t padded  # the length of one output in a float32 vector
    cdef double column_cost  # the time to read a column, in entries of a dense one
    cdef const double* stds  # the columns' root mean squares
    cdef double* multipliers  # column j is multipliers[j] * (its cached form) - cached_means[j]
    cdef double* cached_means
    cdef double* uncertainty  # see `estimate`
    cdef bint only_bounds  # `estimate` gives zeros, and all is in the uncertainty
    cdef bint has_gram  # it has a faster way to a Gram matrix than a product for each column,
    cdef bint has_whole_gram  # which takes all the columns, in order
    cdef bint has_panels  # the cached products with several vectors are much faster than one by one
    cdef double bytes_of_data

    # In float64, from the data itself. Columns are distinct.
    cdef int correlate(self, const int64_t* columns, int64_t count, const double* vector, double* out) except -1 nogil
    cdef int add_product(self, const int64_t* columns, int64_t count, const double* coefs, double* out) except -1 nogil
    cdef int correlate_several(self, const int64_t* columns, int64_t count, const double** vectors, int64_t number,
                               double** outs) except -1 nogil
    cdef int add_products(self, const int64_t* columns, int64_t count, const double** coefs, int64_t number,
                          double** outs) except -1 nogil
    cdef int gram(self, const int64_t* columns, int64_t first, int64_t count, const double* weights,
                  const double* centres, double* out, int64_t stride) except -1 nogil
    cdef double gram_time(self, int64_t first, int64_t count) noexcept nogil
    cdef Design for_passes(self)

    # For screening.
    cdef int prepare_estimates(self, int64_t unknown, int64_t checks) except -1 nogil
    cdef double estimate(self, const double* vector, double* out) except -1 nogil

    # For the sweeps: float32 vectors, and columns that have been cached.
    cdef int cache(self, const int64_t* columns, int64_t count) except -1 nogil
    cdef void cached_dots(self, const int64_t* columns, const int64_t* ahead, int64_t count, const float* vector,
                          double* out) noexcept nogil
    cdef void cached_add(self, const int64_t* columns, int64_t count, const double* coefs, const float* weights,
                         float* out) noexcept nogil
    cdef void cached_moments(self, int64_t column, int64_t ahead, const float* weights, const float* vector,
                             double* out) noexcept nogil
    cdef void cached_clear(self, int64_t column, float* vector) noexcept nogil
    cdef void cached_dots_several(self, const int64_t* columns, int64_t count, const float* vectors, int64_t number,
                                  double* out) noexcept nogil
    cdef void cached_add_several(self, const int64_t* columns, int64_t count, const double* coefs,
                                 const float* weights, int64_t number, float* out) noexcept nogil
    cdef bint open_panel(self, const int64_t* columns, int64_t count, const float* weights,
                         const float* image) noexcept nogil
    cdef void close_panel(self, const float* weights, float* image) noexcept nogil
