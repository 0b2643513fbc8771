# A whole measurement on one thread, in the caller's memory. It joins the same plans, kernels, allowance and limits as
# structsparse/_sampler/plans.py, which also has to serve threads, sparse data, other signs and other q.

cdef enum:
    KEPT_STEP = 256  # draws of the kept columns that are folded at a time, so that they stay in the cache
    KEPT_PADDING = 16  # kept columns are this share longer, or the same draws of all of them would share cache sets


cdef struct Pass:
    const Request* request
    Pace* pace
    Planner planner
    Slots slots
    ss_sampler sampler
    ss_share* shares
    void* aside
    double* sums  # of the open sets, or of all columns if they are kept
    double* largest  # each draw's largest squared norm
    double* lengths  # of the columns: their squares after a pass, and then their norms
    double* scales  # of the columns, for the next pass
    double* visited  # the scales and the squares of a plan's columns
    double* hs
    double unit  # that the draws are multiplied by
    bint is_scaled


cdef void lay_out(Pass* run, const Request* request, Block* block) noexcept nogil:
    # No piece shrinks when a size grows, so memory for one request serves all smaller ones.
    cdef int64_t n = request.X.n, d = request.X.d, m = request.sets.count, draws = request.draws
    cdef int64_t bucket_bytes = 2 * draws * SS_LINE, sums = min(m * draws, OPEN_SUMS), kept = min(d * draws, KEPT_SUMS)
    if m * draws > OPEN_SUMS:
        sums = max(sums, kept + kept // KEPT_PADDING)
    memset(run, 0, sizeof(Pass))
    run.request = request
    run.sampler.buckets = take(block, bucket_bytes)
    run.aside = take(block, bucket_bytes if request.may_round and n > SS_CHUNK_ROWS else 0)
    run.sampler.columns = take(block, (draws // SS_BLOCKS + SS_MAX_STRIP // 2) * SS_LINE)
    run.sampler.capacity = min(n, CODED_ROWS)
    run.sampler.codes = <ss_code*>take(block, run.sampler.capacity * sizeof(ss_code))
    run.largest = take_doubles(block, draws)
    run.lengths = take_doubles(block, d)
    run.scales = take_doubles(block, d)
    run.visited = take_doubles(block, 2 * d)
    run.hs = take_doubles(block, m)
    run.slots.of = take_indices(block, m)
    run.slots.free = take_indices(block, m)
    lay_out_planner(&run.planner, block, d, m, request.capacity)
    run.shares = <ss_share*>take(block, request.capacity * sizeof(ss_share))
    run.sums = take_doubles(block, sums)


cdef int64_t sampling_bytes(const Request* request) noexcept nogil:
    cdef Block block = Block(0, 0)
    cdef Pass run
    lay_out(&run, request, &block)
    return block.used


cdef bint measure(const Request* request, void* work, Pace* pace, double* samples, Summary* summary) noexcept nogil:
    # The draws of (2/n) * dual_norm(signs @ X), and their summary. Returns False if X or a result is not finite, or if
    # `pace` stopped it.
    cdef Block block = Block(<uintptr_t>work, 0)
    cdef Pass run
    cdef Errors errors
    lay_out(&run, request, &block)
    run.pace = pace
    run.sampler.key = request.key
    run.sampler.size = request.draws // SS_BLOCKS
    if request.may_round and should_round(&run, &errors):
        if not measure_in(&run, &errors, samples, summary):
            return False
        if hides_allowance(&summary.blocks):
            return True
    return measure_in(&run, NULL, samples, summary)


cdef bint keeps_columns(const Pass* run) noexcept nogil:
    return run.planner.crowded and run.request.X.d * run.request.draws <= KEPT_SUMS


cdef bint should_round(Pass* run, Errors* errors) noexcept nogil:
    cdef const Request* request = run.request
    cdef const Plan* plan = &run.planner.plan
    cdef Signs signs = Signs(request.key, 0, run.sampler.size, 1, request.X.n)
    cdef int64_t sets = 0, members = 0, longest_sum = 0
    if signs.size < LEAST_SIZE or request.X.d * (request.draws + request.X.n) <= LEAST_WORK:
        return False
    start_planning(&run.planner, &request.sets, request.X.d, request.draws)
    while next_plan(&run.planner):
        if keeps_columns(run):
            return False
        sets += plan.set_count
        members += plan.starts[plan.width]
        longest_sum = max(longest_sum, plan.largest_set)
    errors[0] = errors_of(&signs, False, signs.rows, longest_sum, run.sampler.buckets)
    return sets and is_promising(errors, &signs, sets, members, INFINITY)


cdef bint measure_in(Pass* run, const Errors* errors, double* samples, Summary* summary) noexcept nogil:
    # In float32 if its `errors` are given, and otherwise in float64.
    cdef int64_t m = run.request.sets.count, draws = run.request.draws, k
    cdef double factor = 2.0 / run.request.X.n
    cdef bint single = errors != NULL
    if not sample_unscaled(run, single):
        if run.pace.stopped or not choose_scales(run):
            return False
        single = single and largest_of(run.hs, m) > LEAST_SCALED_NORM
        if not sample_sets(run, single):
            return False
    for k in range(draws):
        samples[k] = sqrt(read(<const char*>run.largest, k, single))
    # The unit is taken out last, since a signed sum may overflow where its mean over the rows does not.
    cdef double top = largest_of(samples, draws), allowance = 0
    if single:
        allowance = allowance_for(errors, run.hs, m, INFINITY, top / run.unit) * factor
    for k in range(draws):
        samples[k] = samples[k] * factor / run.unit
    top = top * factor / run.unit
    summarize(samples, SS_BLOCKS, run.sampler.size, top, 1, summary)
    summary.blocks.independent = False
    summary.blocks.allowance = allowance
    summary.blocks.sensitivity = largest_of(run.hs, m) * factor * OUTWARDS
    summary.ceiling = largest_moment_bound(run.hs, m) * factor
    return isfinite(top)


cdef bint sample_unscaled(Pass* run, bint single) noexcept nogil:
    # Returns False if the result is of no use: the squares left the range, or the data is not finite.
    cdef const ss_sets* sets = &run.request.sets
    cdef const View* X = &run.request.X
    cdef double extreme = 1, largest_squares = 0
    cdef int64_t g, j
    for g in range(sets.count):
        if sets.scales[g]:
            extreme = max(extreme, sets.scales[g], 1 / sets.scales[g])
    run.is_scaled = False
    run.unit = 1
    for j in range(X.d):
        run.scales[j] = 1
    if not (fits_diagonals(single, extreme) and sample_sets(run, single)):
        return False
    for j in range(X.d):
        # A column that no set holds was not read, and must be finite too.
        if not isfinite(run.lengths[j] if run.lengths[j] else column_length(run, j)):
            return False
        largest_squares = max(largest_squares, run.lengths[j])
        run.lengths[j] = sqrt(run.lengths[j])
    cdef double largest_hs = find_hs(run)
    return fits_data(single, extreme, X.n, max(sets.starts[sets.count], 1), largest_squares, largest_hs)


cdef bint choose_scales(Pass* run) noexcept nogil:
    # Brings every column, and the largest Hilbert-Schmidt norm, near length 1. Returns False unless those are finite.
    cdef int64_t j
    for j in range(run.request.X.d):
        run.lengths[j] = column_length(run, j)
        if not isfinite(run.lengths[j]):
            return False
        run.scales[j] = reciprocal_power_of_two(run.lengths[j]) if run.lengths[j] else 0
    cdef double largest_hs = find_hs(run)
    run.is_scaled = True
    run.unit = reciprocal_power_of_two(largest_hs)
    return isfinite(largest_hs)


cdef double column_length(Pass* run, int64_t j) noexcept nogil:
    # Right for any finite entries; NaN for others, and once the work is stopped.
    cdef const View* X = &run.request.X
    cdef double peak = 0, total = 0, value
    cdef int64_t i
    if is_stopped(run.pace, X.n):
        return NAN
    for i in range(X.n):
        value = fabs(entry(X, i, j))
        if not isfinite(value):
            return NAN
        peak = max(peak, value)
    cdef double scale = reciprocal_power_of_two(peak)
    for i in range(X.n if peak else 0):
        value = entry(X, i, j) * scale
        total += value * value
    return sqrt(total) / scale


cdef double find_hs(Pass* run) noexcept nogil:
    # From the columns' norms. Returns the largest.
    cdef const ss_sets* sets = &run.request.sets
    cdef int64_t g
    for g in range(sets.count):
        run.hs[g] = times(sets.scales[g], set_length(sets, run.lengths, g))
    return largest_of(run.hs, sets.count)


cdef inline double share_factor(const Pass* run, double entry, int64_t column) noexcept nogil:
    # The square of an operator's entry, as it applies to the scaled column.
    if run.is_scaled:
        entry = entry * (run.unit / run.scales[column]) if run.scales[column] else 0
    return entry * entry


cdef bint sample_sets(Pass* run, bint single) noexcept nogil:
    # Fills `largest`, and `lengths` with the scaled columns' squares. Returns False if it was stopped.
    cdef const Request* request = run.request
    cdef Plan* plan = &run.planner.plan
    cdef int64_t c, k
    cdef ss_sink sink
    memset(&sink, 0, sizeof(ss_sink))
    sink.draws = request.draws
    sink.p = INFINITY
    sink.starts = plan.starts
    sink.shares = run.shares
    sink.sums = run.sums
    sink.largest = memset(run.largest, 0, request.draws * sizeof(double))
    memset(run.lengths, 0, request.X.d * sizeof(double))
    cdef const ss_sampler_kernels* kernels = simd.sampler32 if single else simd.sampler64
    cdef int64_t panels = panels_for(kernels, &run.sampler, &request.X, request.X.d)
    memset(run.sampler.buckets, 0, panels * request.draws * SS_LINE)
    run.sampler.aside = NULL
    if single and request.X.n > SS_CHUNK_ROWS:
        run.sampler.aside = memset(run.aside, 0, panels * request.draws * SS_LINE)
    start_planning(&run.planner, &request.sets, request.X.d, request.draws)
    while next_plan(&run.planner):
        if keeps_columns(run):
            return sample_keeping_columns(run)
        for c in range(plan.width):
            for k in range(plan.starts[c], plan.starts[c + 1]):
                plan.diagonals[k] = share_factor(run, plan.diagonals[k], plan.columns[c])
        run.slots.count = plan.set_count
        assign_slots(&run.slots, 0, plan.width, plan.starts, plan.owners, plan.diagonals, plan.spans, run.shares)
        if not visit(run, kernels, plan.columns, plan.width, &sink):
            return False
    return True


cdef bint visit(
    Pass* run, const ss_sampler_kernels* kernels, const int64_t* columns, int64_t count, const ss_sink* sink
) noexcept nogil:
    cdef const View* X = &run.request.X
    cdef double* scales = run.visited
    cdef double* squares = run.visited + X.d
    cdef int64_t panels = panels_for(kernels, &run.sampler, X, X.d), first = 0, width, folds, c
    for c in range(count):
        scales[c] = run.scales[columns[c]]
    while first < count:
        width = min(SS_MAX_STRIP, count - first)
        sample_dense(
            kernels, &run.sampler, panels, X, columns + first, width, NULL, scales + first, NULL, squares + first, sink,
            first,
        )
        folds = width if sink.out else sink.starts[first + width] - sink.starts[first]
        if is_stopped(run.pace, width * X.n + folds * run.request.draws):
            return False
        first += width
    for c in range(count):
        run.lengths[columns[c]] = squares[c]
    return True


cdef bint sample_keeping_columns(Pass* run) noexcept nogil:
    # Each column is sampled once, in float64, and the sets are then added up one after another.
    cdef const ss_sets* sets = &run.request.sets
    cdef int64_t d = run.request.X.d, draws = run.request.draws, pitch = draws + draws // KEPT_PADDING, step, g, k
    cdef int64_t* columns = run.planner.plan.columns
    cdef int64_t[2] starts = [0, 1]
    cdef ss_share share = ss_share(0, 0, False, False)
    cdef ss_sink sink
    for k in range(d):
        columns[k] = k
    memset(&sink, 0, sizeof(ss_sink))
    sink.out = run.sums
    sink.draws = pitch
    if not visit(run, simd.sampler64, columns, d, &sink):
        return False
    sink.out = NULL
    sink.draws = KEPT_STEP
    sink.p = INFINITY
    sink.starts = starts
    sink.shares = &share
    sink.sums = run.sampler.columns  # the transform is done with it
    for step in range(draws // KEPT_STEP):
        sink.largest = run.largest + step * KEPT_STEP
        for g in range(sets.count):
            for k in range(sets.starts[g], sets.starts[g + 1] if sets.scales[g] else 0):
                share.factor = share_factor(run, sets.scales[g], sets.members[k])
                share.opens = k == sets.starts[g]
                share.closes = k == sets.starts[g + 1] - 1
                simd.sampler64.fold_finished(run.sums + sets.members[k] * pitch + step * KEPT_STEP, &sink, 0)
        if is_stopped(run.pace, sets.starts[sets.count] * KEPT_STEP):
            return False
    return True
