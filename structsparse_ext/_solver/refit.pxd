# How a solver handle reaches its `BatchDescent` without the GIL. The function writes one fit in the user's units, and
# returns whether it made one. The offset and the three results may be NULL.
ctypedef int (*Refit)(
    void* batch, const double* y, const double* offset, double alpha, double* coef, double* intercept, double* gap
) except -1 nogil
