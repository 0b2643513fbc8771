cdef double EPSILON = 2.0 ** -52
cdef double MIN_LENGTH = 1e-300  # it changes no root of a positive number, and spares a test for 0


cdef inline double positive_part(double value) noexcept nogil:
    # Whether a node is emptied cannot be predicted, and compilers make a branch of max(value, 0). This is as exact.
    value = max(value, -1 / MIN_LENGTH)
    return (value + fabs(value)) / 2


@cython.final
cdef class TreePenalty(ProxPenalty):
    """The sum over the nodes of node_weights[node] * norm(x at the node and its descendants). A group is one tree.

    Tree g has the nodes from roots[g] up to roots[g + 1], and each comes after its parent. `homes` gives each member's
    own node. `weights` are those of the roots. Any groups after the last tree are not penalised.
    """

    cdef const int64_t* roots
    cdef const int64_t* parents
    cdef const int64_t* homes
    cdef const double* node_weights
    cdef double* path_weights  # the sum over a node and its ancestors
    cdef double* own_squares  # these three are scratch, with one entry a node
    cdef double* squares
    cdef double* slopes
    cdef int64_t* live  # the nodes that `excess` has not yet found to be empty, in their order
    cdef int64_t trees, live_count

    def __init__(self, Sets sets, weights, roots, parents, node_weights, homes, positive=None):
        super().__init__(sets, weights, positive)
        cdef int64_t nodes = len(parents), node
        work = np.empty(4 * nodes)
        live = np.empty(nodes, np.int64)
        self.owner += [roots, parents, node_weights, homes, work, live]
        self.live = <int64_t*>address(live, np.int64, nodes)
        self.trees = len(roots) - 1
        self.roots = <int64_t*>address(roots, np.int64, self.trees + 1)
        self.parents = <int64_t*>address(parents, np.int64, nodes)
        self.homes = <int64_t*>address(homes, np.int64, self.sets.starts[self.trees])
        self.node_weights = <double*>address(node_weights, np.float64, nodes)
        self.path_weights = <double*>address(work, np.float64, 4 * nodes)
        self.own_squares = self.path_weights + nodes
        self.squares = self.own_squares + nodes
        self.slopes = self.squares + nodes
        for node in range(nodes):
            self.path_weights[node] = self.node_weights[node]
            if self.parents[node] >= 0:
                self.path_weights[node] += self.path_weights[self.parents[node]]

    cdef inline void sum_squares(self, int64_t group, const double* x, double unit, double* out) noexcept nogil:
        # For each node, those of its own members, in the given unit.
        cdef const int64_t* homes = self.homes + self.sets.starts[group]
        cdef int64_t k
        memset(out + self.roots[group], 0, (self.roots[group + 1] - self.roots[group]) * sizeof(double))
        for k in range(size_of(&self.sets, group)):
            out[homes[k]] += (x[k] / unit) * (x[k] / unit)

    cdef double value(self, int64_t group, const double* x) noexcept nogil:
        if group >= self.trees:
            return 0
        cdef int64_t root = self.roots[group], node
        cdef double total = 0
        self.sum_squares(group, x, 1, self.squares)
        for node in range(self.roots[group + 1] - 1, root, -1):
            if self.squares[node]:
                total += self.node_weights[node] * sqrt(self.squares[node])
                self.squares[self.parents[node]] += self.squares[node]
        return total + self.node_weights[root] * sqrt(self.squares[root])

    cdef void prox(self, int64_t group, double* x, double radius) noexcept nogil:
        self.shrink_tree(group, x, 1, radius, self.squares, self.slopes)

    cdef inline void shrink_tree(self, int64_t group, double* x, double unit, double radius, double* squares,
                                 double* kept) noexcept nogil:
        # The nodes shrink once each, from the leaves up. A member keeps the product of its ancestors' shares.
        # Lengths and the radius are in the given unit. The last two are scratch, with one entry a node.
        cdef const int64_t* homes = self.homes + self.sets.starts[group]
        cdef int64_t root = self.roots[group], stop = self.roots[group + 1], node, k
        cdef double length, left
        self.sum_squares(group, x, unit, squares)
        for node in range(stop - 1, root - 1, -1):
            length = sqrt(squares[node])
            left = positive_part(length - radius * self.node_weights[node])
            kept[node] = left / (length + MIN_LENGTH)
            if node > root:
                squares[self.parents[node]] += left * left
        for node in range(root + 1, stop):
            kept[node] *= kept[self.parents[node]]
        for k in range(size_of(&self.sets, group)):
            x[k] = x[k] * kept[homes[k]] + 0.0  # adding 0 turns -0 into 0

    def shrink(self, cython.floating[:, ::1] rows, double step):
        """Replaces each finite row, of any scale, by its proximal step. Columns outside the trees are left alone.

        It has its own scratch, so threads may call it at once.
        """
        assert rows.shape[1] == self.width
        cdef int64_t nodes = self.roots[self.trees], i, group, k
        cdef double[::1] work = np.empty(2 * nodes + self.widest)
        cdef double* x = &work[2 * nodes]
        cdef const int64_t* members
        cdef double peak
        with nogil:
            for i in range(rows.shape[0]):
                for group in range(self.trees):
                    members = self.sets.members + self.sets.starts[group]
                    peak = 0
                    for k in range(size_of(&self.sets, group)):
                        x[k] = rows[i, members[k]]
                        peak = max(peak, fabs(x[k]))
                    if peak:
                        self.shrink_tree(group, x, peak, step / peak, &work[0], &work[nodes])
                    for k in range(size_of(&self.sets, group)):
                        rows[i, members[k]] = x[k] + 0.0

    cdef Excess excess(self, int64_t group, double radius) noexcept nogil:
        # The length that `prox` would leave of the vector in `own_squares`, and minus its derivative in the radius.
        # A subtree that it empties stays empty at a larger radius, so its nodes are dropped from `live`.
        cdef int64_t root = self.roots[group], count = 1, node, i
        cdef double length, left = 0, slope = 0
        for i in range(self.live_count):
            self.squares[self.live[i]] = self.own_squares[self.live[i]]
            self.slopes[self.live[i]] = 0
        for i in range(self.live_count - 1, -1, -1):
            node = self.live[i]
            length = sqrt(self.squares[node])
            left = positive_part(length - radius * self.node_weights[node])
            slope = self.node_weights[node] + self.slopes[node] / (length + MIN_LENGTH)
            self.squares[node] = left
            if node > root:
                self.squares[self.parents[node]] += left * left
                self.slopes[self.parents[node]] += left * slope
        for i in range(1, self.live_count if left else 0):
            node = self.live[i]
            self.squares[node] = min(self.squares[node], self.squares[self.parents[node]])
            self.live[count] = node
            count += self.squares[node] > 0
        self.live_count = count
        return Excess(left, slope)

    cdef double dual_norm(self, int64_t group, const double* z) noexcept nogil:
        return self.dual_norm_above(group, z, 0)

    cdef double dual_norm_above(self, int64_t group, const double* z, double least) noexcept nogil:
        # The larger of the dual norm and `least`.
        # That norm is the least radius at which `prox` leaves nothing. The excess is convex and falling, so Newton's
        # method climbs to it from below. Any radius gives an upper bound: the radius, plus the dual norm of what is
        # left, which is at most its length over the root's weight.
        cdef const int64_t* homes = self.homes + self.sets.starts[group]
        cdef int64_t root = self.roots[group], size = size_of(&self.sets, group), k, _steps
        # The computed excess is the exact one for entries and weights that differ by a few roundings for each member
        # and node. The dual norm is monotone and homogeneous in both, so it changes by no larger a share.
        cdef double margin = 1 + EPSILON * (size + 6 * (self.roots[group + 1] - root) + 6)
        cdef double unit = 0, radius
        cdef Excess excess
        for k in range(size):
            if z[k] != z[k]:
                return z[k]
            unit = max(unit, fabs(z[k]) / self.path_weights[homes[k]])
        if not 0 < unit < INFINITY:
            return max(unit, least)
        # The unit is a lower bound. In it, no square overflows and none that matters underflows, at any legal weights.
        self.sum_squares(group, z, unit, self.own_squares)
        self.live_count = self.roots[group + 1] - root
        for k in range(self.live_count):
            self.live[k] = root + k
        radius = max(least / unit / margin, 1)
        excess = self.excess(group, radius)
        if excess.value == 0 and radius > 1:
            return least
        for _steps in range(MAX_SCORE_STEPS):
            if excess.value == 0:
                break
            radius = (radius + excess.value / excess.slope) * (1 + 4 * EPSILON)  # rounding must not undo the step
            excess = self.excess(group, radius)
        return max(unit * (radius + excess.value / self.node_weights[root]) * margin, least)

    def largest_scores(self, const double[:, ::1] rows):
        """The dual norm of each finite row, without sign constraints. Most trees need only be shown not to raise it."""
        assert rows.shape[1] == self.width
        cdef double[::1] largest = np.zeros(rows.shape[0])
        cdef int64_t i, group, k
        with nogil:
            for i in range(rows.shape[0]):
                for group in range(self.trees):
                    for k in range(size_of(&self.sets, group)):
                        self.scratch[k] = member(&self.sets, &rows[i, 0], self.sets.starts[group] + k)
                    largest[i] = self.dual_norm_above(group, self.scratch, largest[i])
        return np.asarray(largest)

    def majorant(self, x):
        """The l1 weights and the ridges, one of each a member, that stand in for the nodes below the roots.

        Up to a constant they are nowhere below those nodes' terms, and equal to them at x. A node with several nonzero
        members becomes the usual quadratic bound on a norm, and any other an l1 norm.
        """
        cdef int64_t members = self.sets.starts[self.sets.count], nodes = self.roots[self.trees], node, parent, k
        cdef const double* entries = <double*>address(x, np.float64, members)
        cdef double[::1] squares = np.zeros(nodes), nonzeros = np.zeros(nodes)
        cdef double[:, ::1] by_node = np.zeros((2, nodes)), out = np.zeros((2, members))
        for k in range(self.sets.starts[self.trees]):
            squares[self.homes[k]] += entries[k] * entries[k]
            nonzeros[self.homes[k]] += entries[k] * entries[k] > 0
        for node in range(nodes - 1, -1, -1):
            parent = self.parents[node]
            if parent >= 0:
                squares[parent] += squares[node]
                nonzeros[parent] += nonzeros[node]
        for node in range(nodes):
            parent = self.parents[node]
            if parent < 0:
                continue
            by_node[0, node] = by_node[0, parent]
            by_node[1, node] = by_node[1, parent]
            if nonzeros[node] > 1:
                by_node[1, node] += self.node_weights[node] / (2 * sqrt(squares[node]))
            else:
                by_node[0, node] += self.node_weights[node]
        for k in range(self.sets.starts[self.trees]):
            out[0, k] = by_node[0, self.homes[k]]
            out[1, k] = by_node[1, self.homes[k]]
        return np.asarray(out)
