# A Hessian that is not diagonal. A sweep steps by the diagonal, but starts from the true Hessian's gradient.

# The losses' Hessians are at most twice their diagonals, and a sweep converges if it steps by over half the Hessian.
cdef double STIFFNESS = 1.3
cdef double COUPLED_SHARE = 0.999  # the rest of the model's Hessian is the diagonal, which keeps steps finite


cdef double couple(Model model, State* state) noexcept nogil:
    # Fills state.coupling, for a state that has been tracked. Returns what that adds to twice the quadratic term.
    cdef int64_t n = model.design.n, output, i, row, at
    cdef double norming = 1 / model.hessian.unit, total = 0
    cdef double* change = model.score_change
    cdef double* curved = model.curved
    for output in range(model.design.outputs):
        row = output * n
        at = output * model.design.padded
        for i in range(n):
            change[row + i] = state.image[at + i] * model.inverse_weights[at + i] - model.drifts[output]
    model.loss.curve(change, curved)
    for output in range(model.design.outputs):
        row = output * n
        at = output * model.design.padded
        for i in range(n):
            curved[row + i] = COUPLED_SHARE * (norming * curved[row + i] - model.weights[at + i] * change[row + i])
            state.coupling[at + i] = <float>curved[row + i]
        total += simd.dot(change + row, curved + row, n)
    return total * model.hessian.unit


cdef void add_coupling(State* state, float sign, int64_t length) noexcept nogil:
    cdef int64_t i
    for i in range(length):
        state.image[i] += sign * state.coupling[i]
