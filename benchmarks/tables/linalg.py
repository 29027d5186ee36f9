"""`biolanes.linalg`, as the best time of NumPy, SciPy, PyTorch and JAX over that of biolanes."""

from typing import Any

from cases import _linalg_problems as problems
from harness import Rows, Setting, compete, table

STACK_ORDERS = (2, 4, 8, 9, 16, 32)
STACK_BYTES = 8 << 20  # in float64
SLOW_STACK_BYTES = 1 << 20  # for the routines whose peers take ten times as long
ORDERS = (4, 16, 64, 200, 1000)
TALL = ((1_000_000, 4), (200_000, 8), (100_000, 32), (100_000, 128))
METHODS = {
    "solve": "mixed",
    **dict.fromkeys(("cholesky", "lu_factor", "ldl", "qr", "qr pivoted"), "tiles"),
    **dict.fromkeys(("eigvalsh", "svdvals", "eigh", "svd"), "two-stage"),
    "matmul": "strassen",
}


def gains(setting: Setting, routine: str, shape: tuple[int, ...], codes: str, peers: list[str], **options: Any) -> str:
    """A cell, with the gain in each of NumPy's types that `codes` names."""
    cells = []
    for code in codes:
        given = problems.operands(routine, shape, code, "", shape[-1] if routine == "matmul" else 1, setting.seed)
        trial = problems.trial(routine, given, peers, setting.threads, device=setting.device, **options)
        cells.append(compete(trial, 0.05, setting.rounds).verdict())
    return " / ".join(cells)


@table(" | ".join(["Order", *map(str, STACK_ORDERS)]))
def stacks(setting: Setting) -> Rows:
    """SciPy, and NumPy's lstsq, go through Python for each matrix. They would take minutes, and never win."""

    def cell(routine: str, order: int) -> str:
        is_quick = routine in ("solve", "solve pos", "inv", "matmul")
        count = min(100_000, (STACK_BYTES if is_quick else SLOW_STACK_BYTES) // 8 // order**2)
        if routine == "lstsq":
            return gains(setting, routine, (count, 2 * order, order), "d", ["PyTorch"])
        codes = "df" if routine == "solve" else "d"
        return gains(setting, routine, (count, order, order), codes, ["NumPy", "PyTorch", "JAX"])

    for routine in "solve", "solve pos", "inv", "matmul", "qr", "lstsq", "eigh", "svd", "eig", "expm":
        yield [f"`{routine}`".replace(" pos`", '`, `assume="pos"`'), *(cell(routine, order) for order in STACK_ORDERS)]


@table(" | ".join(["Order", *(f"{order:,}" for order in ORDERS)]))
def one_matrix(setting: Setting) -> Rows:
    def cell(routine: str, order: int) -> str:
        fastest = ["PyTorch"] if routine == "lstsq" else ["NumPy", "SciPy", "PyTorch"]
        return " / ".join(
            gains(setting, routine, (order, order), "d", each) for each in (["SciPy's defaults"], fastest)
        )

    for routine in "solve", "inv", "cholesky", "qr", "lstsq", "eigvalsh", "eigh":
        yield [f"`{routine}`", *(cell(routine, order) for order in ORDERS)]


@table(" | ".join(["Shape", *(f"{rows:,} x {columns}" for rows, columns in TALL)]))
def tall(setting: Setting) -> Rows:
    for routine in "qr", "lstsq", "svd":
        yield [
            routine,
            *(gains(setting, routine, shape, "df", ["SciPy", "PyTorch"], precision="single") for shape in TALL),
        ]


@table("Routine | Method | Gain")
def methods(setting: Setting) -> Rows:
    """Each method at order 4,000, whether or not it is the default."""
    for routine, method in METHODS.items():
        yield [routine, method, gains(setting, routine, (4000, 4000), "d", ["NumPy", "SciPy"], method=method)]


@table("Job | DIPY (s) | biolanes (s) | Gain")
def tensor_fit(setting: Setting) -> Rows:
    from cases import _tensor_fit as fit

    outcome = compete(fit.as_calls(setting), rounds=setting.rounds)
    yield [f"The tensor fit of {fit.SIZE**3:,} voxels", *outcome.seconds(), outcome.verdict()]
