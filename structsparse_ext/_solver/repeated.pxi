# Several outputs on one design. A column's members for all the outputs are neighbours, and are read as one run.
#
# A sweep of least squares can take a panel of such runs at once. Their products with the images come from one matrix
# product when it opens, and their changes go into the images by another when it closes. In between, the Gram matrix
# of the panel's columns keeps those products up to date.

cdef enum:
    MIN_PANEL_OUTPUTS = 6  # with fewer, that Gram matrix costs more than a panel saves


@cython.final
cdef class RepeatedDesign(Design):
    """One design for each of several outputs: column k * d + j is its column j, in output k."""

    cdef Design one
    cdef int64_t* bases  # per column: that of `one`,
    cdef int64_t* first_rows  # and where its output begins in a float32 vector
    cdef int64_t* listed  # scratch, with the next three
    cdef int8_t* is_listed
    cdef double* by_column
    cdef double* numbers
    # The open panel.
    cdef const int64_t* panel  # its members' columns, or NULL
    cdef int64_t panel_count
    cdef int64_t panel_bases[SS_PANEL]
    cdef bint has_changed[SS_PANEL]
    cdef double panel_gram[SS_PANEL * SS_PANEL]
    cdef double* panel_products  # per member, with the next
    cdef double* panel_changes
    cdef float* panel_columns

    def __init__(self, Design one, stds, int64_t outputs):
        super().__init__(one.n, np.tile(stds, outputs), one.team, outputs)
        self.one = one
        self.column_cost = one.column_cost
        self.only_bounds = one.only_bounds
        self.has_panels = one.has_panels and outputs >= MIN_PANEL_OUTPUTS
        self.bases = self.arena.indices(self.d)
        self.first_rows = self.arena.indices(self.d)
        self.listed = self.arena.indices(one.d)
        self.is_listed = <int8_t*>self.arena.zeros(one.d)
        self.by_column = self.arena.doubles(self.d)
        self.numbers = self.arena.doubles(SS_VECTORS * one.d)
        if self.has_panels:
            self.panel_products = self.arena.doubles(SS_PANEL * outputs)
            self.panel_changes = self.arena.doubles(SS_PANEL * outputs)
            self.panel_columns = self.arena.floats(SS_PANEL * self.padded)
        cdef int64_t output, j
        for output in range(outputs):
            memcpy(self.multipliers + output * one.d, one.multipliers, one.d * sizeof(double))
            memcpy(self.cached_means + output * one.d, one.cached_means, one.d * sizeof(double))
            for j in range(one.d):
                self.bases[output * one.d + j] = j
                self.first_rows[output * one.d + j] = output * self.padded

    cdef inline int64_t run_length(self, const int64_t* columns, int64_t count) noexcept nogil:
        # How many of the first are one column in consecutive outputs.
        cdef int64_t length = 1, step = self.one.d
        while length < count and columns[length] == columns[length - 1] + step:
            length += 1
        return length

    cdef int64_t list_columns(self, const int64_t* columns, int64_t count) noexcept nogil:
        # Those of `one` that they stand for, each once. Returns their number.
        cdef int64_t found = 0, k = 0, j
        while k < count:
            j = self.bases[columns[k]]
            k += self.run_length(columns + k, count - k)
            if not self.is_listed[j]:
                self.is_listed[j] = True
                self.listed[found] = j
                found += 1
        for k in range(found):
            self.is_listed[self.listed[k]] = False
        return found

    cdef int correlate(self, const int64_t* columns, int64_t count, const double* vector, double* out) except -1 nogil:
        cdef int64_t found = self.list_columns(columns, count), first = 0, number, v, k
        cdef const double* vectors[SS_VECTORS]
        cdef double* outs[SS_VECTORS]
        while first < self.outputs:
            number = min(self.outputs - first, SS_VECTORS)
            for v in range(number):
                vectors[v] = vector + (first + v) * self.n
                outs[v] = self.by_column + (first + v) * self.one.d
            self.one.correlate_several(self.listed, found, vectors, number, outs)
            first += number
        for k in range(count):
            out[columns[k]] = self.by_column[columns[k]]
        return False

    cdef int add_product(self, const int64_t* columns, int64_t count, const double* coefs, double* out) except -1 nogil:
        cdef int64_t found = self.list_columns(columns, count), first = 0, number, v, k
        cdef const double* numbers[SS_VECTORS]
        cdef double* outs[SS_VECTORS]
        for v in range(self.outputs):
            for k in range(found):
                self.by_column[v * self.one.d + self.listed[k]] = 0
        for k in range(count):
            self.by_column[columns[k]] = coefs[k]
        while first < self.outputs:
            number = min(self.outputs - first, SS_VECTORS)
            for v in range(number):
                numbers[v] = self.numbers + v * found
                outs[v] = out + (first + v) * self.n
                for k in range(found):
                    self.numbers[v * found + k] = self.by_column[(first + v) * self.one.d + self.listed[k]]
            self.one.add_products(self.listed, found, numbers, number, outs)
            first += number
        return 0

    cdef int prepare_estimates(self, int64_t unknown, int64_t checks) except -1 nogil:
        cdef int64_t output
        if not self.one.prepare_estimates(unknown // self.outputs, checks):
            return False
        if self.uncertainty == NULL:
            self.uncertainty = self.arena.doubles(self.d)
            for output in range(self.outputs):
                memcpy(self.uncertainty + output * self.one.d, self.one.uncertainty, self.one.d * sizeof(double))
        return True

    cdef double estimate(self, const double* vector, double* out) except -1 nogil:
        cdef double largest = 0, size
        cdef int64_t output
        for output in range(self.outputs):
            size = self.one.estimate(vector + output * self.n, out + output * self.one.d)
            largest = max(largest, size)
        return largest

    cdef int cache(self, const int64_t* columns, int64_t count) except -1 nogil:
        return self.one.cache(self.listed, self.list_columns(columns, count))

    cdef void cached_dots(self, const int64_t* columns, const int64_t* ahead, int64_t count, const float* vector,
                          double* out) noexcept nogil:
        cdef int64_t k = 0, length, column
        if self.panel:
            self.read_panel((columns - self.panel) // self.outputs, count // self.outputs, out)
            return
        while k < count:
            column = columns[k]
            length = self.run_length(columns + k, count - k)
            self.one.cached_dots_several(self.bases + column, 1, vector + self.first_rows[column], length, out + k)
            k += length

    cdef void cached_add(self, const int64_t* columns, int64_t count, const double* coefs, const float* weights,
                         float* out) noexcept nogil:
        cdef int64_t k = 0, length, first
        if self.panel:
            first = columns - self.panel
            memcpy(self.panel_changes + first, coefs, count * sizeof(double))
            for k in range(first // self.outputs, (first + count) // self.outputs):
                self.has_changed[k] = True
            return
        while k < count:
            first = self.first_rows[columns[k]]
            length = self.run_length(columns + k, count - k)
            self.one.cached_add_several(
                self.bases + columns[k], 1, coefs + k, weights + first if weights else NULL, length, out + first
            )
            k += length

    cdef void cached_moments(self, int64_t column, int64_t ahead, const float* weights, const float* vector,
                             double* out) noexcept nogil:
        cdef int64_t first = self.first_rows[column]
        self.one.cached_moments(self.bases[column], self.bases[ahead], weights + first, vector + first, out)

    cdef void cached_clear(self, int64_t column, float* vector) noexcept nogil:
        self.one.cached_clear(self.bases[column], vector + self.first_rows[column])

    cdef bint open_panel(self, const int64_t* columns, int64_t count, const float* weights,
                         const float* image) noexcept nogil:
        cdef int64_t runs = count // self.outputs, k
        cdef double one = 1
        if runs * self.outputs != count or runs > SS_PANEL:
            return False
        for k in range(runs):
            if self.run_length(columns + k * self.outputs, self.outputs) < self.outputs:
                return False
            self.panel_bases[k] = columns[k * self.outputs]
            self.has_changed[k] = False
        memset(self.panel_columns, 0, runs * self.padded * sizeof(float))
        for k in range(runs):
            self.one.cached_add(self.panel_bases + k, 1, &one, weights, self.panel_columns + k * self.padded)
        self.one.cached_dots_several(self.panel_bases, runs, self.panel_columns, runs, self.panel_gram)
        self.one.cached_dots_several(self.panel_bases, runs, image, self.outputs, self.panel_products)
        self.panel = columns
        self.panel_count = runs
        return True

    cdef void read_panel(self, int64_t first, int64_t runs, double* out) noexcept nogil:
        cdef int64_t outputs = self.outputs, run, earlier
        memcpy(out, self.panel_products + first * outputs, runs * outputs * sizeof(double))
        for run in range(runs):
            for earlier in range(first):
                if self.has_changed[earlier]:
                    simd.add_multiple(
                        out + run * outputs, self.panel_gram[(first + run) * self.panel_count + earlier],
                        self.panel_changes + earlier * outputs, outputs,
                    )

    cdef void close_panel(self, const float* weights, float* image) noexcept nogil:
        cdef int64_t changed = 0, size = self.outputs * sizeof(double), k
        for k in range(self.panel_count):
            if self.has_changed[k]:
                self.panel_bases[changed] = self.panel_bases[k]
                memmove(self.panel_changes + changed * self.outputs, self.panel_changes + k * self.outputs, size)
                changed += 1
        self.one.cached_add_several(self.panel_bases, changed, self.panel_changes, weights, self.outputs, image)
        self.panel = NULL
