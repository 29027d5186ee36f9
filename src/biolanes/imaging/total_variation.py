"""The primal-dual solver of Chambolle and Pock (2011) for total variation.

Denoising, deblurring, active contours and the regularisation of CT and MRI all use it.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, lanes
from biolanes.imaging import arrays
from biolanes.imaging.kernels.chunks import CHUNK, chunk_count, pass_seconds
from biolanes.imaging.kernels.total_variation import (
    LINEAR,
    POISSON,
    QUADRATIC,
    DataTerm,
    DualField,
    dual_step,
    primal_step,
)
from biolanes.imaging.volume import Floats

_TERMS = {"quadratic": QUADRATIC, "poisson": POISSON, "linear": LINEAR}
_NOTHING = np.empty(0, np.float32)
UNBOUNDED = (-math.inf, math.inf)
NON_NEGATIVE = (0.0, math.inf)


class Convergence(NamedTuple):
    """How an iterative solver ended."""

    converged: bool
    steps: int
    residual: float  # what was compared with the tolerance


class TotalVariation:
    """Minimises `sum(fidelity * term(u, target)) + weight * sum(edges * |grad u|)` for u between two bounds.

    | term        | term(u, f)    | for                                                         |
    | "quadratic" | (u - f)^2 / 2 | denoising, and the proximal step of SART+TV and of MRI      |
    | "poisson"   | u - f log u   | counts, and the step of EM+TV, with the fidelity A'1        |
    | "linear"    | u f           | Chan-Vese, with bounds (0, 1); a dualised data term, f = K'q |

    The gradient is of forward differences, and the boundary reflects. The dual field is kept from one call to the
    next, also if the weight changes, so an outer loop needs only a few steps each time. The solver holds one float32
    array for each axis, and one more.

    Args:
        shape: Of the C-contiguous images, with up to three axes in any order.
        spacing: The distance between neighbours along each axis; by default 1. Infinity uncouples an axis.
        dtype: float32, or complex64, whose two parts share one gradient norm. That needs the quadratic term.
        edges: A non-negative factor on each voxel's variation.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        spacing: Sequence[float] | None = None,
        *,
        dtype: Any = np.float32,
        edges: NDArray[Any] | None = None,
    ) -> None:
        self.shape = tuple(shape)
        self.dtype = np.dtype(dtype)
        self._parts = 2 if self.dtype.kind == "c" else 1
        spacing = (1.0,) * len(shape) if spacing is None else spacing
        coupled = [axis for axis, size in enumerate(shape) if size > 1 and math.isfinite(spacing[axis])]
        self._axes = max(2, len(coupled))
        size = math.prod(shape) * self._parts
        strides = np.zeros(self._axes, np.int64)
        inverse_spacing = np.zeros(self._axes, np.float32)
        links = np.zeros(chunk_count(size) * CHUNK, np.uint8)
        flow.by_rows(np.ndarray.fill, links[:size], 2 ** len(coupled) - 1, passes=0.5)
        for bit, axis in enumerate(coupled):
            strides[bit] = math.prod(shape[axis + 1 :]) * self._parts
            inverse_spacing[bit] = 1 / spacing[axis]
            links[:size].reshape(-1, shape[axis] * strides[bit])[:, -strides[bit] :] ^= 1 << bit
        # Five more cache lines keep the components from falling into the same sets of the cache.
        margin = chunk_count(int(strides.max())) * CHUNK + 80
        dual = arrays.zeros((self._axes, margin + len(links)))
        self._field = DualField(
            dual, margin, strides, inverse_spacing, links, self._per_element(edges), self._parts == 2
        )
        self._change = np.zeros(chunk_count(size), np.float32)
        self.norm = 2 * float(np.linalg.norm(inverse_spacing)) or 1.0
        """A bound on the norm of the gradient operator."""
        self.extrapolated = lanes.empty(self.shape, self.dtype)
        """After a step from u to u', 2 u' - u."""

    def minimise(
        self,
        image: NDArray[Any],
        target: NDArray[Any],
        weight: float,
        *,
        term: str = "quadratic",
        fidelity: NDArray[Any] | None = None,
        bounds: tuple[float, float] = UNBOUNDED,
        steps: int = 300,
        tolerance: float = 0.005,
        step: float | None = None,
    ) -> Convergence:
        """Moves `image`, in place, from where it is to the minimum. `target` may be `image` itself.

        It stops after `steps`, or when the forces on a voxel balance to within `tolerance` (as a root mean square) of
        the largest that the variation can exert. `step` is the primal step size; the default suits the term.
        """
        if np.may_share_memory(image, target):
            target = arrays.copy_of(target)
        data_term = self.data_term(term, target, fidelity, bounds)
        if not weight > 0:
            raise ValueError(f"the weight of the total variation must be positive, not {weight}")
        step = step or self._default_step(data_term, weight)
        residual = math.inf
        for done, residual in zip(range(steps), self.iterate(image, data_term, weight, step), strict=False):
            # One small step proves nothing, since a bound can hold the image still while the dual field builds up.
            if residual <= tolerance and done >= 2:
                return Convergence(True, done + 1, residual)
        return Convergence(False, steps, residual)

    def data_term(
        self,
        term: str,
        target: NDArray[Any],
        fidelity: NDArray[Any] | None = None,
        bounds: tuple[float, float] = UNBOUNDED,
    ) -> DataTerm:
        """The data term for `iterate`.

        It sees later changes to a `target` that is C-contiguous and of the solver's type.
        """
        target = self._flat(np.ascontiguousarray(target, self.dtype))
        return DataTerm(_TERMS[term], target, self._per_element(fidelity), *map(np.float32, bounds))

    def iterate(
        self, image: NDArray[Any], term: DataTerm, weight: float, step: float, share: float = 1.0
    ) -> Iterator[float]:
        """Takes a step each time that it is asked for the next residual.

        A caller with a dual variable of its own, for an operator K and with a step size s, leaves the variation a
        `share` of 1 - step s |K|^2.
        """
        flat = self._flat(image)
        extrapolated = self._flat(self.extrapolated)
        items = len(self._change)
        dual_size = share / (step * weight * self.norm**2)
        prepare = partial(flow.prepare, seconds=pass_seconds(len(flat)))
        ascend = prepare(dual_step, items, self._axes, self._field, extrapolated, dual_size)
        descend = prepare(
            primal_step, items, self._axes, self._field, term, step, weight, flat, extrapolated, self._change
        )
        prepare(dual_step, items, self._axes, self._field, flat, dual_size)()
        while True:
            descend()
            yield math.sqrt(np.add.reduce(self._change, dtype=np.float64) / image.size) / self.norm
            ascend()

    def _default_step(self, term: DataTerm, weight: float) -> float:
        if term.kind == LINEAR:
            extent = float(term.high - term.low)
            return 0.3 * (extent if math.isfinite(extent) else 1) / (weight * self.norm)
        curvature = float(term.fidelity.mean()) if len(term.fidelity) else 1.0
        if term.kind == POISSON:
            curvature /= float(term.target.mean()) or 1.0
        return 0.25 / (curvature or 1.0)

    def _flat(self, image: NDArray[Any]) -> Floats:
        if image.shape != self.shape or image.dtype != self.dtype or not image.flags.c_contiguous:
            raise ValueError(f"this solver takes C-contiguous {self.dtype} arrays of shape {self.shape}")
        return image.reshape(-1).view(np.float32)

    def _per_element(self, factors: NDArray[Any] | None) -> Floats:
        """One factor for each float32 of the image, or an empty array if all are 1."""
        if factors is None:
            return _NOTHING
        flat = np.ascontiguousarray(np.broadcast_to(factors, self.shape), np.float32).reshape(-1)
        return flat.repeat(2) if self._parts == 2 else flat
