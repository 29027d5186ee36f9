"""What a matrix in special storage must offer for `solve`, `factor` and `eigh` to take it."""

from typing import Any

from numpy.typing import ArrayLike

from biolanes.linalg.arrays import Array


class Structured:
    """A square matrix that is not kept as a full array. `np.asarray` gives the full one."""

    def dense(self) -> Array:
        raise NotImplementedError

    def factor(self) -> Any:
        """An object whose `solve(b)` reuses one factorization."""
        raise NotImplementedError

    def eigh(self, vectors: bool) -> tuple[Array, ...]:
        """The eigenvalues, and the eigenvectors if they are wanted."""
        raise NotImplementedError

    def solve(self, b: ArrayLike) -> Array:
        return self.factor().solve(b)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.dense().astype(dtype or self.dense().dtype, copy=False)
