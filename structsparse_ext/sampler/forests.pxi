# A forest's nodes and rows in the order of simd/sampler/forests.h, and the roundings on the way to a root.

cdef double HS_SLACK = 2.0**-30  # of a squared Hilbert-Schmidt norm: its rounding over millions of rows or chunks
cdef double LEAST_PRODUCT = 1e-250  # of the largest such norm and the least weight; below it a split may underflow

cdef enum:
    NODE_ROUNDINGS = 6  # of a length, in halves, beside the additions: the square, the root and the subtraction
    WEIGHT_ROUNDINGS = 3  # of t times a weight: the cast, the product, and at a root its square


cdef struct Group:
    # A group of the forest, which is a node or a leaf.
    int64_t own  # the columns that none of its children has
    int64_t children, leaves
    int64_t nodes  # in its subtree
    int64_t start, cursor  # of those among all nodes, and the first place that no child has taken
    int64_t row, next_row  # that of its own columns, and the first that no leaf has taken
    int64_t deepest  # the most half roundings below it
    double path_weight  # its own and its ancestors'


cdef class ForestPlan(HeldPlan):
    """For a `Forest`. Scattered columns are read in memory order if all the rows together are at most `spare_rows`."""

    cdef readonly int64_t longest_sum  # a sum of so many squares rounds as much as a draw does
    cdef double least_weight
    cdef Group* groups
    cdef object forest

    def __init__(self, forest, int64_t spare_rows):
        self.forest = forest
        self.least_weight = forest.weights.min()
        self.extreme = max(forest.weights.max(), 1 / self.least_weight)
        self.count_groups(forest.parents, forest.weights, forest.homes)
        self.place_nodes(forest.parents, forest.weights)
        cdef int64_t rows = self.place_rows(forest.roots, forest.parents, forest.weights)
        members, starts = forest.trees.members, forest.trees.starts[: forest.trees.count]
        order = np.lexsort((members, np.minimum.reduceat(members, starts)[forest.trees.owners]))
        cdef bint together = rows <= spare_rows and 4 * np.count_nonzero(np.diff(members[order]) != 1) > len(members)
        if together:
            order = np.argsort(members)
        self.columns = members[order]
        self.place_columns(forest.homes[order], forest.trees.owners[order], rows, together)

    cdef count_groups(self, const int64_t[::1] parents, const double[::1] weights, const int64_t[::1] homes):
        cdef int64_t halves = 0, g, k
        cdef Group* group
        self.groups = <Group*>self.zeros(parents.shape[0] * sizeof(Group))
        for k in range(homes.shape[0]):
            self.groups[homes[k]].own += 1
        for g in range(parents.shape[0]):
            self.groups[g].path_weight = weights[g] + (self.groups[parents[g]].path_weight if parents[g] >= 0 else 0)
        for g in range(parents.shape[0] - 1, -1, -1):
            group = &self.groups[g]
            group.deepest = max(group.deepest, group.own + NODE_ROUNDINGS)  # a row is a length too
            if group.children or parents[g] < 0:
                group.nodes += 1
                group.deepest += group.children + 1 + NODE_ROUNDINGS
            if parents[g] < 0:
                halves = max(halves, group.deepest)
                continue
            self.groups[parents[g]].children += 1
            self.groups[parents[g]].leaves += not group.nodes
            self.groups[parents[g]].nodes += group.nodes
            self.groups[parents[g]].deepest = max(self.groups[parents[g]].deepest, group.deepest)
        # One more rounding is that of the bracket's upper end.
        self.longest_sum = halves + 2 * (WEIGHT_ROUNDINGS + <int64_t>(SS_SINGLE_WIDTH / UNIT) + 1)

    cdef place_nodes(self, const int64_t[::1] parents, const double[::1] weights):
        # A first child has added up its own children before its parent needs a slot, so the two share one.
        cdef ss_node* nodes = <ss_node*>self.zeros(parents.shape[0] * sizeof(ss_node))
        cdef int64_t placed = 0, g
        cdef Group* group
        cdef Group* parent
        cdef ss_node* node
        self.sink.nodes = nodes
        for g in range(parents.shape[0]):
            group = &self.groups[g]
            if not group.nodes:
                continue
            parent = &self.groups[parents[g]] if parents[g] >= 0 else NULL
            group.start = group.cursor = parent.cursor if parent else placed
            node = &nodes[last_node(group)]
            node.weight = weights[g]
            node.rows = group.leaves + (group.own > 0)
            if parent:
                parent.cursor += group.nodes
                node.parent_slot = nodes[last_node(parent)].slot
                node.slot = node.parent_slot + (group.start > parent.start)
            else:
                placed += group.nodes
            self.scratch_tiles = max(self.scratch_tiles, 2 * (node.slot + 1))

    cdef int64_t place_rows(
        self, const int64_t[::1] roots, const int64_t[::1] parents, const double[::1] weights
    ) except -1:
        # Numbers the rows of the whole forest, and returns how many there are.
        cdef int64_t count = last_node(&self.groups[roots[roots.shape[0] - 2]]) + 1, g, k
        cdef int64_t[::1] firsts = np.zeros(count + 1, np.int64)
        for k in range(count):
            firsts[k + 1] = firsts[k] + self.sink.nodes[k].rows
        cdef double* doubles = <double*>self.zeros(firsts[count] * sizeof(double))
        cdef float* singles = <float*>self.zeros(firsts[count] * sizeof(float))
        cdef ss_tree* trees = <ss_tree*>self.empty(roots.shape[0] * sizeof(ss_tree))
        cdef Group* group
        for g in range(parents.shape[0]):
            group = &self.groups[g]
            if group.nodes:
                group.row = firsts[last_node(group)]
                group.next_row = group.row + (group.own > 0)
            else:
                group.row = self.groups[parents[g]].next_row
                self.groups[parents[g]].next_row += 1
                doubles[group.row] = weights[g]
                singles[group.row] = <float>min(weights[g], FLT_MAX)
        for k in range(roots.shape[0] - 1):
            group = &self.groups[roots[k]]
            trees[k] = ss_tree(group.start, last_node(group), firsts[group.start], 0)
        self.sink.trees = trees
        self.sink.leaf_weights = doubles
        self.single_weights = singles
        return firsts[count]

    cdef place_columns(self, const int64_t[::1] homes, const int64_t[::1] owners, int64_t rows, bint together):
        cdef int64_t count = homes.shape[0], row, c
        cdef int64_t[::1] filled = np.zeros(rows, np.int64)
        cdef ss_held_column* place
        cdef ss_tree* tree
        self.places = <ss_held_column*>self.zeros(count * sizeof(ss_held_column))
        for c in range(count):
            place = &self.places[c]
            tree = <ss_tree*>&self.sink.trees[owners[c]]
            tree.first_row = tree.first_leaf if together else 0
            row = self.groups[homes[c]].row
            place.row = row - tree.first_leaf + tree.first_row
            place.opens = filled[row] == 0
            filled[row] += 1
            place.closes = filled[row] == self.groups[homes[c]].own
            if not together and (c + 1 == count or owners[c + 1] != owners[c]):
                place.first_tree = owners[c]
                place.stop_tree = owners[c] + 1
        if together:
            self.places[count - 1].stop_tree = self.forest.trees.count

    def stands(self, bint single, double rows, double largest_squares, double largest_hs, double largest_draw):
        """Whether a pass over unscaled columns stands. An underflow counts for most at the least weight."""
        cdef double count = len(self.columns), least_product = largest_hs * self.least_weight
        return largest_draw < INFINITY and fits_data(single, self.extreme, rows, count, largest_squares, least_product)

    def allowance(self, RoundingErrors rounding, hs, double largest_draw):
        """A bound on the root mean square of the float32 draws' errors, in any block."""
        cdef double by_columns = rounding.errors.worst * self.sensitivity(hs) + rounding.errors.relative * largest_draw
        roots = self.forest.groups[self.forest.parents < 0]
        return min(by_columns, rounding.allowance(hs[roots], INFINITY, largest_draw))

    def sensitivity(self, hs):
        """A bound on the dual norm of the columns' norms, from the split operators' Hilbert-Schmidt norms.

        Those are all that rows in chunks leave. A group's square is the sum of (column's norm / path weight)**2.
        """
        forest = self.forest
        cdef const double[::1] norms = hs[forest.groups]
        cdef const int64_t[::1] parents = forest.parents, homes = forest.homes, members = forest.trees.members
        cdef double top = largest_of(&norms[0], norms.shape[0]), slack = HS_SLACK + homes.shape[0] * 2.0**-50, square
        if not LEAST_PRODUCT / self.least_weight < top < INFINITY:
            return top
        cdef double[::1] own = np.zeros(norms.shape[0])
        cdef double[:, ::1] lengths = np.zeros((1, forest.trees.width))
        cdef const Group* group
        cdef int64_t g, k
        for g in range(norms.shape[0]):
            square = (norms[g] / top) * (norms[g] / top)
            own[g] = square * (1 + slack)
            if parents[g] >= 0:
                own[parents[g]] -= square
        for k in range(homes.shape[0]):
            group = &self.groups[homes[k]]
            lengths[0, members[k]] = sqrt(max(own[homes[k]], 0) / group.own) * group.path_weight
        return top * min(forest.penalty(forest.trees).largest_scores(np.asarray(lengths))[0], 1)


cdef inline int64_t last_node(const Group* group) noexcept:
    return group.start + group.nodes - 1
