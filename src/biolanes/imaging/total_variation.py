"""The primal-dual solver of Chambolle and Pock (2011) for total variation.

Denoising, deblurring, active contours and the regularisation of CT and MRI all use it.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.flow import arrays
from biolanes.imaging.kernels.chunks import CHUNK, chunk_count
from biolanes.imaging.kernels.total_variation import (
    LINEAR,
    POISSON,
    QUADRATIC,
    DataTerm,
    DualField,
    dual_step,
    primal_step,
)
from biolanes.imaging.passes import flat_floats, overlap, prepare_over_chunks
from biolanes.imaging.volume import Floats

_TERMS = {"quadratic": QUADRATIC, "poisson": POISSON, "linear": LINEAR}
_NOTHING = np.empty(0, np.float32)
UNBOUNDED = (-math.inf, math.inf)
NON_NEGATIVE = (0.0, math.inf)
COPIES = 4.25
"""The memory of a solver for three axes, in copies of the image."""


class Convergence(NamedTuple):
    """How an iterative solver ended."""

    converged: bool
    steps: int
    residual: float  # what was compared with the tolerance


class TotalVariation:
    """Minimises `sum(fidelity * term(u, target)) + weight * sum(edges * |grad u|)` for u between two bounds.

    | term        | term(u, f)    | for                                                         |
    | "quadratic" | (u - f)^2 / 2 | denoising, and the proximal step of SART+TV and of MRI      |
    | "poisson"   | u - f log u   | counts, and the proximal step of EM+TV                      |
    | "linear"    | u f           | Chan-Vese, with bounds (0, 1); a dualised data term, f = K'q |

    The gradient is of forward differences, and the boundary reflects. The dual field is kept from one call to the
    next, also if the weight changes, so an outer loop needs only a few steps each time. The solver holds one float32
    array for each axis, and one more. Within `flow.offload`, these and the images lie on the device.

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
        tables = arrays.put(strides), arrays.put(inverse_spacing), arrays.put(links)
        self._field = DualField(dual, margin, *tables, self._per_element(edges), self._parts == 2)
        self._change = arrays.zeros(chunk_count(size))
        self.norm = 2 * float(np.linalg.norm(inverse_spacing)) or 1.0
        """A bound on the norm of the gradient operator."""
        self.extrapolated = arrays.empty(self.shape, self.dtype)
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
        if overlap(image, target):
            target = arrays.copy_of(target)
        data_term = self.data_term(term, target, fidelity, bounds)
        if not weight > 0:
            raise ValueError(f"the weight of the total variation must be positive, not {weight}")
        step = step or self._default_step(data_term, weight)
        for done, _ in zip(range(1, steps + 1), self.iterate(image, data_term, weight, step), strict=False):
            # One small step proves nothing, since a bound can hold the image still while the dual field builds up.
            if tolerance and done >= 3 and (residual := self.residual()) <= tolerance:
                return Convergence(True, done, residual)
        return Convergence(False, steps, self.residual() if steps else math.inf)

    def residual(self) -> float:
        """What `minimise` compares with its tolerance, after the last step."""
        return math.sqrt(arrays.total(self._change) / math.prod(self.shape)) / self.norm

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
        target = self._flat(arrays.put(target, self.dtype))
        return DataTerm(_TERMS[term], target, self._per_element(fidelity), *map(np.float32, bounds))

    def iterate(
        self, image: NDArray[Any], term: DataTerm, weight: float, step: float, share: float = 1.0
    ) -> Iterator[None]:
        """Takes a step each time that it is advanced.

        A caller with a dual variable of its own, for an operator K and with a step size s, leaves the variation a
        `share` of 1 - step s |K|^2.
        """
        flat = self._flat(image)
        extrapolated = self._flat(self.extrapolated)
        dual_size = share / (step * weight * self.norm**2)
        both = len(flat), self._axes, self._field
        ascend = prepare_over_chunks(dual_step, *both, extrapolated, dual_size)
        descend = prepare_over_chunks(primal_step, *both, term, step, weight, flat, extrapolated, self._change)
        prepare_over_chunks(dual_step, *both, flat, dual_size)()
        while True:
            descend()
            yield
            ascend()

    def _default_step(self, term: DataTerm, weight: float) -> float:
        if term.kind == LINEAR:
            extent = float(term.high - term.low)
            return 0.3 * (extent if math.isfinite(extent) else 1) / (weight * self.norm)
        curvature = arrays.total(term.fidelity) / len(term.fidelity) if len(term.fidelity) else 1.0
        if term.kind == POISSON:
            curvature /= arrays.total(term.target) / len(term.target) or 1.0
        return 0.25 / (curvature or 1.0)

    def _flat(self, image: NDArray[Any]) -> Floats:
        if image.shape != self.shape or image.dtype != self.dtype or not image.flags.c_contiguous:
            raise ValueError(f"this solver takes C-contiguous {self.dtype} arrays of shape {self.shape}")
        return flat_floats(image)

    def _per_element(self, factors: NDArray[Any] | None) -> Floats:
        """One factor for each float32 of the image, or an empty array if all are 1."""
        if factors is None:
            return _NOTHING
        if factors.shape == self.shape and self._parts == 1:
            return arrays.put(factors, np.float32).reshape(-1)
        spread = arrays.empty((*self.shape, self._parts))
        arrays.assign(spread, factors[..., None])
        return spread.reshape(-1)
