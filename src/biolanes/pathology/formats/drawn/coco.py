"""COCO's data sets and lists of results, whose objects are polygons or run-length codes."""

import json
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from biolanes import InputError, ragged
from biolanes.pathology.formats.drawn.annotations import Annotation, Points, annotation_source, listed
from biolanes.pathology.formats.drawn.json_documents import decoding
from biolanes.pathology.formats.source import OutlineSource, SeveralImagesError
from biolanes.pathology.geometry.kernels.layout import Runs
from biolanes.pathology.geometry.masks import trace_rings

_MOST_SIDE = 1 << 20


class Dataset(NamedTuple):
    """A COCO file. A list of results has neither images nor categories of its own."""

    name: str
    images: dict[Any, str]  # each one's file name, by its id
    categories: dict[Any, str]
    annotations: dict[Any, list[dict[str, Any]]]  # by their image's id

    def source(self, image: Any) -> OutlineSource:
        items = self.annotations.get(image, ())
        with decoding(self.name, "COCO"):
            crowds = [Annotation(_rings(item["segmentation"]), None, None) for item in items if _is_crowd(item)]
            objects = [
                Annotation(_rings(item["segmentation"]), item.get("id"), self._category(item.get("category_id")))
                for item in items
                if not _is_crowd(item)
            ]
        source = annotation_source("COCO JSON", objects)
        return source._replace(ignored=annotation_source("iscrowd", crowds)) if crowds else source

    def _category(self, number: Any) -> Any:
        return self.categories.get(number, number)


class SeveralCocoImagesError(SeveralImagesError):
    """It carries the file's content, so that a study need not read it again."""

    def __init__(self, dataset: Dataset, count: int) -> None:
        super().__init__(f"{dataset.name}: it holds {count:,} images, so it can only be one side of a study")
        self.dataset = dataset


def _is_crowd(annotation: dict[str, Any]) -> bool:
    return annotation.get("iscrowd") in (1, "1")


def _run_lengths(text: str) -> list[int]:
    """Decodes COCO's compressed counts.

    Each is a signed number in groups of five bits, lowest first, with a sixth that says whether more follow. From the
    fourth on, it is the difference from the count two places before.
    """
    counts: list[int] = []
    value = shift = 0
    for letter in text.encode():
        group = letter - ord("0")
        value |= (group & 0b11111) << shift
        shift += 5
        if not group & 0b100000:
            value -= (group >> 4 & 1) << shift
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts


def _rings(segmentation: Any) -> list[tuple[Points, bool]]:
    """Converts a list of polygons, or traces alternating runs of background and object that go down the columns."""
    if isinstance(segmentation, list):
        return [(np.array(polygon, float).reshape(-1, 2), False) for polygon in segmentation]
    height, width = map(int, segmentation["size"])
    counts = segmentation["counts"]
    lengths = np.array(_run_lengths(counts) if isinstance(counts, str) else counts, np.int64)
    if (lengths < 0).any() or lengths.sum() > height * width or not 0 < height <= _MOST_SIDE or width > _MOST_SIDE:
        raise ValueError(f"a run-length code does not fit {width} by {height} pixels")
    edges, repeats = np.unique(np.cumsum(lengths[: len(lengths) // 2 * 2]), return_counts=True)
    starts, ends = edges[repeats % 2 == 1].reshape(-1, 2).T  # runs of no length cancel
    first_columns = starts // height
    last_columns = (ends - 1) // height + 1
    columns = ragged.ranges(first_columns, last_columns)
    tops, bottoms = (
        (np.repeat(places, last_columns - first_columns) - columns * height).clip(0, height)
        for places in (starts, ends)
    )
    runs = Runs(*np.array([columns, tops, bottoms, 0 * columns], np.int32))
    (transposed,) = listed(trace_rings(runs, np.array([0, len(columns)])))
    return [(points[:, ::-1], hole) for points, hole in transposed]


def read(name: str, text: bytes) -> OutlineSource:
    with decoding(name, "COCO"):
        content = json.loads(text)
        content = {"annotations": content} if isinstance(content, list) else content
        images = {image["id"]: str(image.get("file_name", image["id"])) for image in content.get("images", ())}
        categories = {category["id"]: category["name"] for category in content.get("categories", ())}
        annotations = defaultdict(list)
        for item in content["annotations"]:
            if "segmentation" not in item:
                raise InputError(f"{name}: an annotation has no segmentation, so it is only a box, or this is not COCO")
            annotations[item.get("image_id")].append(item)
    if unknown := images and annotations.keys() - images.keys():
        raise InputError(f"{name}: an annotation belongs to the image {unknown.pop()}, which it does not list")
    if annotations and all(_is_crowd(item) for items in annotations.values() for item in items):
        raise InputError(
            f"{name}: every annotation has iscrowd 1, which marks a region to ignore. If they are objects, set it to 0"
        )
    dataset = Dataset(name, images, categories, annotations)
    if (count := len(images or annotations)) > 1:
        raise SeveralCocoImagesError(dataset, count)
    return dataset.source(next(iter(annotations), None))._replace(dataset=dataset)
