"""Symmetric operators made of lazy products of walks. No product is ever formed."""

from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import permutations
from typing import Any, Protocol

import numpy as np
from numpy import ndarray as Array

from sparse_ad.kernel.walk import Walk, as_block, scale_rows
from sparse_ad.operators.sweeps import Swept, averaging, spreading, sweep
from sparse_ad.runtime import Runtime

DECAYED = 0.5  # from this eigenvalue down, a product of walks is applied by sweeps, whose error is relative

Step = tuple[int, ...]  # the mean walk of these views
Chain = tuple[Step, ...]  # a product of steps, leftmost first
Product = Callable[[Array, Array], Array]  # (x, out) -> out
ExtensionTerms = list[tuple[Any, Array]]  # each view's share, one number or one for each coordinate, and its field


class Operator(Protocol):
    """Symmetric, with eigenvalues up to 1. ``trivial`` is an eigenvector for 1, of mean square one."""

    walks: list[Walk]
    runtime: Runtime
    sharp_power: int  # the power to solve when the gap is small; odd, so that eigenvalues keep their order
    rounds: list[Chain]  # one unit of time, for each order that is averaged

    @property
    def trivial(self) -> Array: ...

    @property
    def edge_factors(self) -> list[Array]:
        """For each walk, f such that edge weights ``W_ij (f_i + f_j) / 2`` approximate the operator's Laplacian."""

    def over(self, walks: list[Walk]) -> "Operator":
        """The same product of other walks."""

    def product(self, like: Array, power: int = 1) -> Product:
        """The product with blocks shaped as ``like``. ``power`` is 1 or ``sharp_power``."""

    def amplitudes(self, values: Array) -> Array:
        """What one unit of time multiplies each coordinate by."""

    def extension_terms(self, values: Array, coordinates: Array) -> ExtensionTerms:
        """A (share, field) for each view, such that ``coordinates = Σ share · P_view field``."""


def rounds_for(order: str, walks: list[Walk]) -> list[Chain]:
    """The orders in which the views' walks are multiplied, eq. (28)."""
    n_views = len(walks)
    # Ranking the views by content makes even the rounding independent of how they are listed.
    views = tuple(sorted(range(n_views), key=lambda view: walks[view].degree.sum()))
    orders: Iterable[tuple[int, ...]]
    if order == "given":
        orders = [tuple(range(n_views))]
    elif order == "pairs" and n_views > 2:
        orders = permutations(views, 2)
    elif n_views <= 3:
        orders = permutations(views)
    else:
        return [(views,) * n_views]  # a power of the mean walk: order-free, at quadratic and not factorial cost
    return [tuple((view,) for view in order) for order in orders]


class AlternatingOperator:
    """``Q = P diag(1 / P'1) P'``, averaged over the products P that ``rounds`` lists, each to the power ``n_steps``.

    Q is the Gram matrix of the rows of P, so its eigenvectors are principal coordinates of the
    distance in eq. (27), in a norm that weights each sample by the inverse of the mass it receives.
    """

    sharp_power = 1

    def __init__(self, walks: list[Walk], rounds: list[Chain], n_steps: int, runtime: Runtime) -> None:
        self.walks, self.rounds, self.n_steps, self.runtime = walks, rounds, n_steps, runtime
        self.chains = [chain * n_steps for chain in rounds]

    def over(self, walks: list[Walk]) -> "AlternatingOperator":
        return type(self)(walks, self.rounds, self.n_steps, self.runtime)

    @cached_property
    def edge_factors(self) -> list[Array]:
        return [1 / walk.degree for walk in self.walks]

    @cached_property
    def trivial(self) -> Array:
        return np.ones(self.walks[0].n)

    @cached_property
    def _inverse_masses(self) -> list[Array]:
        ones = self.trivial[:, None]
        masses = (self._backward(chain, ones, self.trivial, self._buffers(ones)) for chain in self.chains)
        return [1 / np.maximum(mass[:, 0], 1e-30) for mass in masses]

    def _buffers(self, like: Array) -> list[Array]:
        return [self.runtime.empty(like.shape, like.dtype) for _ in range(2 + (len(self.chains[0][0]) > 1))]

    def _backward(self, chain: Chain, x: Array, scale: Array, buffers: list[Array]) -> Array:
        """``diag(scale) P' x``, left in ``buffers[0]``."""
        if len(chain[0]) == 1:  # each product also applies the degrees that the next one needs
            scales = [self.edge_factors[view] for (view,) in chain] + [scale]
            x = scale_rows(x, scales[0], buffers[0], self.runtime)
            for (view,), scale in zip(chain, scales[1:], strict=True):
                x = self.walks[view].multiply(x, scale, buffers[1], self.runtime)
                buffers.reverse()
            return x
        for step in chain:
            for view in step:
                scale_rows(x, self.edge_factors[view], buffers[2], self.runtime)
                self.walks[view].multiply(
                    buffers[2], self.trivial, buffers[1], self.runtime, 1 / len(step), view != step[0]
                )
            buffers[:2] = buffers[1::-1]
            x = buffers[0]
        return scale_rows(x, scale, x, self.runtime)

    def _step(self, step: Step, x: Array, out: Array, share: float = 1.0, add: bool = False) -> Array:
        for view in step:
            self.walks[view].multiply(
                x, self.edge_factors[view], out, self.runtime, share / len(step), add or view != step[0]
            )
        return out

    def _all_but_last_step(self, which: int, x: Array, buffers: list[Array]) -> Array:
        chain = self.chains[which]
        x = self._backward(chain, x, self._inverse_masses[which], buffers)
        for step in chain[:0:-1]:
            x = self._step(step, x, buffers[1])
            buffers[:2] = buffers[1::-1]
        return x

    def product(self, like: Array, power: int = 1) -> Product:
        buffers = self._buffers(like)

        def apply(x: Array, out: Array) -> Array:
            for which, chain in enumerate(self.chains):
                self._step(chain[0], self._all_but_last_step(which, x, buffers), out, 1 / len(self.chains), which > 0)
            return out

        return apply

    def amplitudes(self, values: Array) -> Array:
        return np.sqrt(np.maximum(values, 0))

    def extension_terms(self, values: Array, coordinates: Array) -> ExtensionTerms:
        block = as_block(_undo_step(values, coordinates), np.float32, self.runtime)
        buffers, shares = self._buffers(block), np.zeros(len(self.walks))
        fields = [self.runtime.empty(coordinates.shape, np.float32) for _ in self.walks]
        for field in fields:
            field.fill(0)
        for which, chain in enumerate(self.chains):
            field = self._all_but_last_step(which, block, buffers)[:, : len(values)]
            for view in chain[0]:
                fields[view] += field
                shares[view] += 1
        # A view that never steps first only matters when it is the only one given.
        return [
            (share / shares.sum(), np.divide(field, float(share), out=field)) if share else (1e-12, coordinates)
            for share, field in zip(shares, fields, strict=True)
        ]


class PairsOperator(AlternatingOperator):
    """Three or more views, taken two at a time. Each coordinate belongs to only some of them."""

    def extension_terms(self, values: Array, coordinates: Array) -> ExtensionTerms:
        block, extension_terms = as_block(coordinates, np.float32, self.runtime), ExtensionTerms()
        for walk in self.walks:
            smoothed = walk.average(block, self.runtime)[:, : len(values)]
            kept = np.clip(np.mean(smoothed * coordinates, axis=0, dtype=np.float64), 0, 1)
            extension_terms.append((kept**4 + 1e-12, coordinates))
        return extension_terms


class ChainOperator(AlternatingOperator):
    """One product of single walks, of any length. With ``v = P'1``, it is ``Q = P diag(1 / v) P'``."""

    @cached_property
    def _in_turn(self) -> list[Walk]:
        return [self.walks[view] for (view,) in self.chains[0]]

    def sweep_out(self, start: Array) -> Swept:
        """``P' start``, for columns of mean zero."""
        return sweep([spreading(walk, self.runtime) for walk in self._in_turn], start, self.runtime)

    def sweep_back(self, start: Array, skip: int = 0) -> Swept:
        """``P diag(1 / v) start``, stopping ``skip`` steps short."""
        steps = [averaging(walk, self.runtime) for walk in self._in_turn[skip:][::-1]]
        return sweep([lambda x, out: scale_rows(x, self.weights, out, self.runtime), *steps], start, self.runtime)

    @property
    def weights(self) -> Array:
        """``1 / v``"""
        return self._inverse_masses[0]

    def extension_terms(self, values: Array, coordinates: Array) -> ExtensionTerms:
        if values.min() > DECAYED:
            return super().extension_terms(values, coordinates)
        # Dividing by a tiny eigenvalue would magnify the larger coordinates' rounding. So find the space that the
        # fields lie in, and there the ones that the last step turns into the coordinates.
        space = self.sweep_back(self.sweep_out(coordinates).basis, skip=1).basis
        stepped = self._in_turn[0].average(as_block(space, np.float64, self.runtime), self.runtime)[:, : len(values)]
        means = stepped.mean(axis=0)
        field = (space - means) @ np.linalg.lstsq(stepped - means, coordinates)[0]
        (first,) = self.chains[0][0]
        return [(1.0, field) if view == first else (1e-12, coordinates) for view in range(len(self.walks))]


def alternating_operator(walks: list[Walk], rounds: list[Chain], n_steps: int, runtime: Runtime) -> AlternatingOperator:
    is_chain = len(rounds) == 1 and len(rounds[0][0]) == 1
    kind = PairsOperator if len(rounds[0]) < len(walks) else ChainOperator if is_chain else AlternatingOperator
    return kind(walks, rounds, n_steps, runtime)


class DiffusionOperator:
    """The symmetric form ``D^-1/2 W D^-1/2`` of one walk: K in step 5 of Algorithm 2."""

    sharp_power = 5

    def __init__(self, walks: list[Walk], runtime: Runtime) -> None:
        self.walks, self.runtime = walks, runtime
        self.rounds: list[Chain] = [((0,),)]

    def over(self, walks: list[Walk]) -> "DiffusionOperator":
        return DiffusionOperator(walks, self.runtime)

    @cached_property
    def trivial(self) -> Array:
        return np.sqrt(self.walks[0].degree * self.edge_factors[0])

    @cached_property
    def edge_factors(self) -> list[Array]:
        return [np.full(self.walks[0].n, 1 / self.walks[0].degree.mean())]

    def product(self, like: Array, power: int = 1) -> Product:
        walk, runtime = self.walks[0], self.runtime
        inverse, spare = 1 / walk.degree, runtime.empty(like.shape, like.dtype)
        root = np.sqrt(inverse)

        def apply(x: Array, out: Array) -> Array:
            scale_rows(x, root, spare, runtime)
            for _ in range(power // 2):
                walk.multiply(walk.multiply(spare, inverse, out, runtime), inverse, spare, runtime)
            return walk.multiply(spare, root, out, runtime)

        return apply

    def amplitudes(self, values: Array) -> Array:
        return values

    def extension_terms(self, values: Array, coordinates: Array) -> ExtensionTerms:
        return [(1.0, _undo_step(values, coordinates))]


def views_in_turn(operator: Operator) -> list[int]:
    """The views, in the order in which the operator first uses them."""
    return list(dict.fromkeys(view for chain in operator.rounds for step in chain for view in step))


def _undo_step(values: Array, coordinates: Array) -> Array:
    """Nyström's division by the eigenvalues, leaving out those that are zero but for rounding."""
    return coordinates / np.where(np.abs(values) > 1e-9, values, np.inf).astype(coordinates.dtype)
