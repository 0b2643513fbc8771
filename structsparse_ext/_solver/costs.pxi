# Counted work, by which the loop chooses its ways. Times are in nanoseconds, and need only be roughly right.

cdef enum:
    MIN_SWEEPS = 10  # between Newton steps
    MAX_SWEEPS = 1000
    ITERATIVE_PRODUCTS = 600  # in a step by conjugate gradients; each takes a sweep's time, and a call from Python
    CALL_TIME = 40000
    COUPLED_ROW_TIME = 8  # of a row and output, in one product with a Hessian that is not diagonal
    MAX_SYSTEM = 1400  # that methods/member_hessian.py factors
    HABIT = 4  # how much sooner a step is taken if the last alpha needed one
    CACHED_ENTRIES = 1 << 18  # of a working set; the rest is slower to read
    MIN_LANE_ALPHAS = 8
    PASSES_PER_ALPHA = 3
    ALPHAS_PER_HESSIAN = 8
    SWEEPS_PER_ALPHA = 12
    SWEEPS_PER_HALVING = 8  # of alpha in a jump, with the weighing of its models

cdef double EXACT_ENTRY_TIME = 0.6  # of an entry of the working set, in all the products that go with one model
cdef double SWEPT_ENTRY_TIME = 0.1
cdef double MODELS_PER_ALPHA = 1.5
cdef double LANE_HEAD_START = 1.5  # sweeps slow down along a path, and lanes hardly do
cdef double LANE_BYTES = 24e6  # or this share of X:
cdef double LANE_SHARE = 0.5


cdef inline double time_to_sweep(Design design, int64_t groups, double cost) noexcept nogil:
    # `cost` is that of reading their columns.
    cdef double entries = cost + design.n * design.outputs
    return 300 + 50 * groups + SWEPT_ENTRY_TIME * (entries + max(entries - CACHED_ENTRIES, 0) / 2)


cdef inline double sweep_time(Design design, Iterate iterate) noexcept nogil:
    return time_to_sweep(design, iterate.group_count, iterate.member_count * design.column_cost)


cdef inline double exact_time(Design design, Loss loss, int64_t columns) noexcept nogil:
    # Of the products in float64 and the evaluations of the loss that go with one model.
    cdef double row = 3 if loss.is_quadratic else 40 if loss.is_coupled else 8
    return 1000 + EXACT_ENTRY_TIME * columns * design.column_cost + row * design.n * design.outputs


cdef inline bint is_tall(Design design) noexcept nogil:
    return design.outputs == 1 and design.d <= MAX_KEPT and design.n >= 2 * design.d


cdef int64_t lanes_that_fit(Design design) noexcept nogil:
    cdef double room = max(LANE_BYTES, LANE_SHARE * design.bytes_of_data) / (3 * design.n * sizeof(double))
    return SS_VECTORS if room >= SS_VECTORS else SS_VECTORS // 2 if room >= SS_VECTORS // 2 else 0


cdef int64_t sweeps_worth_a_newton_step(Model model, bint lately_needed) noexcept nogil:
    # Sweeping for as long as a step would take costs at most twice the better choice.
    cdef double rows = model.design.n * model.design.outputs, entries = model.size * model.design.column_cost
    cdef double systems = 1 if model.loss.is_coupled else model.loss.outputs
    cdef double side = min(model.size, rows) / systems
    cdef double sweep = sweep_time(model.design, model.iterate)
    cdef double newton = 3 * entries + 0.025 * side * entries + systems * (5e5 + side * side * (3 + side / 80))
    if model.loss.is_coupled:  # each column of its Hessian is a product
        newton += model.size * (CALL_TIME / 2 + COUPLED_ROW_TIME * rows + 0.1 * entries)
    if (model.loss.is_coupled or systems > 1) and model.size > MAX_SYSTEM * systems:
        newton = ITERATIVE_PRODUCTS * (sweep + CALL_TIME)
    cdef double worth = newton / (sweep * model.curvatures.slowdown) / (HABIT if lately_needed else 1)
    return <int64_t>min(max(worth, MIN_SWEEPS), MAX_SWEEPS)


cdef int64_t sweeps_worth_a_kept_step(Model model, double unknowns) noexcept nogil:
    # The same for a step under a concave penalty. Unless the loss is quadratic, some of those compute it again.
    cdef double entries = model.size * model.design.column_cost
    cdef double sweep = 300 + 50 * model.count + 0.1 * entries
    cdef double newton = 0.5 * entries + unknowns * unknowns * (4 + unknowns / 30)
    if not model.loss.is_quadratic:
        newton += 0.03 * unknowns * unknowns * model.design.column_cost
    return <int64_t>min(newton / sweep, MAX_SWEEPS)
