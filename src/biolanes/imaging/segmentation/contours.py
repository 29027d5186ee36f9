"""Active contours in their convex form (Chan, Esedoglu and Nikolova, 2006).

Unlike a level set, this form needs no stopping time and has no local minimum to stall in.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.flow import arrays
from biolanes.imaging.options import chosen
from biolanes.imaging.segmentation.morphology import Mask, quantiles
from biolanes.imaging.segmentation.regions import Region
from biolanes.imaging.total_variation import COPIES, Convergence, TotalVariation
from biolanes.imaging.volume import Floats

METHODS = ("chan-vese", "geodesic")


def checked_method(method: str) -> str:
    return chosen("method", method, METHODS)


class Contour:
    """Minimises `weight * area - the sum of the evidence inside`, over memberships from 0 to 1.

    That is Chan and Vese's two-phase model. A geodesic contour weights the area by an edge function, so that it
    costs little on an edge and much elsewhere, and the evidence is its balloon force.
    """

    def __init__(self, region: Region, start: Mask, method: str) -> None:
        self._edges = _edge_function(region, start).T if method == "geodesic" else None
        self._spacing = region.spacing[::-1].tolist()
        self._start = start.T
        self.converged = False

    def solve(self, evidence: NDArray[Any], weight: float) -> Mask:
        """Returns the mask that the evidence supports.

        `weight` is in millimetres: a ball of radius r needs a mean evidence of 3 weight / r to survive.
        """
        cost = np.negative(evidence.T, dtype=np.float32, order="C")
        membership, convergence = flow.offload(self._minimise, cost, weight, nbytes=int((COPIES + 3) * cost.nbytes))
        self.converged = convergence.converged
        return membership.T > 0.5

    def _minimise(self, cost: Floats, weight: float) -> tuple[Floats, Convergence]:
        solver = TotalVariation(cost.shape, self._spacing, edges=self._edges)
        membership = arrays.copy_of(self._start, np.float32)
        options: dict[str, Any] = {"term": "linear", "bounds": (0, 1), "steps": 2000, "tolerance": 0.002}
        return membership, solver.minimise(membership, cost, weight, **options)


def _edge_function(region: Region, start: Mask) -> NDArray[np.float32]:
    """The geodesic weight: 2 where the image is flat, falling to 0.2 where it is steep.

    Steepness is measured against the gradients within the starting shape.
    """
    gradient_norm = region.gradient_norm(region.smoothed(0.7 * region.step))
    scale = quantiles(gradient_norm, start, 0.7)[0] or float(gradient_norm.max()) / 10 or 1.0
    return 0.2 + 1.8 / (1 + (gradient_norm / np.float32(scale)) ** 2)
