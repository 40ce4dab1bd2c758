"""A graph in pieces is joined by a second graph, whose nodes are the pieces.

When a variable takes few values, such as a motor's 72 positions, dense sampling makes each value a piece
of its own, and eigenvectors then arrange the pieces by chance. Links between the nearest pieces restore
the shape that they lie on. Every sample stays in the fit.
"""

from dataclasses import replace

import numpy as np
from numpy import ndarray as Array
from scipy import sparse

from sparse_ad.engine.core import Core
from sparse_ad.engine.extension import FittedView
from sparse_ad.engine.problem import Problem
from sparse_ad.engine.view import View
from sparse_ad.inputs.rows import block_rows
from sparse_ad.solver.aggregates import members_by_label, summed_graph

WEAKEST_LINKS = 0.01  # the share of steps that take a link, between pieces that had no contact at all
CLUMP = 0.4  # pieces this much nearer to each other than to the rest are parts of one
SIDES = 1.5  # a piece's scale reaches this many pieces of the usual size, so both sides of a chain
BEYOND = 0.3  # the weight of the next piece, which mends a chain that chance has broken
LISTED, MOST_LISTED = 2**19, 64  # values that stand for the pieces in the search, and members for one piece


class Links:
    """Links in each view between a piece and its nearest others, as strong as the graph's own edges fall short."""

    def __init__(self, problem: Problem, core: Core, labels: Array) -> None:
        self.problem, self.core, self.labels = problem, core, labels
        self.sizes = np.bincount(labels)
        shuffled = np.random.default_rng(problem.settings.seed).permutation(len(labels))
        members, self.bounds = members_by_label(labels[shuffled])
        self.members = shuffled[members]
        # Flows are steps between two pieces, from one walker on each sample.
        self.present = [
            summed_graph([walk.csr], [1 / walk.degree], labels, problem.runtime) for walk in core.operator.walks
        ]
        leak = max(WEAKEST_LINKS, np.mean([flows.sum() for flows in self.present]) / len(labels))
        self.nearest = [self._nearest_pieces(view) for view in problem.views]
        self.added = [
            (self._even_flows(*nearest, leak) - present).maximum(0)
            for nearest, present in zip(self.nearest, self.present, strict=True)
        ]

    def _nearest_pieces(self, view: View) -> tuple[Array, Array, Array]:
        """Pairs of near pieces with their least distance, sorted by the first piece and then by distance."""
        count, problem = len(self.sizes), self.problem
        listed = int(np.clip(LISTED // (count * min(view.data.shape[1], 1024)), 4, MOST_LISTED))
        members = self.members[view.present[self.core.rows[self.members]]]
        sizes = np.bincount(self.labels[members], minlength=count)
        places = np.arange(len(members)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        targets, probes = members[places < listed], members[places < min(listed, 8)]
        # The learned metric parts the pieces, but it is the view's own that says which lie side by side.
        view = replace(view, geometry=view.geometry.unlearned())
        search = FittedView.of(view, self.core.rows[targets], problem.settings.seed, problem.runtime.quiet())
        found = search.neighbors(
            view.data, self.core.rows[probes], np.ones(len(probes), bool), min(len(targets), 6 * listed)
        )
        first, second = np.broadcast_arrays(self.labels[probes, None], self.labels[targets][found.indices])
        apart = (first != second) & (found.indices >= 0)
        pairs = np.minimum(first, second)[apart].astype(np.int64) * count + np.maximum(first, second)[apart]
        by_pair = np.argsort(pairs)
        starts = np.flatnonzero(np.diff(pairs[by_pair], prepend=-1))
        distances = np.minimum.reduceat(found.distances[apart][by_pair], starts).astype(np.float64)
        first, second = np.divmod(pairs[by_pair[starts]], count)
        if view.geometry.metric == "euclidean" and not view.geometry.stays_sparse:
            # The nearest members are noisy. Centres are not, but they can mislead where pieces are long or curved.
            centres = self._centres(view, members, sizes)
            distances = np.hypot(2 * distances, np.linalg.norm(centres[first] - centres[second], axis=1))
        first, second, distances = np.r_[first, second], np.r_[second, first], np.r_[distances, distances]
        order = np.lexsort((second, distances, first))
        return first[order], second[order], distances[order]

    def _centres(self, view: View, seen: Array, sizes: Array) -> Array:
        sums, runtime = np.zeros((len(self.sizes), view.data.shape[1]), np.float32), self.problem.runtime
        for start in range(0, len(seen), step := 8 * block_rows(view.data)):
            members = seen[start : start + step]
            pieces, starts = np.unique(self.labels[members], return_index=True)
            shares = (1 / sizes[self.labels[members]]).astype(np.float32)
            means = sparse.csr_array((shares, np.arange(len(members)), np.r_[starts, len(members)]))
            sums[pieces] += means @ view.geometry.points(view.data, self.core.rows[members], runtime)
        return sums

    def _even_flows(self, first: Array, second: Array, distances: Array, leak: float) -> sparse.csr_array:
        """Flows under which a walk crosses each piece in a time that matches its size: eq. (81) among pieces."""
        count, sizes, usual = len(self.sizes), self.sizes, self.sizes.mean()
        # Neighbours are counted by size, so that splinters do not stand in for a piece's two sides.
        counted = np.minimum(sizes[second] / usual, 1)
        nearer = np.cumsum(counted) - counted
        nearer -= nearer[np.searchsorted(first, first)]
        scales = np.full(count, 1e-150)
        np.maximum.at(scales, first[nearer < SIDES], distances[nearer < SIDES])
        weights = np.exp(-(distances**2) / (scales[first] * scales[second])) * np.where(
            nearer < SIDES, 1, BEYOND * (nearer < SIDES + 1)
        )
        affinities = sparse.csr_array((weights, (first, second)), (count, count))
        affinities = affinities.maximum(affinities.T).tocoo()
        first, second, weights = affinities.row, affinities.col, affinities.data
        totals = np.bincount(first, weights, count) + 0.05  # so that a far piece keeps its distance
        weights = weights / np.sqrt(totals[first] * totals[second])
        flows = 2 * np.minimum(usual**2 / (sizes[first] + sizes[second]), np.minimum(sizes[first], sizes[second]))
        return sparse.csr_array((2 * leak * weights * flows, (first, second)), (count, count))

    def clumps(self, components: Array) -> Array:
        """For each connected component, whether its pieces lie far closer to each other than to any outside it."""
        owners, count = components[self.members[self.bounds[:-1]]], components.max() + 1
        is_clump = np.ones(count, bool)
        for first, second, distances in self.nearest:
            inside, within, across = owners[first] == owners[second], np.zeros(count), np.full(count, np.inf)
            pieces, nearest = np.unique(first[inside], return_index=True)
            np.maximum.at(within, owners[pieces], distances[inside][nearest])
            np.minimum.at(across, owners[first[~inside]], distances[~inside])
            is_clump &= within < CLUMP * across
        return is_clump

    def gains(self, functions: Array) -> Array:
        """For each column, how many times faster it would mix between pieces through the links than it does now."""
        means = np.add.reduceat(functions[self.members], self.bounds[:-1], dtype=np.float64) / self.sizes[:, None]

        def energy(flows: list[sparse.csr_array]) -> Array:
            edges = sparse.coo_array(sum(flows))
            return edges.data @ (means[edges.row] - means[edges.col]) ** 2

        return energy(self.added) / (energy(self.present) + 1e-9 * np.einsum("i,ij->j", self.sizes, means**2) + 1e-300)

    def apply(self) -> None:
        """Add the links to the core's walks, as edges that pair off the members of two pieces."""
        core, sizes, walks = self.core, self.sizes, self.core.operator.walks
        barrier = self.problem.barrier(core.rows)
        for view, added in enumerate(self.added):
            flows = sparse.triu(added, format="coo")
            counts = np.maximum(sizes[flows.row], sizes[flows.col]) * (flows.data > 0)
            link = np.repeat(np.arange(len(counts)), counts)
            turn = np.arange(len(link)) - (np.cumsum(counts) - counts)[link]
            first, second = (
                self.members[self.bounds[end] + turn % sizes[end]] for end in (flows.row[link], flows.col[link])
            )
            degree = np.minimum(walks[view].degree[first], walks[view].degree[second])
            weights = flows.data[link] / counts[link] * degree * ~barrier.bars(first, second)
            edges = sparse.csr_array((weights.astype(np.float32), (first, second)), (len(core.rows),) * 2)
            walks[view] = walks[view].plus(edges + edges.T, self.problem.runtime)
        core.operator = core.operator.over(walks)
