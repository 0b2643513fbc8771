# The order in which the sampler visits the columns, and where each open set keeps its partial sums.
#
# A set is *open* from its first column to its last. Columns are visited as the sets first name them, which keeps few
# sets open. If those still need too much memory, the sets are cut into batches, with a plan for each. A column that
# several batches share is then sampled once for each. For Python, which has more memory and can fold in slabs, the
# batches are larger, and scattered columns may be visited as they lie in memory.

cdef enum:
    OPEN_SUMS = 5 << 18  # doubles that the open sets may take in one task
    CROWDED_SUMS = 24 << 18  # and in a crowded fold, of which there is one at a time
    CACHED_SETS = 64  # open sets whose sums stay in the cache
    KEPT_SUMS = 1 << 22  # doubles up to which all columns are kept instead, if the open sets need more

FEW_OPEN = CACHED_SETS
FOLD_SUMS = CROWDED_SUMS
KEPT_COLUMNS = KEPT_SUMS
TASK_SUMS = OPEN_SUMS


cdef struct Plan:
    # The c-th of `columns` adds to the sets owners[starts[c]:starts[c + 1]], times `diagonals`.
    int64_t width, set_count, max_open, largest_set
    int64_t* columns
    int64_t* starts
    int64_t* owners
    double* diagonals
    int64_t* spans  # each set's first and last c


cdef struct Planner:
    Plan plan
    const ss_sets* sets
    int64_t width  # of the data
    int64_t first  # set of the next plan
    int64_t slots, capacity  # the most open sets, and the most members
    bint crowded  # more sets were open than there are slots
    int64_t* places  # of each column in the plan that is being made, and otherwise -1
    int64_t* cursors


cdef void lay_out_planner(Planner* planner, Block* block, int64_t width, int64_t sets, int64_t capacity) noexcept nogil:
    planner.capacity = capacity
    planner.places = take_indices(block, width)
    planner.cursors = take_indices(block, width + 1)
    planner.plan.columns = take_indices(block, width)
    planner.plan.starts = take_indices(block, width + 1)
    planner.plan.owners = take_indices(block, capacity)
    planner.plan.diagonals = take_doubles(block, capacity)
    planner.plan.spans = take_indices(block, 2 * sets)


cdef void start_planning(Planner* planner, const ss_sets* sets, int64_t width, int64_t draws) noexcept nogil:
    cdef int64_t j
    planner.sets = sets
    planner.width = width
    planner.first = 0
    planner.slots = OPEN_SUMS // draws
    planner.crowded = False
    for j in range(width):
        planner.places[j] = -1


cdef bint next_plan(Planner* planner) noexcept nogil:
    # Returns False once no set is left that has a positive diagonal entry.
    cdef int64_t stop
    while planner.first < planner.sets.count:
        stop = end_of_batch(planner)
        make_plan(planner, stop, False)
        if planner.plan.max_open > planner.slots:
            planner.crowded = True
            continue
        planner.first = stop
        if planner.plan.width:
            return True
    return False


cdef int64_t end_of_batch(const Planner* planner) noexcept nogil:
    cdef const ss_sets* sets = planner.sets
    cdef int64_t live = 0, g
    for g in range(planner.first, sets.count):
        live += sets.scales[g] > 0
        if sets.starts[g + 1] - sets.starts[planner.first] > planner.capacity:
            return g
        if planner.crowded and live > planner.slots:
            return g
    return sets.count


cdef inline double diagonal(const ss_sets* sets, int64_t g, int64_t k) noexcept nogil:
    return sets.scales[g] * sets.factors[k] if sets.factors else sets.scales[g]


cdef void follow_memory(Planner* planner, int64_t first, int64_t spare_slots) noexcept nogil:
    # Makes the last plan, whose sets start at `first`, again with increasing columns, if that is likely to be faster.
    # Not having to gather scattered columns is worth `spare_slots` open sets.
    cdef const Plan* plan = &planner.plan
    cdef int64_t stop = planner.first, named_open = plan.max_open, jumps = 0, c
    for c in range(1, plan.width):
        jumps += plan.columns[c] < plan.columns[c - 1] or plan.columns[c] > plan.columns[c - 1] + 1
    if not jumps or not (spare_slots or named_open > CACHED_SETS):
        return
    cdef int64_t affordable = max(2 * named_open, spare_slots if 4 * jumps > plan.width else 0)
    planner.first = first
    make_plan(planner, stop, True)
    if plan.max_open > min(affordable, planner.slots):
        make_plan(planner, stop, False)
    planner.first = stop


cdef void make_plan(Planner* planner, int64_t stop, bint increasing) noexcept nogil:
    place_columns(planner, stop)
    if increasing:
        sort_columns(planner)
    cumulate_starts(planner)
    sort_members(planner, stop)
    planner.plan.max_open = most_open(&planner.plan, planner.cursors)
    cdef int64_t c
    for c in range(planner.plan.width):
        planner.places[planner.plan.columns[c]] = -1


cdef void place_columns(Planner* planner, int64_t stop) noexcept nogil:
    cdef const ss_sets* sets = planner.sets
    cdef Plan* plan = &planner.plan
    cdef int64_t g, k, column
    plan.width = plan.starts[0] = 0
    for g in range(planner.first, stop):
        for k in range(sets.starts[g], sets.starts[g + 1]):
            if diagonal(sets, g, k) > 0:
                column = sets.members[k]
                if planner.places[column] < 0:
                    planner.places[column] = plan.width
                    plan.columns[plan.width] = column
                    plan.width += 1
                    plan.starts[plan.width] = 0
                plan.starts[planner.places[column] + 1] += 1


cdef void sort_columns(Planner* planner) noexcept nogil:
    # The plan's `starts` still hold each column's count of members.
    cdef Plan* plan = &planner.plan
    cdef int64_t c = 0, column
    memcpy(planner.cursors, plan.starts + 1, plan.width * sizeof(int64_t))
    for column in range(planner.width):
        if planner.places[column] >= 0:
            plan.columns[c] = column
            plan.starts[c + 1] = planner.cursors[planner.places[column]]
            planner.places[column] = c
            c += 1


cdef void cumulate_starts(Planner* planner) noexcept nogil:
    cdef Plan* plan = &planner.plan
    cdef int64_t c
    for c in range(plan.width):
        planner.cursors[c] = plan.starts[c]
        plan.starts[c + 1] += plan.starts[c]


cdef void sort_members(Planner* planner, int64_t stop) noexcept nogil:
    # A counting sort by column. Sets without a positive diagonal entry get no number.
    cdef const ss_sets* sets = planner.sets
    cdef Plan* plan = &planner.plan
    cdef int64_t g, k, c, size, first, last
    plan.set_count = plan.largest_set = 0
    for g in range(planner.first, stop):
        size = last = 0
        first = plan.width
        for k in range(sets.starts[g], sets.starts[g + 1]):
            if diagonal(sets, g, k) > 0:
                c = planner.places[sets.members[k]]
                plan.owners[planner.cursors[c]] = plan.set_count
                plan.diagonals[planner.cursors[c]] = diagonal(sets, g, k)
                planner.cursors[c] += 1
                first = min(first, c)
                last = max(last, c)
                size += 1
        if size:
            plan.spans[2 * plan.set_count] = first
            plan.spans[2 * plan.set_count + 1] = last
            plan.set_count += 1
            plan.largest_set = max(plan.largest_set, size)


cdef int64_t most_open(const Plan* plan, int64_t* changes) noexcept nogil:
    cdef int64_t count = 0, most = 0, g, c
    memset(changes, 0, (plan.width + 1) * sizeof(int64_t))
    for g in range(plan.set_count):
        changes[plan.spans[2 * g]] += 1
        changes[plan.spans[2 * g + 1] + 1] -= 1
    for c in range(plan.width):
        count += changes[c]
        most = max(most, count)
    return most


cdef struct Slots:
    int64_t lowest, count  # the range of the sets in question
    int64_t* of  # for the sets from `lowest` on; -1 unless the set is open
    int64_t* free  # scratch, with room for all those sets


cdef int64_t assign_slots(
    Slots* slots, int64_t start, int64_t stop, const int64_t* starts, const int64_t* owners, const double* factors,
    const int64_t* spans, ss_share* share,
) noexcept nogil:
    # Writes the shares of a plan's columns `start` to `stop`, and returns how many slots they use. A set that lies
    # within that range frees its slot at its last column.
    cdef int64_t used = 0, spare = 0, c, k, g
    for g in range(slots.count):
        slots.of[g] = -1
    for c in range(start, stop):
        for k in range(starts[c], starts[c + 1]):
            g = owners[k] - slots.lowest
            share.opens = slots.of[g] < 0
            if share.opens and spare:
                spare -= 1
                slots.of[g] = slots.free[spare]
            elif share.opens:
                slots.of[g] = used
                used += 1
            share.factor = factors[k]
            share.slot = <int32_t>slots.of[g]
            share.closes = spans[2 * owners[k]] >= start and spans[2 * owners[k] + 1] == c
            if share.closes:
                slots.free[spare] = share.slot
                spare += 1
                slots.of[g] = -1
            share += 1
    return used


def plan_sets(Sets operators, int64_t draws, int64_t spare_sums):
    """For each plan, its columns, starts, owners, diagonals, spans and most open sets. The scales must be finite."""
    cdef const ss_sets* sets = &operators.sets
    cdef Scratch scratch = Scratch()
    cdef Block block = Block(0, 0)
    cdef Planner planner
    cdef const Plan* plan = &planner.plan
    lay_out_planner(&planner, &block, operators.width, sets.count, sets.starts[sets.count])
    block = Block(<uintptr_t>scratch.empty(block.used), 0)
    lay_out_planner(&planner, &block, operators.width, sets.count, sets.starts[sets.count])
    start_planning(&planner, sets, operators.width, draws)
    planner.slots = CROWDED_SUMS // max(draws, FOLD_STEP)  # a fold pads fewer draws
    plans = []
    cdef int64_t first = 0
    while next_plan(&planner):
        follow_memory(&planner, first, spare_sums // draws)
        first = planner.first
        plans.append((
            copied_indices(plan.columns, plan.width),
            copied_indices(plan.starts, plan.width + 1),
            copied_indices(plan.owners, plan.starts[plan.width]),
            copied(plan.diagonals, plan.starts[plan.width]),
            copied_indices(plan.spans, 2 * plan.set_count).reshape(-1, 2),
            plan.max_open,
        ))
    return plans


cdef copied_indices(const int64_t* values, int64_t count):
    result = np.empty(count, np.int64)
    cdef int64_t[::1] out = result
    memcpy(&out[0], values, count * sizeof(int64_t))
    return result
