# When a Newton step beats more sweeps. Times are in nanoseconds, and need only be roughly right.

cdef enum:
    MIN_SWEEPS = 10  # between Newton steps
    MAX_SWEEPS = 1000
    ITERATIVE_PRODUCTS = 600  # in a step by conjugate gradients; each takes a sweep's time, and a call from Python
    CALL_TIME = 40000
    COUPLED_ROW_TIME = 8  # of a row and output, in one product with a Hessian that is not diagonal
    MAX_SYSTEM = 1400  # that methods/member_hessian.py factors
    HABIT = 4  # how much sooner a step is taken if the last alpha needed one


cdef int64_t sweeps_worth_a_newton_step(Model model, bint lately_needed) noexcept nogil:
    # Sweeping for as long as a step would take costs at most twice the better choice.
    cdef double rows = model.design.n * model.design.outputs, entries = model.size * model.design.column_cost
    cdef double systems = 1 if model.loss.is_coupled else model.loss.outputs
    cdef double side = min(model.size, rows) / systems
    cdef double sweep = 300 + 50 * model.count + 0.1 * (entries + rows)
    cdef double newton = 3 * entries + 0.025 * side * entries + systems * (5e5 + side * side * (3 + side / 80))
    if model.loss.is_coupled:  # each column of its Hessian is a product
        newton += model.size * (CALL_TIME / 2 + COUPLED_ROW_TIME * rows + 0.1 * entries)
    if (model.loss.is_coupled or systems > 1) and model.size > MAX_SYSTEM * systems:
        newton = ITERATIVE_PRODUCTS * (sweep + CALL_TIME)
    cdef double worth = newton / (sweep * model.curvatures.slowdown) / (HABIT if lately_needed else 1)
    return <int64_t>min(max(worth, MIN_SWEEPS), MAX_SWEEPS)


cdef int64_t sweeps_worth_a_kept_step(Model model, double unknowns) noexcept nogil:
    # The same for a step with a `KeptHessian`. Unless the loss is quadratic, some of those compute it again.
    cdef double entries = model.size * model.design.column_cost
    cdef double sweep = 300 + 50 * model.count + 0.1 * entries
    cdef double newton = 0.5 * entries + unknowns * unknowns * (4 + unknowns / 30)
    if not model.loss.is_quadratic:
        newton += 0.03 * unknowns * unknowns * model.design.column_cost
    return <int64_t>min(newton / sweep, MAX_SWEEPS)
