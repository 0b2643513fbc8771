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


# The same for several vectors at once, on runs whose entries are contiguous.

cdef enum:
    MIN_RUNS_PER_PIECE = 32  # each piece reads all the vectors
    SHORT_STRIP = 512

cdef struct Products:
    const Runs* runs
    const double** vectors
    double** outs
    double* partials
    int64_t number, runs_per_piece, strips


cdef void dots_several_piece(void* job, int64_t piece) noexcept nogil:
    cdef const Products* task = <Products*>job
    cdef int64_t first = piece * task.runs_per_piece, last = min(first + task.runs_per_piece, task.runs.count)
    simd.dots_several(task.runs, first, last, task.vectors, task.number, task.outs)


cdef int dots_several(Team team, const Runs* runs, const double** vectors, int64_t number,
                      double** outs) except -1 nogil:
    # outs[v] += runs @ vectors[v]
    cdef int64_t per_piece = MIN_RUNS_PER_PIECE * pieces_of(PIECE_ENTRIES, MIN_RUNS_PER_PIECE * runs.length)
    cdef Products task = Products(runs, vectors, outs, NULL, number, per_piece, 1)
    return team.run(dots_several_piece, &task, pieces_of(runs.count, per_piece), 2 * runs.count * runs.length)


cdef void combine_several_piece(void* job, int64_t piece) noexcept nogil:
    cdef const Products* task = <Products*>job
    cdef const Runs* runs = task.runs
    cdef int64_t part = piece // task.strips, first = part * task.runs_per_piece, v
    cdef int64_t start = piece % task.strips * SHORT_STRIP, stop = min(start + SHORT_STRIP, runs.length)
    cdef double* outs[SS_VECTORS]
    for v in range(task.number):
        outs[v] = task.outs[v]
        if part:
            outs[v] = task.partials + ((part - 1) * task.number + v) * runs.length
            memset(outs[v] + start, 0, (stop - start) * sizeof(double))
    cdef int64_t last = min(first + task.runs_per_piece, runs.count)
    simd.combine_several(runs, first, last, task.vectors, start, stop, task.number, outs)


cdef int combine_several(Team team, const Runs* runs, const double** coefs, int64_t number, double* partials,
                         double** outs) except -1 nogil:
    # outs[v] += coefs[v] @ runs. `partials` is scratch of SS_VECTORS * MAX_PARTS * SHORT_STRIP.
    cdef int64_t strips = pieces_of(runs.length, SHORT_STRIP), work = runs.count * runs.length, parts, part, v, i
    if runs.count == 0:
        return 0
    parts = max(min(MAX_PARTS // strips, work // (4 * strips * PIECE_ENTRIES)), 1)
    cdef int64_t per_piece = MIN_RUNS_PER_PIECE * pieces_of(runs.count, MIN_RUNS_PER_PIECE * parts)
    cdef Products task = Products(runs, coefs, outs, partials, number, per_piece, strips)
    parts = pieces_of(runs.count, per_piece)
    team.run(combine_several_piece, &task, parts * strips, 2 * work)
    for part in range(parts - 1):
        for v in range(number):
            for i in range(runs.length):
                outs[v][i] += partials[(part * number + v) * runs.length + i]
    return 0


# A Gram matrix, from tiles that hold a stretch of each column.

cdef enum:
    TILE_HEIGHT = 256
    TILE_STRIDE = TILE_HEIGHT + 8  # an odd number of cache lines

cdef struct Tile:
    Runs runs
    int64_t first
    double* out
    int64_t stride


cdef void gram_piece(void* job, int64_t piece) noexcept nogil:
    cdef const Tile* tile = <Tile*>job
    cdef int64_t first = tile.first + piece * SS_VECTORS, number = min(tile.runs.count - first, SS_VECTORS), v
    cdef const double* vectors[SS_VECTORS]
    cdef double* outs[SS_VECTORS]
    for v in range(number):
        vectors[v] = <const double*>tile.runs.base + (first + v) * TILE_STRIDE
        outs[v] = tile.out + (first + v) * tile.stride
    simd.dots_several(&tile.runs, 0, first + number, vectors, number, outs)
