"""The GPU's side of `flow.arrays`. The calling thread must be on the device."""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from biolanes.flow.device import Device, kernels
from biolanes.lanes import DeviceArray

_KERNEL_AXES = 4
_LANES = 32


class _Axis(NamedTuple):
    size: int
    source_stride: int
    out_stride: int


def empty(device: Device, shape: tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
    return DeviceArray.of(device.empty(shape, np.dtype(dtype)))


def copy_of(device: Device, array: DeviceArray, dtype: DTypeLike | None = None) -> DeviceArray:
    out = empty(device, array.shape, array.dtype if dtype is None else dtype)
    assign(device, out, array)
    return out


def assign(device: Device, out: DeviceArray, source: DeviceArray) -> None:
    """`out[...] = source`."""
    if not out.size:
        return
    if _overlap(out, source):
        source = copy_of(device, source)
    source = source.broadcast_to(out.shape)
    if source.dtype == out.dtype:
        places = (out.address, source.address, *out.strides, *source.strides)
        word = np.dtype(f"u{math.gcd(8, out.itemsize, *places)}")
        _copy(device, out[..., None].view(word), source[..., None].view(word))
    elif out.dtype.kind == "c":
        zero = DeviceArray.of(device.upload(np.zeros(1, out.real.dtype)))[0]
        assign(device, out.real, source.real)
        assign(device, out.imag, source.imag if source.dtype.kind == "c" else zero)
    elif out.dtype.kind in "iuf" and source.dtype.kind in "biuf":
        _copy(device, out, _as_numbers(source))
    else:
        raise TypeError(f"a GPU can't convert {source.dtype} to {out.dtype}")


def total(device: Device, values: DeviceArray, factors: DeviceArray | None = None) -> float:
    """The sum of flat values, each times its factor if there are any."""
    while True:
        sums = empty(device, (max(1, -(-len(values) // kernels.RUN)),), np.float64)
        values = _as_numbers(values)
        kernels.add_up(len(sums), values, values[:0] if factors is None else _as_numbers(factors), sums)
        if len(sums) == 1:
            return float(device.download(sums)[0])
        values = sums
        factors = None


def extremes(device: Device, values: DeviceArray) -> tuple[float, float]:
    """The least and the greatest of flat values."""
    if not values.size:
        raise ValueError("an empty array has no extremes")
    while True:
        bounds = empty(device, (-(-len(values) // kernels.RUN), 2), np.float64)
        kernels.bound(len(bounds), _as_numbers(values), bounds)
        values = bounds.reshape(-1)
        if len(bounds) == 1:
            low, high = device.download(values).tolist()
            return low, high


def flatnonzero(device: Device, flags: DeviceArray, room: int) -> NDArray[np.int64]:
    """The places of the flat bytes that are not 0. If they are more than `room`, they are sought again."""
    places = empty(device, (room,), np.int64)
    count = np.zeros(1, np.int64)
    run = _run_length(device, len(flags))
    kernels.list_set(-(-len(flags) // run), run, flags.view(np.uint8), places, count)
    if count[0] > room:
        return flatnonzero(device, flags, int(count[0]))
    return np.sort(device.download(places[: count[0]]))


def _run_length(device: Device, size: int) -> int:
    """The elements for each warp: whole vectors, and few enough to fill the device."""
    return max(_LANES, min(kernels.RUN, size // device.least_items // _LANES * _LANES))


def _as_numbers(array: DeviceArray) -> DeviceArray:
    return array.view(np.uint8) if array.dtype.kind == "b" else array


def _span(array: DeviceArray) -> DeviceArray:
    """The flat array from the view's lowest element to its highest."""
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    length = sum(map(abs, reaches)) // array.itemsize + 1
    return DeviceArray(array.base, (length,), array.dtype, None, array.offset + sum(min(0, each) for each in reaches))


def _overlap(first: DeviceArray, second: DeviceArray) -> bool:
    a = _span(first)
    b = _span(second)
    return a.address < b.address + b.nbytes and b.address < a.address + a.nbytes


def _axes(out: DeviceArray, source: DeviceArray) -> list[_Axis]:
    """As few axes as describe both views, with strides in elements. The last is the best one to lay lanes along."""
    axes: list[_Axis] = []
    for size, source_stride, out_stride in zip(out.shape, source.strides, out.strides, strict=True):
        axis = _Axis(size, source_stride // source.itemsize, out_stride // out.itemsize)
        if axes and axes[-1][1:] == (size * axis.source_stride, size * axis.out_stride):
            axes[-1] = axis._replace(size=size * axes[-1].size)
        elif size > 1:
            axes.append(axis)
    axes.sort(key=lambda axis: min(axis.size, _LANES))
    return [_Axis(1, 0, 0)] * (_KERNEL_AXES - len(axes)) + axes


def _copy(device: Device, out: DeviceArray, source: DeviceArray) -> None:
    axes = _axes(out, source)
    outer = axes[:-_KERNEL_AXES]
    sizes, source_strides, out_strides = zip(*axes[-_KERNEL_AXES:], strict=True)
    run = _run_length(device, out.size)
    items = math.prod(sizes[:-1]) * -(-sizes[-1] // run)
    flat_source = _span(source)
    flat_out = _span(out)
    for index in itertools.product(*(range(axis.size) for axis in outer)):
        reading = _walk(source, flat_source, index, [axis.source_stride for axis in outer], source_strides)
        writing = _walk(out, flat_out, index, [axis.out_stride for axis in outer], out_strides)
        kernels.copy(items, kernels.Extent(sizes[1], sizes[2], sizes[3], run), flat_source, reading, flat_out, writing)


def _walk(view: DeviceArray, flat: DeviceArray, index: tuple[int, ...], outer: list[int], inner: Any) -> kernels.Walk:
    skipped = sum(number * stride for number, stride in zip(index, outer, strict=True))
    return kernels.Walk((view.offset - flat.offset) // view.itemsize + skipped, *inner)
