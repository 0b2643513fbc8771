# Each row covers an interval of places, and each place wants the sum over the rows that cover it. A running sum would
# have to subtract the rows that leave, and a large one would take the digits of all the others with it. Here nothing
# is subtracted. A row is added to at most four nodes, and a fixed list of additions carries the nodes to the places.
#
# The places are cut into blocks. An interval is the end of one block, some whole blocks, and the start of another. The
# ends and the starts are running sums within their blocks. The whole blocks, or an interval inside one block, are cut
# in two at the roundest index, and each part is a running sum towards that cut, as in a disjoint sparse table. The
# list has about three additions for each place, and at most 16.

cdef enum:
    BLOCK_BITS = 5
    BLOCK = 32
    SLOTS = 4  # nodes for each row
    SPARE_NODES = 32  # unused slots take turns among these, so that no addition waits for the one before
    WOVEN_RUNS = 8  # so many running sums advance together, for the same reason
    MAX_PLACES = 1 << 27  # so that 32 bits can number the nodes

cdef enum Flow:
    FORWARDS
    BACKWARDS
    INWARDS  # each pair of runs flows to the cut between them


cdef struct Link:
    int32_t target, source

cdef struct Fades:
    # A node holds its sum over exp(the highest score in it). These factors, at most 1, convert between such units.
    double* slots
    double* targets  # this and the next have one for each link
    double* sources


cdef inline int64_t highest_bit(int64_t value) noexcept nogil:
    # It is 0 for 0 too.
    cdef int exponent
    frexp(<double>(value | 1), &exponent)
    return exponent - 1


@cython.final
cdef class IntervalSums:
    """Row i covers the places from firsts[i] up to but without stops[i]. It never changes, so threads may share it.

    The methods work on an array of `node_count` numbers, of which the first are the places.
    """

    cdef Arena arena
    cdef int64_t n, places, node_count, link_count
    cdef int32_t* slots
    cdef Link* links

    def __init__(self, const int64_t[::1] firsts, const int64_t[::1] stops, int64_t places):
        if places > MAX_PLACES:
            raise ValueError(f"y has start times and {places} distinct times of events; the limit is {MAX_PLACES}")
        # A node is first named by its layer and its position. Only those that a row feeds then get a number.
        cdef int64_t blocks = (places + BLOCK - 1) // BLOCK, levels = highest_bit(blocks) + 1, level, i
        cdef int64_t starts = places + SPARE_NODES, inner = starts + places, whole = inner + BLOCK_BITS * places
        cdef int32_t[::1] numbers = np.zeros(whole + levels * blocks, np.int32)
        cdef Arena draft = Arena()
        self.arena = Arena()
        self.n, self.places, self.node_count = len(firsts), places, starts
        self.slots = <int32_t*>self.arena.take(SLOTS * self.n * sizeof(int32_t))
        self.links = <Link*>draft.take(2 * len(numbers) * sizeof(Link))
        for i in range(SLOTS * self.n):
            self.slots[i] = places + i % SPARE_NODES
        for i in range(self.n):
            self.cut(self.slots + SLOTS * i, firsts[i], stops[i] - 1, starts, inner, whole, blocks)
        for i in range(SLOTS * self.n):
            numbers[self.slots[i]] = True
        for i in range(starts):
            numbers[i] = i
        # The ends of the blocks are summed in the places themselves, and the whole blocks enter at their first place.
        for level in range(levels):
            self.link_layer(&numbers[whole + level * blocks], blocks, 1 << level, BLOCK, INWARDS)
        self.link_layer(NULL, places, BLOCK, 1, FORWARDS)
        self.link_layer(&numbers[starts], places, BLOCK, 1, BACKWARDS)
        for level in range(BLOCK_BITS):
            self.link_layer(&numbers[inner + level * places], places, 1 << level, 1, INWARDS)
        for i in range(SLOTS * self.n):
            self.slots[i] = numbers[self.slots[i]]
        cdef int64_t size = self.link_count * sizeof(Link)
        self.links = <Link*>memcpy(self.arena.take(size), self.links, size)

    cdef void cut(self, int32_t* slots, int64_t first, int64_t last, int64_t starts, int64_t inner, int64_t whole,
                  int64_t blocks) noexcept:
        # `starts`, `inner` and `whole` are where the layers of each kind begin.
        cdef int64_t layer = inner, length = self.places
        if first >> BLOCK_BITS < last >> BLOCK_BITS:
            slots[2], slots[3] = first, starts + last
            first, last = (first >> BLOCK_BITS) + 1, (last >> BLOCK_BITS) - 1
            layer, length = whole, blocks
        if first <= last:
            layer += highest_bit(first ^ last) * length
            slots[0] = layer + first
            if first < last:
                slots[1] = layer + last

    cdef void link_layer(self, int32_t* numbers, int64_t length, int64_t width, int64_t stride, Flow flow) noexcept:
        # Runs of `width` positions each have a running sum, which is added to the place at `stride` times the position.
        # `numbers` comes in nonzero where a row feeds the layer. It is NULL for the places themselves.
        cdef int32_t carriers[WOVEN_RUNS]
        cdef int64_t tile, step, run, position, node
        cdef bint is_forwards
        for tile in range((length - 1) // (WOVEN_RUNS * width) + 1):
            for run in range(WOVEN_RUNS):
                carriers[run] = -1
            for step in range(width):
                for run in range(WOVEN_RUNS):
                    is_forwards = flow == FORWARDS or (flow == INWARDS and run % 2 == 0)
                    position = (tile * WOVEN_RUNS + run) * width + (step if is_forwards else width - 1 - step)
                    if position >= length:
                        continue
                    if numbers == NULL or numbers[position]:
                        node = position
                        if numbers != NULL:
                            node = numbers[position] = self.node_count
                            self.node_count += 1
                        self.link(node, carriers[run])
                        carriers[run] = node
                    if numbers != NULL:
                        self.link(position * stride, carriers[run])

    cdef inline void link(self, int32_t target, int32_t source) noexcept:
        if source >= 0:
            self.links[self.link_count] = Link(target, source)
            self.link_count += 1

    cdef void find_fades(self, const double* scores, double* peaks, Fades* fades) noexcept nogil:
        # For rows in units of exp(their score). `peaks` gets the highest score at each place, which is that one's unit.
        cdef double peak
        cdef Link link
        cdef int64_t i
        for i in range(self.node_count):
            peaks[i] = -DBL_MAX
        for i in range(SLOTS * self.n):
            peaks[self.slots[i]] = max(peaks[self.slots[i]], scores[i // SLOTS])
        for i in range(SLOTS * self.n):
            fades.slots[i] = exp(scores[i // SLOTS] - peaks[self.slots[i]])
        for i in range(self.link_count):
            link = self.links[i]
            peak = max(peaks[link.target], peaks[link.source])
            fades.targets[i] = exp(peaks[link.target] - peak)
            fades.sources[i] = exp(peaks[link.source] - peak)
            peaks[link.target] = peak

    cdef void sum_at_places(self, const double* values, double* nodes, const Fades* fades) noexcept nogil:
        # From a value for each row. `fades` is NULL if they all have one unit.
        cdef const int32_t* slots = self.slots
        cdef double value
        cdef Link link
        cdef int64_t i, k
        memset(nodes, 0, self.node_count * sizeof(double))
        if fades == NULL:
            for i in range(self.n):
                value = values[i]
                for k in range(SLOTS):
                    nodes[slots[SLOTS * i + k]] += value
            for i in range(self.link_count):
                link = self.links[i]
                nodes[link.target] += nodes[link.source]
            return
        for i in range(SLOTS * self.n):
            nodes[slots[i]] += fades.slots[i] * values[i // SLOTS]
        for i in range(self.link_count):
            link = self.links[i]
            nodes[link.target] = fades.targets[i] * nodes[link.target] + fades.sources[i] * nodes[link.source]

    cdef void sum_at_rows(self, double* nodes, double* out, const Fades* fades, bint squared) noexcept nogil:
        # The transpose of that, or if `squared` of its entries' squares. It overwrites the values of the places.
        cdef const int32_t* slots = self.slots
        cdef Link link
        cdef int64_t i
        memset(nodes + self.places, 0, (self.node_count - self.places) * sizeof(double))
        if fades == NULL:
            for i in range(self.link_count - 1, -1, -1):
                link = self.links[i]
                nodes[link.source] += nodes[link.target]
            for i in range(self.n):
                out[i] = (nodes[slots[0]] + nodes[slots[1]]) + (nodes[slots[2]] + nodes[slots[3]])
                slots += SLOTS
            return
        for i in range(self.link_count - 1, -1, -1):
            link = self.links[i]
            nodes[link.source] += faded(nodes[link.target], fades.sources[i], squared)
            nodes[link.target] = faded(nodes[link.target], fades.targets[i], squared)
        memset(out, 0, self.n * sizeof(double))
        for i in range(SLOTS * self.n):
            out[i // SLOTS] += faded(nodes[slots[i]], fades.slots[i], squared)


cdef inline double faded(double value, double fade, bint squared) noexcept nogil:
    return value * fade * fade if squared else value * fade
