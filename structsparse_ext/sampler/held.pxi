# Sums of groups' norms, whose draws are found from rows that are held: see simd/sampler/sinks.h for the words.
#
# A *stand* is the trees whose rows are held at once. That is one tree, or all of them if their columns are scattered
# and better read in memory order. If a stand's rows are too many for all the draws, each pass over X takes a *window*.

cdef extern from "sampler/sinks.h":
    enum:
        SS_HELD_STEP
        SS_HELD_BYTES
    double SS_SINGLE_WIDTH

    ctypedef struct ss_held_column:
        int64_t row, first_tree, stop_tree
        char opens, closes

    ctypedef struct ss_tree:
        int64_t first_node, root, first_leaf, first_row

    ctypedef struct ss_node:
        double weight
        int64_t rows
        int32_t slot, parent_slot

    ctypedef struct ss_overlap:
        int64_t count
        const int64_t* starts
        const int64_t* members
        const int64_t* firsts
        const int64_t* owners
        const double* weights
        double ratio

    ctypedef struct ss_held_sink:
        ss_sink sink
        int64_t first, stop, pitch
        void* held
        void* scratch
        const ss_held_column* columns
        const ss_tree* trees
        const ss_node* nodes
        const void* leaf_weights
        const ss_overlap* overlap

cdef enum:
    HELD_BYTES = 44 << 20  # the most that a fold's rows take, unless its window is already the narrowest
    HELD_TASKS = 16  # at most; each starts without the maxima of its wave, and so has more draws to raise
    SECOND_WAVE = 4  # ranges of columns; the first wave has one, and the third all the rest
    GIVEN_WINDOW = 256  # draws of given signed sums that are folded at a time


cdef class HeldPlan(Scratch):
    """The order of the columns, and the row of each. `extreme` bounds the weights and their reciprocals."""

    cdef readonly object columns
    cdef readonly double extreme
    cdef ss_held_sink sink  # what all folds share
    cdef ss_held_column* places
    cdef const float* single_weights
    cdef int64_t scratch_tiles

    def waves(self, int64_t width, int64_t draws, bint single):
        """Lists of tasks. A task is a range of whole stands, of at least `width` columns, and a window of the draws."""
        cdef int64_t count = len(self.columns), start = 0, ranges = 0, c
        width = max(width, count // HELD_TASKS)
        waves = []
        for c in range(count):
            if self.places[c].stop_tree and (c + 1 - start >= width or c + 1 == count):
                if ranges in (0, 1, SECOND_WAVE + 1):
                    waves.append([])
                for window in self.windows(start, c + 1, draws, single):
                    waves[len(waves) - 1].append((slice(start, c + 1), window))
                ranges += 1
                start = c + 1
        return waves

    cdef int64_t pitch_of(self, int64_t start, int64_t stop) noexcept:
        # An odd pitch spreads the tiles over the cache's sets.
        cdef int64_t rows = 0, c
        for c in range(start, stop):
            rows = max(rows, self.places[c].row + 1)
        return rows | 1

    cdef windows(self, int64_t start, int64_t stop, int64_t draws, bint single):
        cdef int64_t step_bytes = self.pitch_of(start, stop) * SS_HELD_STEP * (4 if single else 8)
        cdef int64_t steps = (draws + SS_HELD_STEP - 1) // SS_HELD_STEP, fitting = max(HELD_BYTES // step_bytes, 1)
        cdef int64_t passes = (steps + fitting - 1) // fitting, size = (steps + passes - 1) // passes * SS_HELD_STEP
        return [slice(first, min(first + size, draws)) for first in range(0, draws, size)]

    def draws_of(self, const double[:, :] sums, double unit):
        """The dual norms of the columns of `sums`, which `unit` brings near 1 or below."""
        cdef const int64_t[::1] columns = self.columns
        cdef int64_t count = columns.shape[0], draws = sums.shape[1], first, size, c, j
        cdef int64_t window = self.windows(0, count, GIVEN_WINDOW, False)[0].stop
        cdef Scratch scratch = Scratch()
        cdef double* column = <double*>scratch.zeros(window * sizeof(double))
        cdef HeldFold fold
        result = np.zeros(draws)
        for first in range(0, draws, window):
            size = min(window, draws - first)
            fold = HeldFold(self, slice(0, count), slice(0, size), result[first : first + size], False)
            with nogil:
                for c in range(count):
                    for j in range(size):
                        column[j] = sums[columns[c], first + j] * unit
                    simd.sampler64.fold_finished(column, fold.sink, c)
            result[first : first + size] = fold.finish()
        return result / unit


cdef class HeldFold(Fold):
    """Takes a `span` of a plan's columns, and finds a `window` of the draws, none below its entry of `least`."""

    cdef ss_held_sink held

    def __init__(self, HeldPlan plan, span, window, const double[::1] least, bint single):
        cdef int64_t real_bytes = sizeof(float) if single else sizeof(double), j
        self.owner = plan
        self.single = single
        self.draws = least.shape[0]
        self.held = plan.sink
        self.sink = &self.held.sink
        self.sink.draws = (self.draws + SS_HELD_STEP - 1) // SS_HELD_STEP * SS_HELD_STEP
        self.sink.largest = self.zeros(self.sink.draws * real_bytes)
        self.held.first = window.start
        self.held.stop = (window.stop + SS_HELD_STEP - 1) // SS_HELD_STEP * SS_HELD_STEP
        self.held.pitch = plan.pitch_of(span.start, span.stop)
        self.held.columns = plan.places
        self.held.scratch = self.zeros(plan.scratch_tiles * SS_HELD_BYTES)
        self.room = aligned_room(self.held.pitch * (self.held.stop - self.held.first) * real_bytes, &self.held.held)
        if single:
            self.held.leaf_weights = plan.single_weights
        for j in range(self.held.first, min(self.held.stop, self.draws)):
            if single:
                (<float*>self.sink.largest)[j] = <float>least[j]
            else:
                (<double*>self.sink.largest)[j] = least[j]

    def finish(self):
        """The window's draws. The fold takes no more columns after this."""
        self.room = None
        return self.widened(self.sink.largest, 0)[self.held.first : self.held.stop]


cdef class OverlapPlan(HeldPlan):
    """Column members[k] is in group owners[k], which is sorted. Draws are found within a factor 1 + tolerance."""

    cdef ss_overlap groups
    cdef object owner

    def __init__(self, owners, members, weights, double tolerance):
        self.extreme = max(weights[owners].max(), 1 / weights[owners].min())
        if not fits_diagonals(False, self.extreme):
            raise ValueError("rtol needs the weights of groups that overlap in part to lie between 1e-40 and 1e40")
        # The two ends of a bracket together pass fewer than eight roundings for each member, and a few more.
        self.groups.ratio = (1 + tolerance) ** 2 / (1 + 2.0**-50 * (len(members) + 16))
        self.sink.overlap = &self.groups
        self.columns, members = np.unique(members, return_inverse=True)
        # Rows are in the order of their numbers of groups, so that the loops over those are predictable.
        keys = np.bincount(members) * (len(members) + 1) + patterns_of(owners, members, len(self.columns))
        _, openers, rows = np.unique(keys, return_index=True, return_inverse=True)
        self.place_columns(rows, openers, np.bincount(rows))
        kept = openers[rows[members]] == members
        self.place_groups(owners[kept], rows[members[kept]], weights)

    cdef place_groups(self, owners, rows, weights):
        # A group of one row is a leaf only if a larger one can take what it leaves.
        is_larger = np.bincount(owners)[owners] > 1
        claims = is_larger | (np.bincount(rows, is_larger)[rows] == 0)
        cdef const double[::1] leaf_weights = np.bincount(rows, np.where(claims, 0, weights[owners]))
        claimants, owners = np.unique(owners[claims], return_inverse=True)
        cdef const int64_t[::1] starts = np.r_[0, np.bincount(owners).cumsum()]
        cdef const int64_t[::1] firsts = np.r_[0, np.bincount(rows[claims]).cumsum()]
        cdef const int64_t[::1] by_row = owners[np.argsort(rows[claims], kind="stable")]
        cdef const double[::1] claimed = weights[claimants]
        self.owner = starts, firsts, by_row, claimed, leaf_weights
        self.groups = ss_overlap(
            len(claimants), &starts[0], NULL, &firsts[0], &by_row[0], &claimed[0], self.groups.ratio
        )
        self.sink.leaf_weights = &leaf_weights[0]
        self.scratch_tiles = 4 * len(claimants)

    cdef place_columns(self, const int64_t[::1] rows, const int64_t[::1] openers, int64_t[::1] missing):
        cdef int64_t count = rows.shape[0], c
        self.places = <ss_held_column*>self.empty(count * sizeof(ss_held_column))
        for c in range(count):
            missing[rows[c]] -= 1
            self.places[c] = ss_held_column(rows[c], 0, c + 1 == count, openers[rows[c]] == c, missing[rows[c]] == 0)


cdef patterns_of(const int64_t[::1] owners, const int64_t[::1] members, int64_t columns):
    # A label for each column, up to the number of members. Columns share one if they are in just the same groups.
    cdef int64_t count = members.shape[0], label, k
    result = np.zeros(columns, np.int64)
    cdef int64_t[::1] labels = result, splitters = np.full(count + 1, -1, np.int64)
    for k in range(count):
        # A group's first member with some label splits it, and the others with that label follow.
        label = labels[members[k]]
        if splitters[label] < 0 or owners[splitters[label]] != owners[k]:
            splitters[label] = k
        labels[members[k]] = splitters[label] + 1
    return result
