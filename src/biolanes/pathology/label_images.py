"""From a label image to a `Segmentation`: the objects that its values, or its channels, stand for."""

from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError
from biolanes.pathology.choices import Choices, OpenChoiceError, ask
from biolanes.pathology.formats.arrays import ask_for_axes
from biolanes.pathology.formats.source import MaskSource
from biolanes.pathology.geometry.kernels.layout import Runs
from biolanes.pathology.geometry.masks import Mask, connected_components
from biolanes.pathology.geometry.segmentation import UNCLASSIFIED, Coded, Segmentation
from biolanes.pathology.run_lengths import ValueRuns, labelled, merged, numbered, read_runs

MOST_CLASSES = 64
"""A mask with more values than this is taken to number objects."""

_FEW_VALUES = 16
_SMALLEST_PIECE = 16
"""A connected component of fewer pixels is a speck, and is no sign that a value stands for a class."""
_SMALLEST_PICTURE = 128 * 128
_PANNUKE_CHANNELS = 6
_USUAL_VOID = 255


class Sign(StrEnum):
    """What a mask's values seem to number."""

    OBJECTS = "objects"  # there are too many for classes
    DOUBT = "doubt"
    SEVERAL = "several"  # a few, each of which looks like an object
    BINARY = "binary"  # one, in several pieces
    NONE = ""


def doubt(name: str) -> InputError:
    return InputError(
        f"{name}: a mask has few values, which lie in many pieces or leave little background, so they may be classes "
        f"and not objects. Say which with {ask('mask', 'classes', 'objects')}"
    )


def _sign(mask: Mask) -> tuple[Sign, tuple[Mask, NDArray[np.int32]] | None]:
    """Judges a mask by its most telling patch. Also returns its connected components, if it needed them."""

    def in_each_patch(objects: Mask, values: NDArray[Any] | None = None) -> NDArray[Any]:
        if objects.patches is None:
            return np.array([len(objects.areas) if values is None else values.sum()])
        return np.bincount(objects.patches, values, objects.planes.number)

    values = in_each_patch(mask)
    if not 0 < values.max() <= MOST_CLASSES:
        return Sign.OBJECTS if values.any() else Sign.NONE, None
    pieces, _ = components = connected_components(mask)
    if values.max() == 1:
        return Sign.BINARY if len(pieces.areas) > len(mask.areas) else Sign.NONE, components
    pixels = mask.size[0] * mask.size[1] * (mask.planes.number if mask.planes.kind == "volume" else 1)
    covered = in_each_patch(mask, mask.areas) / mask.pixel_area / pixels
    is_scattered = in_each_patch(pieces, pieces.areas >= _SMALLEST_PIECE * mask.pixel_area) >= 2 * values + 4
    is_full = (values <= _FEW_VALUES) & (covered > (0.5 if pixels >= 1024 else 0.9))
    if ((values > _FEW_VALUES) & ~is_scattered).any():
        return Sign.OBJECTS, components
    return Sign.DOUBT if ((values > 1) & (is_scattered | is_full)).any() else Sign.SEVERAL, components


def _is_picture(mask: Mask) -> bool:
    """Whether so many values change so often along the rows that they are intensities, and not labels."""
    pixels = mask.size[0] * mask.size[1] * mask.planes.number
    return len(mask.areas) > MOST_CLASSES and pixels >= _SMALLEST_PICTURE and len(mask.runs.rows) > pixels / 2


def _mask_of(image: MaskSource, runs: ValueRuns) -> tuple[Mask, NDArray[Any]]:
    """Makes an object of each value, in each patch. Returns the mask, and each object's value."""
    labels, owners = numbered(runs.values)
    if image.planes.kind == "patches":
        keys, owners = numbered((runs.rows // (image.size[0] + 1)).astype(np.int64) * len(labels) + owners)
        labels = labels[keys % max(len(labels), 1)]
    return Mask(Runs(runs.rows, runs.starts, runs.ends, owners), len(labels), image.size, image.planes), labels


def _segmentation(name: str, format: str, mask: Mask, ids: Any, classes: NDArray[Any] | None) -> Segmentation:
    """`classes` has a whole number for each object, and 0 for none."""
    coded = None
    if classes is not None:
        values, codes = numbered(classes)
        coded = Coded([str(value or UNCLASSIFIED) for value in values.tolist()], codes)
    return Segmentation(name, format, mask, lambda field: ids if field == "ids" else coded, np.arange(len(mask.areas)))


def _described(image: MaskSource, content: str) -> str:
    if image.planes.kind != "volume":
        return f"{image.format} {content}"
    spacing = image.planes.spacing
    voxels = f", voxels {' by '.join(f'{size:g}' for size in spacing)}" if spacing else ""
    return f"{image.format} {content}, a volume of {image.planes.number:,} planes{voxels}"


def commonest(owners: NDArray[Any], values: NDArray[Any], amounts: NDArray[Any], objects: int) -> NDArray[Any]:
    """Returns the value of which each object has the greatest amount, or 0 if it has none. Ties go to the lowest."""
    distinct, codes = numbered(values)
    keys, cells = numbered(owners.astype(np.int64) * len(distinct) + codes)
    keys = keys[np.lexsort((-keys, np.bincount(cells, amounts, len(keys))))]
    found = np.zeros(objects, distinct.dtype)
    found[keys // max(len(distinct), 1)] = distinct[keys % max(len(distinct), 1)]  # the last for each object stays
    return found


def _by_class(name: str, image: MaskSource, parts: list[tuple[int, ValueRuns]]) -> Segmentation:
    """Makes each class's own objects. The classes lie one below another, so only objects of one class can overlap."""
    class_rows = image.planes.number * (image.size[0] + 1)
    if (max((value for value, _ in parts), default=0) + 1) * class_rows >= 2**31:
        raise InputError(f"{name}: it is too large to be scored one class at a time")
    columns = [np.empty((4, 0), np.int32)]
    classes = [np.empty(0, np.int64)]
    patches = [np.empty(0, np.int64)]
    for value, runs in parts:
        mask, labels = _mask_of(image, runs)
        rows, starts, ends, owners = mask.runs
        columns.append(np.array([rows + value * class_rows, starts, ends, owners + sum(map(len, classes))], np.int32))
        classes.append(np.full(len(labels), value))
        patches.append(np.zeros(len(labels), np.int64) if mask.patches is None else mask.patches)
    mask = Mask(Runs(*np.hstack(columns)), sum(map(len, classes)), image.size, image.planes)
    mask.patches = np.concatenate(patches)
    return _segmentation(name, "", mask, None, np.concatenate(classes))


def _from_instances_and_classes(name: str, image: MaskSource, runs: ValueRuns) -> Segmentation:
    """Reads CoNIC's layout, in which one channel numbers the objects and the other gives each pixel's class."""
    lengths = runs.ends - runs.starts
    instances, classes = runs.values.T
    stray = lengths[(instances == 0) != (classes == 0)].sum() > 0.2 * lengths.sum()
    # Two planes, or two readers' masks, have about as many values in the one channel as in the other.
    is_second_mask = image.planes.kind == "image" and len(np.unique(classes)) > 0.75 * len(np.unique(instances)) > 2
    if classes.max(initial=0) > MOST_CLASSES or (image.presumed and (stray or is_second_mask)):
        raise ask_for_axes(name, "its two channels don't look like objects and their classes")
    mask, labels = _mask_of(image, merged(labelled(runs._replace(values=instances))))
    classed = labelled(runs._replace(values=instances * (classes > 0)))
    classes = classes[(instances > 0) & (classes > 0)]
    starts = mask.runs.rows.astype(np.int64) << 32 | mask.runs.starts
    owners = mask.runs.owners[
        np.searchsorted(starts, classed.rows.astype(np.int64) << 32 | classed.starts, "right") - 1
    ]
    majority = commonest(owners, classes, classed.ends - classed.starts, len(labels))
    objects = _segmentation(name, _described(image, "mask of objects and their classes"), mask, labels, majority)
    objects.by_class = lambda: _by_class(
        name, image, [(value, classed.where(classes == value)) for value in numbered(classes)[0].tolist()]
    )
    return objects


def _from_class_channels(name: str, image: MaskSource, runs: ValueRuns) -> Segmentation:
    """Reads PanNuke's layout, in which each class has a channel that numbers its objects. Later ones lie on top."""
    channels = runs.values
    lengths = runs.ends - runs.starts
    is_background = ~channels[:, :-1].any(axis=1)
    pixels = image.planes.number * image.size[0] * image.size[1]
    if image.presumed and channels[:, -1].max(initial=0) > 1:
        raise ask_for_axes(name, "its last channel is not the background, as PanNuke's is")
    if image.presumed and image.planes.kind == "image":
        carries_on = ((channels[:, :-2] == channels[:, 1:-1]) & (channels[:, :-2] != 0)).any(axis=1)
        if lengths[carries_on].sum() > 0.2 * lengths[~is_background].sum():
            raise ask_for_axes(name, "its labels carry on from one channel into the next, as those of a volume do")
    if image.channels == _PANNUKE_CHANNELS or (lengths.sum() == pixels and (channels[:, -1] == is_background).all()):
        runs = runs._replace(values=channels[:, :-1]).where(~is_background)
        channels = runs.values
    count = channels.shape[1]
    top = count - 1 - (channels[:, ::-1] != 0).argmax(axis=1)
    labels, codes = numbered(channels[np.arange(len(top)), top])
    mask, keys = _mask_of(image, merged(runs._replace(values=top * len(labels) + codes)))
    classes, places = np.divmod(keys, max(len(labels), 1))
    format = _described(image, f"mask with a channel for each of {count} classes")
    objects = _segmentation(name, format, mask, labels[places], classes + 1)
    objects.by_class = lambda: _by_class(
        name, image, [(at + 1, labelled(runs._replace(values=channels[:, at]))) for at in range(count)]
    )
    return objects


def read_values(name: str, image: MaskSource, void: int | str | None, kind: str | None) -> Segmentation:
    """Reads a mask with one object for each value, which is also its id. The void's pixels are a region to ignore."""
    if image.channels > 1:
        raise InputError(f"{name}: it has {image.channels} channels, and should have one")
    runs = read_runs(name, image)
    ignored = None
    if isinstance(void, int) and (is_void := runs.values == void).any():
        ignored = _segmentation(name, f"void {void}", *_mask_of(image, runs.where(is_void)), None)
        runs = runs.where(~is_void)
    mask, labels = _mask_of(image, runs)
    if void is None and kind != "objects" and labels.max(initial=0) == _USUAL_VOID:
        greatest = labels[labels != _USUAL_VOID].max(initial=0)
        if 0 < greatest <= (MOST_CLASSES if kind else _FEW_VALUES):
            raise OpenChoiceError(
                f"{name}: it has {_USUAL_VOID} beside values up to {greatest}, so that may mark pixels which were not "
                f"annotated. Say whether to leave them out with {ask('void', _USUAL_VOID, 'none')}"
            )
    objects = _segmentation(name, _described(image, "label mask"), mask, labels, None)
    objects.ignored = ignored
    return objects


def segment(name: str, image: MaskSource, choices: Choices, provisional: bool = False) -> Segmentation:
    """Finds the objects of a mask. `choices.mask` says what its values number, if that is known.

    A mask that leaves doubt is refused or, if `provisional`, read as objects. Its `sign` then lets a study decide.
    """
    kind = choices.mask
    if image.channels > 1:
        if isinstance(choices.void, int):
            raise InputError(f"{name}: it has {image.channels} channels, and only a mask of one can have a void value")
        reader = _from_instances_and_classes if image.channels == 2 else _from_class_channels
        return reader(name, image, read_runs(name, image))
    objects = read_values(name, image, choices.void, kind)
    ignored = objects.ignored
    mask = objects.mask
    assert mask is not None
    if kind is None and _is_picture(mask):
        raise InputError(
            f"{name}: most of its pixels differ from their neighbours, so it looks like a picture and not a label "
            f"mask. If it is one, say so with {ask('mask', 'objects')}"
        )
    sign, components = (Sign.NONE, None) if kind else _sign(mask)
    if sign == Sign.DOUBT and not provisional:
        raise doubt(name)
    if kind == "classes" or sign == Sign.BINARY:
        pieces, owners = components or connected_components(mask)
        content = f"mask of {kind or 'one value'}, split into {6 if objects.is_volume else 4}-connected objects"
        objects = _segmentation(name, _described(image, content), pieces, None, objects.ids[owners] if kind else None)
        if kind is None:
            objects.warnings.append(f"{name} is a binary mask, so it was split into {len(owners):,} connected objects")
    objects.sign = sign.value
    objects.ignored = ignored
    return objects
