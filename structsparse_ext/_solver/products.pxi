# The two products with runs of a dense matrix, cut into pieces for a team.
# A run's entries are `step` bytes apart.

cdef enum:
    PIECE_ENTRIES = 1 << 15
    STRIP = 2048  # entries of a combination that stay in the first cache while the runs pass
    MAX_PARTS = 8  # partial sums that a short combination is cut into

cdef struct Product:
    const Runs* runs
    const double* vector
    double* out
    double* partials
    int64_t runs_per_piece, strips, step


cdef void dots_piece(void* job, int64_t piece) noexcept nogil:
    cdef const Product* product = <Product*>job
    cdef int64_t first = piece * product.runs_per_piece
    cdef int64_t last = min(first + product.runs_per_piece, product.runs.count)
    if product.step == ss_item_size(product.runs.type):
        simd.dots(product.runs, first, last, product.vector, product.out)
    else:
        simd.strided_dots(product.runs, product.step, first, last, product.vector, product.out)


cdef int dots(Team team, const Runs* runs, int64_t step, const double* vector, double* out) except -1 nogil:
    # out = runs @ vector
    cdef Product product = Product(runs, vector, out, NULL, 4 * pieces_of(PIECE_ENTRIES, 4 * runs.length), 1, step)
    return team.run(dots_piece, &product, pieces_of(runs.count, product.runs_per_piece), runs.count * runs.length)


cdef void combine_piece(void* job, int64_t piece) noexcept nogil:
    cdef const Product* product = <Product*>job
    cdef const Runs* runs = product.runs
    cdef int64_t part = piece // product.strips, first = part * product.runs_per_piece
    cdef int64_t start = piece % product.strips * STRIP, stop = min(start + STRIP, runs.length)
    cdef int64_t last = min(first + product.runs_per_piece, runs.count)
    cdef double* out = product.out
    if part:
        out = product.partials + (part - 1) * runs.length
        memset(out + start, 0, (stop - start) * sizeof(double))
    if product.step == ss_item_size(runs.type):
        simd.combine(runs, first, last, product.vector, start, stop, out)
    else:
        simd.strided_combine(runs, product.step, first, last, product.vector, start, stop, out)


cdef int combine(Team team, const Runs* runs, int64_t step, const double* coefs, double* partials,
                 double* out) except -1 nogil:
    # out += coefs @ runs. `partials` is scratch of `partial_entries`.
    cdef int64_t strips = pieces_of(runs.length, STRIP), work = runs.count * runs.length, parts, part, i
    if runs.count == 0:
        return 0
    parts = max(min(pieces_of(MAX_PARTS, strips), work // (strips * PIECE_ENTRIES)), 1)
    cdef Product product = Product(runs, coefs, out, partials, 4 * pieces_of(runs.count, 4 * parts), strips, step)
    parts = pieces_of(runs.count, product.runs_per_piece)
    team.run(combine_piece, &product, parts * strips, work)
    for part in range(parts - 1):
        for i in range(runs.length):
            out[i] += partials[part * runs.length + i]
    return 0


cdef inline int64_t partial_entries(int64_t length) noexcept nogil:
    return (pieces_of(MAX_PARTS, pieces_of(length, STRIP)) - 1) * length
