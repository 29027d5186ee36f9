"""Affine maps of the plane, which bring one side into the other's coordinates."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.pathology.geometry.kernels.layout import Rings


class Transform(NamedTuple):
    """(x, y) becomes (xx * x + xy * y + x0, yx * x + yy * y + y0)."""

    xx: float = 1.0
    xy: float = 0.0
    x0: float = 0.0
    yx: float = 0.0
    yy: float = 1.0
    y0: float = 0.0

    @classmethod
    def of_matrix(cls, matrix: Any) -> "Transform":
        """Takes the first two rows of a matrix in homogeneous coordinates."""
        return cls(*np.asarray(matrix, float)[:2].ravel().tolist())

    @property
    def matrix(self) -> NDArray[np.float64]:
        return np.array([*self, 0, 0, 1]).reshape(3, 3)

    @property
    def is_axis_aligned(self) -> bool:
        return not self.xy and not self.yx

    @property
    def is_identity(self) -> bool:
        """Whether it moves nothing, apart from the rounding of a product with an inverse."""
        return all(abs(value - unit) < 1e-10 for value, unit in zip(self, Transform(), strict=True))

    def __str__(self) -> str:
        if self.is_axis_aligned:
            return f"at scale {self.xx:.9g},{self.yy:.9g} and offset {self.x0:.9g},{self.y0:.9g}"
        return "under the affine map " + ",".join(f"{value:.9g}" for value in self)

    def after(self, first: "Transform") -> "Transform":
        return Transform.of_matrix(self.matrix @ first.matrix)

    def inverse(self) -> "Transform":
        return Transform.of_matrix(np.linalg.inv(self.matrix))

    def apply(self, rings: Rings) -> Rings:
        x = rings.x * self.xx + self.x0
        y = rings.y * self.yy + self.y0
        if self.is_axis_aligned:
            return rings._replace(x=x, y=y)
        return rings._replace(x=x + rings.y * self.xy, y=y + rings.x * self.yx)
