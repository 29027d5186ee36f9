"""`reconstruct_ct`: works out the geometry, corrects the data, and reconstructs the volume slab by slab."""

import math
import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.errors import InputError, InputWarning
from biolanes.flow.limits import available_memory
from biolanes.imaging.capacity import require_memory
from biolanes.imaging.ct import iterative, planning
from biolanes.imaging.ct.axis import find_axis, is_full_turn
from biolanes.imaging.ct.correction import line_integrals
from biolanes.imaging.ct.fbp import filtered_back_projection
from biolanes.imaging.ct.geometry import Geometry, Grid, checked_angles
from biolanes.imaging.ct.rays import rays_through
from biolanes.imaging.formats import projections
from biolanes.imaging.formats.arrays import arranged
from biolanes.imaging.solvers.iteration import Loop, Reconstruction, check_options, plain_loop
from biolanes.imaging.total_variation import Convergence
from biolanes.imaging.volume import Floats, Volume, shape_text

METHODS = ("sart-tv", "em-tv", "fbp", "fdk")
AXES = ("view", "row", "column")

_SLAB = 64  # slices that are reconstructed together
_HALO = 3  # slices at each end of a slab that only support the regularisation of the others
_COPIED_AT_ONCE = 1 << 14  # this many voxels stay in the cache while their axes are reordered


def reconstruct_ct(
    raw: Any,
    angles: Any = None,
    *,
    method: str = "sart-tv",
    geometry: Geometry | Mapping[str, Any] | str | os.PathLike[str] | None = None,
    strength: float = 1.0,
    iterations: int | None = None,
    threads: int | None = None,
    device: Any = "auto",
    cluster: Any = None,
    resume: Any = None,
    **settings: Any,
) -> Volume:
    """Reconstruct a volume from CT projections.

    Args:
        raw: A file or folder, or an array `[view, row, column]` or `[view, column]`, of counts or line integrals.
        angles: Degrees, one for each view, or a file of them.
        method: "sart-tv", "em-tv", or "fbp", which for a cone beam is FDK.
        geometry: A TOML file, a mapping of settings, or a `Geometry`. It overrides what the raw file says.
        strength: More than 1 smooths more, less than 1 less, and 0 not at all.
        iterations: Sweeps over all the views. By default from 10 to 30, more for fewer views.
        cluster, resume: Dask workers for the slabs, and a folder of checkpoints (docs/clusters.md).
        settings: They override the rest: the fields of `Geometry`; `flat` and `dark`, as arrays or files; `arc`, the
            degrees over which evenly spaced views go; `angle_unit`; `values`, "counts" or "integrals"; and `order`,
            such as "row,view,column". Without an `axis` or a `Geometry`, the axis is found from the data.

    Returns:
        Attenuation `[x, y, z]` per millimetre, or per pixel without a `pixel_size`; `[x, y]` for 2D projections.
        Its `history` is a `Reconstruction`.
    """
    check_options(method, METHODS, strength, iterations)
    detector = None
    if isinstance(geometry, Geometry):
        detector = (geometry.rows, geometry.columns)
        own = {
            field.name: getattr(geometry, field.name)
            for field in fields(geometry)
            if field.name in projections.SETTINGS
        }
        geometry = own | {"axis": geometry.axis_column, "angle_unit": "degrees"}
    scan = projections.load(raw, geometry, settings | {"angles": angles})
    data = arranged(scan.data, scan.settings.get("order"), AXES, scan.name, optional=("row",))
    if detector and detector != data.shape[1:]:
        raise InputError(
            f"{scan.name}: is {shape_text(data.shape)}, but the geometry has a detector of {shape_text(detector)}"
        )
    layout = _geometry(data.shape, scan)
    iterates = method in ("sart-tv", "em-tv")
    _slabs_in_memory(layout, layout.grid, iterates, scan.name, extra=6 * data.size)
    with flow.Runtime(threads, device, cluster=cluster, resume=resume):
        flat, dark, values = (scan.settings.get(key) for key in ("flat", "dark", "values"))
        integrals = line_integrals(data, flat, dark, values, scan.name)
        if "angles" not in scan.settings and scan.settings.get("arc") is None:
            layout = _with_likely_arc(integrals, layout, scan.name)
        if layout.axis is None:
            layout = replace(layout, axis=_axis(integrals, layout, scan.name))
        if iterates:
            planes, plan, convergence = _reconstruct_iteratively(
                integrals, layout, method == "em-tv", strength, iterations, scan.name
            )
        else:
            planes, convergence = _reconstruct_slabs(integrals, layout, layout.grid, None, False, scan.name)
            plan = None
    unit = f"attenuation per {'mm' if 'pixel_size' in scan.settings else 'pixel'}"
    history = Reconstruction(method, unit, plan and plan.weight, convergence, axis=layout.axis)
    data = planes[0].T if scan.data.ndim == 2 else planes.T
    return Volume(data, layout.affine(), "CT", name=scan.name, history=history, has_spacing=unit.endswith("mm"))


def _geometry(shape: tuple[int, ...], scan: projections.Scan) -> Geometry:
    views, rows, columns = shape
    given = {field.name: scan.settings[field.name] for field in fields(Geometry) if field.name in scan.settings}
    try:
        if "voxel_size" in given and "pixel_size" not in given:
            raise InputError("voxel_size needs the detector's pixel_size too")
        given["angles"] = _angles(views, scan)
        return Geometry(columns=columns, rows=rows, **given)
    except InputError as error:
        raise InputError(f"{scan.name}: {error}") from None


def _angles(views: int, scan: projections.Scan) -> NDArray[np.float64]:
    """The angle of each view in degrees, from a list of angles or from an arc."""
    unit = scan.settings.get("angle_unit")
    arc = scan.settings.get("arc")
    if unit not in (None, "degrees", "radians"):
        raise InputError(f"angle_unit must be degrees or radians, not {unit!r}")
    if "angles" in scan.settings:
        angles = checked_angles(scan.settings["angles"])
    else:
        if arc is None:
            arc = 360  # until `_with_likely_arc` has seen the data
            unit = "degrees"
        if not isinstance(arc, int | float | np.number) or not arc:
            raise InputError(f"arc must be a number of degrees other than 0, not {arc!r}")
        angles = checked_angles(np.arange(views) * arc / views)
    if len(angles) != views:
        hint = ". If the views are along another axis, give the order" * (len(angles) in scan.data.shape)
        raise InputError(
            f"there are {len(angles)} angles for {views} projections (the data is {shape_text(scan.data.shape)}){hint}"
        )
    if views > 1 and not np.ptp(angles):
        raise InputError(f"all {views} angles are {angles[0]:g}")
    if unit is None and views > 1 and np.ptp(angles) <= 2 * np.pi * 1.05:
        raise InputError(
            f"the angles go from {angles.min():.4g} to {angles.max():.4g}, which looks like radians, but degrees are "
            "expected. Say which they are with --angle-unit, or angle_unit="
        )
    return np.degrees(angles) if unit == "radians" else angles


def _with_likely_arc(integrals: Floats, geometry: Geometry, name: str) -> Geometry:
    """Spreads the views of a scan that gives no angles over half a turn or a full one."""
    views = len(integrals)
    arc = 180 if geometry.beam == "parallel" and not is_full_turn(integrals) else 360
    message = f"{name}: gives no angles, so the {views} views are taken to be spread over {arc} degrees"
    warnings.warn(f"{message}. If they are not, give --arc or --angles", InputWarning, stacklevel=3)
    return replace(geometry, angles=np.arange(views) * arc / views)


def _axis(integrals: Floats, geometry: Geometry, name: str) -> float:
    if (found := find_axis(integrals, geometry)) is not None:
        return found
    message = f"{name}: the data doesn't show where the rotation axis is, so it is put in the detector's middle"
    warnings.warn(message, InputWarning, stacklevel=3)
    return geometry.axis_column


def _reconstruct_iteratively(
    integrals: Floats, geometry: Geometry, em: bool, strength: float, sweeps: int | None, name: str
) -> tuple[Floats, planning.Plan, Convergence | None]:
    fine = planning.subdivided(geometry) if strength else geometry
    grid = planning.grid_around_object(integrals, fine)
    plan = planning.make_plan(integrals, fine, grid, strength, sweeps)._replace(subdivided=fine is not geometry)
    planes, convergence = _reconstruct_slabs(integrals, fine, grid, plan, em, name)
    if plan.subdivided:
        pairs = np.add(planes[:, ::2], planes[:, 1::2])
        planes = np.add(pairs[..., ::2], pairs[..., 1::2])
        planes /= 4
    return planes, plan, convergence


def _slabs(geometry: Geometry, grid: Grid, halo: int) -> list[tuple[slice, slice]]:
    """For each slab, the rows that it reads and the slices that it gives. A cone beam is always one slab."""
    depth = _SLAB if grid.size <= 1024 else _SLAB // 2
    if geometry.beam == "cone":
        return [(slice(0, geometry.rows), slice(0, geometry.grid.slices))]
    starts = range(0, max(geometry.rows - 2 * halo, 1), depth - 2 * halo)
    cuts = [0, *(start + halo for start in starts[1:]), geometry.rows]
    return [
        (slice(start, min(start + depth, geometry.rows)), slice(*cuts[n : n + 2])) for n, start in enumerate(starts)
    ]


def _slabs_in_memory(geometry: Geometry, grid: Grid, iterates: bool, name: str, extra: int = 0) -> int:
    """How many slabs fit in memory at once, beside the result and `extra` bytes. It refuses if none does."""
    shape = (geometry.grid.size, geometry.grid.size, geometry.grid.slices)
    whole = 4 * math.prod(shape) + extra
    remedy = "Choose a larger voxel size, or fewer rows"
    what = f"{name}: a volume of {shape_text(shape)} voxels"
    require_memory(whole, what, remedy)
    each = _slab_bytes(*_slab_geometry(geometry, grid, _slabs(geometry, grid, 0)[0][0]), iterates)
    require_memory(whole + each, what, remedy)
    return max(int((available_memory() - whole) / 2 // each), 1)


def _slab_bytes(geometry: Geometry, grid: Grid, iterates: bool) -> int:
    """The peak memory of one slab's reconstruction."""
    rays = rays_through(geometry, grid)
    volume = math.prod(rays.volume_shape)
    views = len(geometry.angles) * math.prod(rays.view_shape)
    return int(4 * ((iterative.COPIES + (rays.slice_axis == 0)) * volume + 2.2 * views if iterates else volume))


def _slab_geometry(geometry: Geometry, grid: Grid, rows: slice) -> tuple[Geometry, Grid]:
    if geometry.beam == "cone":
        return geometry, grid
    count = rows.stop - rows.start
    return replace(geometry, rows=count, slices=None), grid._replace(slices=count)


class Slab(NamedTuple):
    """All that is needed to reconstruct one slab, on this machine or on another."""

    integrals: Floats
    geometry: Geometry
    grid: Grid
    plan: planning.Plan | None
    em: bool
    region: tuple[tuple[int, int], ...]  # the ends of what is kept, along z, y and x


def reconstruct_slab(
    slab: Slab, advance: Callable[..., None], loop: Loop = plain_loop
) -> tuple[Floats, Convergence | None]:
    """Reconstructs the slab's region, on a device if there is one that holds it."""
    if slab.plan and slab.plan.subdivided:
        flow.kept_on_cpu("up to four slices of 80 pixels a side are too little work for a GPU")
        return _reconstruct_region(slab, advance, loop)
    nbytes = _slab_bytes(slab.geometry, slab.grid, slab.plan is not None)
    return flow.offload(_reconstruct_region, slab, advance, loop, nbytes=nbytes)


def _reconstruct_region(slab: Slab, advance: Callable[..., None], loop: Loop) -> tuple[Floats, Convergence | None]:
    if slab.plan is None:
        rays = rays_through(slab.geometry, slab.grid)
        image = rays.planes(filtered_back_projection(slab.integrals, rays, advance, loop))
        convergence = None
    else:
        image, convergence = iterative.iterate(
            slab.integrals, slab.geometry, slab.grid, slab.plan, slab.em, advance, loop
        )
    return image[tuple(slice(*ends) for ends in slab.region)], convergence


def _copy_lines(out: Floats, source: Floats) -> None:
    """Copies `[y, z, x]` a few y at a time, since one of the two has z as its fastest axis."""
    step = max(_COPIED_AT_ONCE // source[0].size, 1)
    for y in range(0, len(source), step):
        out[y : y + step] = source[y : y + step]


def _reconstruct_slabs(
    integrals: Floats, geometry: Geometry, grid: Grid, plan: planning.Plan | None, em: bool, name: str
) -> tuple[Floats, Convergence | None]:
    """Reconstructs on `grid`, and cuts the volume `[z, y, x]` to the geometry's own grid.

    It also returns the worst convergence of any slab.
    """
    wanted = geometry.grid
    slabs = _slabs(geometry, grid, _HALO if plan else 0)
    at_once = _slabs_in_memory(geometry, grid, plan is not None, name)
    inner = ((grid.size - wanted.size) // 2, (grid.size + wanted.size) // 2)
    work = plan.sweeps if plan else len(integrals)

    def part(rows: slice, kept: slice) -> Slab:
        first = kept.start - rows.start + (grid.slices - wanted.slices) // 2
        region = (first, first + kept.stop - kept.start), inner, inner
        return Slab(integrals[:, rows], *_slab_geometry(geometry, grid, rows), plan, em, region)

    parts = [part(*slab) for slab in slabs]
    planes = np.empty((wanted.slices, wanted.size, wanted.size), np.float32)
    outcomes = []
    with flow.Runtime() as runtime, flow.progress("Reconstructing", total=len(slabs) * work) as bar:
        if runtime.is_distributed:
            from biolanes.imaging.distributed import solve_parts

            results = solve_parts(reconstruct_slab, parts, lambda: bar.advance(work))
        elif len(parts) == 1:
            results = iter([reconstruct_slab(parts[0], bar.advance)])
        else:
            results = flow.map(lambda slab: reconstruct_slab(slab, bar.advance), parts, name="slab", ahead=at_once)
        for (_, kept), (image, convergence) in zip(slabs, results, strict=True):
            flow.by_rows(_copy_lines, planes[kept].swapaxes(0, 1), image.swapaxes(0, 1), passes=3)
            if convergence:
                outcomes.append(convergence)
    return planes, max(outcomes, key=lambda outcome: outcome.residual, default=None)
