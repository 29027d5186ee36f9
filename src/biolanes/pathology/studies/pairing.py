"""Pairing the members of two folders, or of two COCO files, by their names."""

import os
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from biolanes import InputError
from biolanes.files import FilePath

_EXTENSIONS = re.compile(
    r"\.(geojsonl?|ndjson|jsonl?|anot|xml|annotations|(ndpi\.)?ndpa|(geo)?parquet|pq|feather|arrow|csv|tsv|txt|wkt|zip|"
    r"roi|png|np[yz]|mat|(ome\.)?(tiff?|btf|zarr))(\.(gz|bz2|xz|zst))?$",
    re.IGNORECASE,
)
_JPEG = re.compile(r"\.jpe?g$", re.IGNORECASE)
_ROLE_SUFFIXES = re.compile(
    r"([_ .-](cp_masks|masks?|seg|segmentation|labels?|inst|instances?|pred|prediction|gt|truth|annotations?|rois|"
    r"roiset|cells|nuclei|class|classes|types?))+$"
)
"""What programs append to an image's name, to say what a file holds."""
_ROLE_PREFIX = re.compile(r"^(man_seg|masks?|seg|segmentation|labels?|pred|prediction|gt|truth)([_ .-]|(?=\d))")
"""What others put before it. The Cell Tracking Challenge has man_seg000 and mask000."""


class Member(NamedTuple):
    """A segmentation among several."""

    name: str  # without its extensions
    path: str  # what messages call it
    source: Any


def stem(file_name: str) -> str:
    """Returns a file's name without its folder and its extensions."""
    base = os.path.basename(file_name.rstrip("/"))
    return known if (known := _EXTENSIONS.sub("", base)) != base else os.path.splitext(base)[0]


def image_key(name: str) -> str:
    """Returns what the names of all the files of one image share."""
    return _ROLE_SUFFIXES.sub("", name.casefold())


def _unprefixed_key(name: str) -> str:
    return image_key(_ROLE_PREFIX.sub("", name.casefold()))


def folder_members(folder: FilePath) -> tuple[list[Member], list[str]]:
    """Returns a folder's segmentations, and the paths of its other files, apart from their pictures."""
    members = []
    others = []
    start = os.path.join(folder, "")
    for entry in sorted(os.listdir(folder)):
        if entry.startswith(".") or entry.lower() in ("thumbs.db", "desktop.ini"):
            continue
        if (name := _EXTENSIONS.sub("", entry)) == entry:
            others.append(start + entry)
        else:
            members.append(Member(name, start + entry, start + entry))
    names = {member.name for member in members}  # LabelMe keeps a.jpg beside a.json
    return members, [path for path in others if not (_JPEG.search(path) and stem(path) in names)]


def by_key(members: Iterable[Member], key_of: Callable[[str], str]) -> tuple[dict[str, Member], list[str]]:
    """Indexes members by the keys of their names. Also returns the paths of those passed over.

    Of `a.png` and `a_masks.png`, which Cellpose keeps side by side, the first is the picture and is passed over.
    """
    found: dict[str, Member] = {}
    pictures = []
    for member in members:
        key = key_of(member.name)
        if (earlier := found.setdefault(key, member)) is member:
            continue
        bare, suffixed = sorted((earlier, member), key=lambda either: len(either.name))
        if bare.name.casefold() != key or suffixed.name.casefold() == key:
            raise InputError(f"{earlier.path} and {member.path} have the same name, so it is not clear which to pair")
        found[key] = suffixed
        pictures.append(bare.path)
    return found, pictures


def paired(references: list[Member], predictions: list[Member]) -> tuple[list[tuple[Member, Member | None]], list[str]]:
    """Gives each reference its prediction, if there is one. Also returns the paths of the members that are left over.

    Suffixes such as `_masks` are ignored, unless the names pair without that. Prefixes such as `gt_` are ignored
    only if no names pair otherwise.
    """
    sides = references, predictions
    names = [{member.name.casefold() for member in side} for side in sides]
    alone = names[0] - names[1]
    exact = names[1] <= names[0] and not (alone and alone & set(map(image_key, names[1])))
    exact = exact and not set(map(image_key, alone)) & names[1]
    key_of: Callable[[str], str] = str.casefold if exact else image_key
    if set(map(key_of, names[0])).isdisjoint(map(key_of, names[1])):
        key_of = _unprefixed_key
    (first, first_over), (second, second_over) = (by_key(side, key_of) for side in sides)
    unpaired = [member.path for key, member in second.items() if key not in first]
    return [(member, second.get(key)) for key, member in first.items()], unpaired + first_over + second_over
