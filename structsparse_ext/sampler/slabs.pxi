# The shares of a crowded fold, sorted by slab and then by set. simd/sampler/slabs.h adds them up.

cdef double SLAB_SHARES = 1.5  # for each column; with fewer, holding a column costs more than fetching its sets

cdef enum:
    LEAST_SLAB = 128
    LARGEST_SLAB = 1024  # a tile of so many columns stays in L2
    CROWDED_BYTES = 52 << 20  # the most that the held columns and the open sets take; it exceeds CROWDED_SUMS doubles


cdef use_slabs(ss_slab_sink* to, Scratch scratch, int64_t width, int64_t slots, int64_t row_bytes):
    # Turns a sink that has its shares into one of slabs. Returns the owner of its large memory.
    # Each slab costs a pass over the open sets' sums, so more sets get a wider one.
    cdef int64_t slab = min(max(2 * slots // 3, LEAST_SLAB), LARGEST_SLAB, CROWDED_BYTES // row_bytes - slots, width)
    cdef int64_t count = to.sink.starts[width], slabs = (width + slab - 1) // slab, s
    cdef int64_t* starts = <int64_t*>scratch.zeros((slabs + 1) * sizeof(int64_t))
    cdef ss_part* parts = <ss_part*>scratch.empty(count * sizeof(ss_part))
    cdef ss_member* members = <ss_member*>scratch.empty(count * sizeof(ss_member))
    cdef int64_t* latest = <int64_t*>scratch.empty(slots * sizeof(int64_t))
    for s in range(slabs):
        starts[s + 1] = starts[s] + sort_slab(
            &to.sink, s * slab, min((s + 1) * slab, width), latest, slots, parts + starts[s], members
        )
    room = aligned_room((slab + 1 + slots) * row_bytes, &to.held)
    to.width = width
    to.slab = slab
    to.slots = slots
    to.starts = starts
    to.parts = parts
    to.members = members
    to.sink.sums = <char*>to.held + (slab + 1) * row_bytes
    to.sink.shares = NULL
    return room


cdef int64_t sort_slab(
    const ss_sink* sink, int64_t start, int64_t stop, int64_t* latest, int64_t slots, ss_part* parts, ss_member* members
) noexcept nogil:
    # Writes the parts and the members of the columns `start` to `stop`, and returns how many parts there are. They are
    # in the order of their first columns, so a set is finished before another takes over its slot.
    cdef int64_t count = 0, first = sink.starts[start], c, k
    cdef const ss_share* share
    cdef ss_part* part
    for k in range(slots):
        latest[k] = -1
    for k in range(sink.starts[start], sink.starts[stop]):
        share = &sink.shares[k]
        if share.opens or latest[share.slot] < 0:
            latest[share.slot] = count
            parts[count].count = 0
            parts[count].slot = share.slot
            parts[count].opens = share.opens
            count += 1
        parts[latest[share.slot]].count += 1
        parts[latest[share.slot]].closes = share.closes
    for k in range(count):
        parts[k].first = first
        first += parts[k].count
        parts[k].count = 0
        latest[parts[k].slot] = -1
    count = 0
    for c in range(start, stop):
        for k in range(sink.starts[c], sink.starts[c + 1]):
            share = &sink.shares[k]
            if share.opens or latest[share.slot] < 0:
                latest[share.slot] = count
                count += 1
            part = &parts[latest[share.slot]]
            members[part.first + part.count].factor = share.factor
            members[part.first + part.count].place = c - start
            part.count += 1
    return count
