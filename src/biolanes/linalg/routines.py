"""The table of methods: for each routine, the function that each value of `method=` stands for.

Every routine has the method "lapack", which takes any shape, empty ones too.
"""

from functools import partial

import numpy as np

from biolanes.linalg import in_kernels, originals, plain, signs, unpacking
from biolanes.linalg.batched.kernels import eigen, products
from biolanes.linalg.batched.kernels import orthogonal as batched_orthogonal
from biolanes.linalg.batched.kernels import spectral as batched_spectral
from biolanes.linalg.batched.kernels import systems as batched_systems
from biolanes.linalg.batched.kernels import updating as batched_updating
from biolanes.linalg.blocked import strips
from biolanes.linalg.blocked.kernels import orthogonal as blocked_orthogonal
from biolanes.linalg.blocked.kernels import systems as blocked_systems
from biolanes.linalg.blocked.kernels import updating as blocked_updating
from biolanes.linalg.errors import INDEFINITE, SINGULAR
from biolanes.linalg.looping import by_lapack, by_plan
from biolanes.linalg.stack import Routine
from biolanes.linalg.tiled import factorizations, indefinite, least_squares, solving, strassen, tall, two_stage, values

# "strips" and "tall" run on our own kernels, which meet every entry and so find NaN themselves.
_by_kernels = partial(by_plan, finds_nan=True, uses_scipy=False)

SOLVE = Routine(
    "solve",
    {
        "lanes": partial(in_kernels.solve, batched_systems.solve),
        "rows": partial(in_kernels.solve, blocked_systems.solve),
        "tiles": by_plan(partial(solving.solve, definite=False)),
        "strips": _by_kernels(partial(solving.solve, definite=False)),
        "mixed": by_plan(partial(solving.solve_mixed, definite=False), finds_nan=True),
        "lapack": by_lapack(originals.solve, takes_stacks=True, screen=plain.is_singular),
    },
    SINGULAR,
    checks_result=True,
    on_grid=True,
    has_sides=True,
)

SOLVE_DEFINITE = Routine(
    "solve_definite",
    {
        "lanes": partial(in_kernels.solve, batched_systems.solve_definite),
        "rows": partial(in_kernels.solve, blocked_systems.solve_definite),
        "tiles": by_plan(partial(solving.solve, definite=True)),
        "strips": _by_kernels(partial(solving.solve, definite=True)),
        "mixed": by_plan(partial(solving.solve_mixed, definite=True), finds_nan=True),
        "lapack": by_lapack(plain.solve_definite),
    },
    INDEFINITE,
    checks_result=True,
    on_grid=True,
    has_sides=True,
)

SOLVE_TRIANGULAR = Routine(
    "solve_triangular",
    {
        "lanes": partial(in_kernels.solve_triangular, batched_systems.solve_triangular),
        "rows": partial(in_kernels.solve_triangular, blocked_systems.solve_triangular),
        "lapack": by_lapack(plain.solve_triangular),
    },
    SINGULAR,
    checks_result=True,
    has_sides=True,
    widens=False,
)

LU_SOLVE = SOLVE_TRIANGULAR._replace(
    name="lu_solve",
    methods={
        "lanes": partial(in_kernels.solve_by_lu, batched_systems.solve_by_lu),
        "lapack": by_lapack(plain.solve_by_lu),
    },
)

CHO_SOLVE = LU_SOLVE._replace(
    name="cho_solve",
    methods={
        "lanes": partial(in_kernels.solve, batched_systems.solve_by_cholesky),
        "lapack": by_lapack(plain.solve_by_cholesky),
    },
)

INV = Routine(
    "inv",
    {
        "lanes": partial(in_kernels.invert, batched_systems.invert),
        "rows": partial(in_kernels.invert, blocked_systems.invert),
        "strips": _by_kernels(strips.invert),
        "lapack": by_lapack(originals.inv, takes_stacks=True, screen=plain.is_singular),
    },
    SINGULAR,
    checks_result=True,
    cost=2,
)

CHOLESKY = Routine(
    "cholesky",
    {
        "lanes": partial(in_kernels.cholesky, batched_systems.cholesky),
        "rows": partial(in_kernels.cholesky, blocked_systems.cholesky),
        "tiles": by_plan(factorizations.cholesky),
        "strips": _by_kernels(strips.cholesky),
        "lapack": by_lapack(originals.cholesky, takes_stacks=True),
    },
    INDEFINITE,
    on_grid=True,
)

CHOLESKY_UPDATE = Routine(
    "cholesky_update",
    {
        "lanes": partial(in_kernels.change_factor, batched_updating.change_factor),
        "rows": partial(in_kernels.change_factor, blocked_updating.change_factor),
        "lapack": partial(in_kernels.change_factor, blocked_updating.change_factor),  # LAPACK has no such routine
    },
    INDEFINITE,
    widens=False,
    without_kernels=by_lapack(plain.change_factor),
)

CHOLESKY_DOWNDATE = CHOLESKY_UPDATE._replace(name="cholesky_downdate", tuned_as="cholesky_update")

LU = Routine(
    "lu",
    {
        "lanes": partial(in_kernels.lu, batched_systems.lu),
        "rows": partial(in_kernels.lu, blocked_systems.lu),
        "tiles": by_plan(factorizations.lu_factor),
        "strips": _by_kernels(strips.lu_factor),
        "lapack": by_lapack(plain.lu_factor),
    },
    SINGULAR,
    on_grid=True,
    widens=False,
)

UNPACKED_LU = LU._replace(
    name="unpacked_lu",
    methods={name: partial(unpacking.lu, method) for name, method in LU.methods.items()},
    tuned_as="lu",
    on_gpu=(),
    without_kernels=by_lapack(plain.unpacked_lu),
)

LDL = Routine(
    "ldl",
    {"tiles": by_plan(indefinite.ldl), "lapack": unpacking.ldl},
    SINGULAR,
    widens=False,
    without_kernels=by_lapack(plain.unpacked_ldl),
)

DET = Routine(
    "det",
    {
        "lanes": partial(in_kernels.determinant, batched_systems.determinant),
        "rows": partial(in_kernels.determinant, blocked_systems.determinant),
        "strips": _by_kernels(strips.determinant),
        "lapack": by_lapack(plain.determinant, takes_stacks=True),
    },
    SINGULAR,
)

MATMUL = Routine(
    "matmul",
    {
        "lanes": partial(in_kernels.multiply, products.multiply),
        "strassen": strassen.matmul,
        "lapack": lambda stack: (np.matmul(*stack.operands),),
    },
    widens=False,
)

SQUARE_MATMUL = Routine(
    "square_matmul",
    {"lanes": partial(in_kernels.multiply_in_place, products.multiply_in_place), "lapack": MATMUL.methods["lapack"]},
    on_gpu=(),
)

EXPM = Routine(
    "expm",
    {
        "lanes": partial(in_kernels.exponential, products.exponential),
        "lapack": by_lapack(plain.expm, takes_stacks=True),
    },
    cost=16,
)

QR = Routine(
    "qr",
    {
        "lanes": partial(in_kernels.qr, batched_orthogonal.qr),
        "rows": partial(in_kernels.qr, blocked_orthogonal.qr),
        "tiles": by_plan(factorizations.qr),
        "tall": _by_kernels(tall.qr),
        "lapack": by_lapack(originals.qr, takes_stacks=True),
    },
    cost=3,
    on_grid=True,
    on_gpu=("lanes",),
)

# The mode "raw" is LAPACK's own storage, so LAPACK makes it whichever of the two is asked for.
RAW_QR = Routine("raw_qr", {"lanes": QR.methods["lapack"], "lapack": QR.methods["lapack"]}, cost=3, on_gpu=())

PIVOTED_QR = Routine(
    "pivoted_qr",
    {
        "lanes": partial(in_kernels.qr, batched_orthogonal.qr, pivoting=True),
        "tiles": by_plan(factorizations.pivoted_qr),
        "lapack": by_lapack(plain.pivoted_qr),
    },
    cost=3,
    widens=False,
    on_grid=True,
)

LSTSQ = Routine(
    "lstsq",
    {
        "lanes": partial(in_kernels.lstsq, batched_orthogonal.least_squares),
        "rows": partial(in_kernels.lstsq, blocked_orthogonal.least_squares),
        "tiles": by_plan(least_squares.lstsq),
        "tall": _by_kernels(tall.lstsq),
        "lapack": by_lapack(plain.lstsq, takes_stacks=True),
    },
    cost=3,
    on_gpu=("lanes",),
    has_sides=True,
)

EIGH = Routine(
    "eigh",
    {
        "lanes": partial(in_kernels.eigh, batched_spectral.eigh, vectors=True),
        "two-stage": by_plan(partial(two_stage.eigh, vectors=True)),
        "lapack": by_lapack(partial(plain.eigh, vectors=True), takes_stacks=True),
    },
    cost=6,
    turn=signs.turn_eigenvectors,
)

EIGVALSH = Routine(
    "eigvalsh",
    {
        "lanes": partial(in_kernels.eigh, batched_spectral.eigh, vectors=False),
        "bisection": by_plan(values.eigvalsh, in_slices=True),
        "two-stage": by_plan(partial(two_stage.eigh, vectors=False)),
        "lapack": by_lapack(partial(plain.eigh, vectors=False), takes_stacks=True),
    },
    cost=4,
)

SVD = Routine(
    "svd",
    {
        "lanes": partial(in_kernels.svd, batched_spectral.svd),
        "two-stage": by_plan(two_stage.svd),
        "tall": _by_kernels(tall.svd),
        "lapack": by_lapack(plain.svd, takes_stacks=True),
    },
    cost=12,
    turn=signs.turn_singular_vectors,
)

SVDVALS = SVD._replace(name="svdvals", cost=8, turn=None)

EIG = Routine(
    "eig",
    {
        "lanes": partial(in_kernels.eig, eigen.eig, vectors=True),
        "lapack": by_lapack(partial(plain.eig, vectors=True), takes_stacks=True),
    },
    cost=24,
    turn=signs.turn_eigenvectors,
)

EIGVALS = Routine(
    "eigvals",
    {
        "lanes": partial(in_kernels.eig, eigen.eig, vectors=False),
        "lapack": by_lapack(partial(plain.eig, vectors=False), takes_stacks=True),
    },
    cost=12,
)

BY_NAME = {routine.name: routine for routine in list(globals().values()) if isinstance(routine, Routine)}
"""A coarse step names its routine, since a worker has its own copy of the table."""
