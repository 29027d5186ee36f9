"""The images of a study: from two folders, two arrays of patches, COCO files or a manifest."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

from biolanes import InputError
from biolanes.pathology.choices import Choices
from biolanes.pathology.comparison import ROLES, Inputs
from biolanes.pathology.formats.opening import is_folder, is_path, open_source
from biolanes.pathology.formats.source import OutlineSource, PatchSource, SeveralImagesError
from biolanes.pathology.geometry.segmentation import Coded
from biolanes.pathology.loading import name_of
from biolanes.pathology.options import CompareOptions
from biolanes.pathology.studies import manifests, pairing
from biolanes.pathology.studies.manifests import Manifest
from biolanes.pathology.studies.pairing import Member

_PIXELS_PER_CASE = 1 << 22
_COMPANIONS = (
    (("within", "regions"), "regions"),
    (("reference_classes",), "class mask"),
    (("prediction_classes",), "class mask"),
    (("slide", "picture"), None),
)
"""The manifest's headings for each of an image's other files, and what to call it if the image can't do without it."""


class Design(NamedTuple):
    """What a study is made of. Each of the inputs, and `image`, may be a folder or an array of patches."""

    inputs: Inputs
    image: Any = None  # the pictures of the tissue
    manifest: Manifest | None = None
    model: str | None = None  # the manifest's column of predictions
    group_by: str | None = None


class Case(NamedTuple):
    """One comparison of a study: an image, or a block of patches."""

    images: list[str]
    inputs: Inputs  # a source may be a `partial` that makes it, and the prediction is None if there is none
    roles: tuple[str, str] = ROLES
    fault: str | None = None  # why it can't be scored
    picture: Any = None

    def opened(self) -> Inputs:
        inputs = Inputs(*(source() if isinstance(source, partial) else source for source in self.inputs))
        return inputs._replace(prediction=[]) if inputs.prediction is None else inputs


class Cohort(NamedTuple):
    """The cases of a study, while their files are open."""

    names: tuple[str, str]
    cases: list[Case]
    unpaired: list[str]
    alone: Callable[[str], Case]  # makes a case of one image


def _patch_cohort(design: Design, names: tuple[str, str], arrays: list[Any]) -> Cohort:
    """`arrays` are the opened inputs, in their order."""
    reference = arrays[0]
    for source, array in zip(design.inputs, arrays, strict=True):
        if source is not None and (not isinstance(array, PatchSource) or array[:2] != reference[:2]):
            raise InputError(
                f"{names[0]} holds {reference.patches:,} patches of {reference.size[1]} by {reference.size[0]} pixels, "
                f"but {name_of(source, 'another input')} does not"
            )
    if not reference.patches:
        raise InputError(f"{names[0]} holds no patches")

    def case(patches: range) -> Case:
        inputs = Inputs(*(array and partial(array.block, patches) for array in arrays))
        picture = None if design.image is None else (design.image, patches.start)
        return Case(list(map(str, patches)), inputs, names, None, picture)

    step = max(_PIXELS_PER_CASE // max(reference.size[0] * reference.size[1], 1), 1)
    cases = [case(range(reference.patches)[first : first + step]) for first in range(0, reference.patches, step)]
    return Cohort(names, cases, [], lambda image: case(range(int(image), int(image) + 1)))


def _coco_members(dataset: Any, like: Any) -> list[Member]:
    """A list of results takes its images and categories from the data set that it is compared with."""
    if not dataset.images and like is not None:
        if unknown := dataset.annotations.keys() - like.images.keys():
            raise InputError(f"{dataset.name}: it has results for the image {unknown.pop()}, which {like.name} lacks")
        dataset = dataset._replace(images=like.images, categories=dataset.categories or like.categories)
    images = dataset.images or {image: str(image) for image in dataset.annotations}
    return [
        Member(pairing.stem(file_name), f"{dataset.name} ({file_name})", partial(dataset.source, image))
        for image, file_name in images.items()
    ]


def _companions(source: Any) -> Callable[[str], Any]:
    """Returns the lookup of an image's own file in a folder, which gives None if it lacks one. A file serves all."""
    if not is_folder(source):
        return lambda _: source
    entries = sorted(os.listdir(source))
    exact = {pairing.stem(entry).casefold(): os.path.join(source, entry) for entry in entries}
    loose = {pairing.image_key(name): path for name, path in reversed(exact.items())}
    return lambda image: exact.get(image.casefold()) or loose.get(pairing.image_key(image))


def _file_cases(design: Design, pairs: list[tuple[Member, Member | None]]) -> list[Case]:
    """Adds each image's regions, class masks and picture, from the manifest's columns or from folders."""
    manifest = design.manifest
    names = [reference.name for reference, _ in pairs]
    faults: list[str | None] = [None] * len(pairs)
    columns = []
    for source, (headings, content) in zip((*design.inputs[2:], design.image), _COMPANIONS, strict=True):
        column: list[Any] = [None] * len(pairs)
        if manifest and manifest.column(headings):
            paths = manifest.paths(headings)
            column = [paths[row] for row in manifest.rows_for(names)]
        if source is not None:
            lookup = _companions(source)
            column = [listed or lookup(name) for listed, name in zip(column, names, strict=True)]
            for row, (reference, prediction) in enumerate(pairs):
                if column[row] is None and content and (prediction or headings != ("prediction_classes",)):
                    faults[row] = f"{source} has no {content} for {reference.name}"
        columns.append(column)
    cases = []
    for (reference, prediction), fault, within, true_classes, classes, picture in zip(
        pairs, faults, *columns, strict=True
    ):
        inputs = Inputs(
            reference.source, prediction and prediction.source, within, true_classes, prediction and classes
        )
        roles = reference.path, prediction.path if prediction else "the absent prediction"
        cases.append(Case([reference.name], inputs, roles, fault, picture))
    return cases


def _listed_pairs(design: Design, manifest: Manifest) -> list[tuple[Member, Member | None]]:
    """Pairs the files that a manifest names. A prediction that is not there counts as absent."""
    if not manifest.models:
        raise InputError(f"{manifest.path}: it has a column of references, but none of predictions")
    references = manifest.paths(manifests.REFERENCES, design.inputs.reference)
    predictions = manifest.paths([design.model or manifest.models[0]], design.inputs.prediction)
    if None in references:
        raise InputError(f"{manifest.path}: image {references.index(None) + 1} has no reference")
    paths = list(map(str, references))
    choices = manifest.column(manifests.NAMES), list(map(pairing.stem, paths)), paths
    if (names := next((names for names in choices if names and len(set(names)) == len(names)), None)) is None:
        raise InputError(f"{manifest.path}: a reference is listed twice. Give each row a name of its own, under image")
    return [
        (Member(name, reference, reference), Member(name, path, path) if path and os.path.lexists(path) else None)
        for name, reference, path in zip(names, paths, predictions, strict=True)
    ]


def _opened(source: Any, role: str, choices: Choices, files: ExitStack) -> Any:
    """Opens one input of a study. Returns its patches, its COCO data set, or None if it has neither."""
    if source is None or is_folder(source):
        return None
    try:
        opened = files.enter_context(open_source(name_of(source, role), source, choices))
    except SeveralImagesError as error:
        return getattr(error, "dataset", None)
    return opened if isinstance(opened, PatchSource) else opened.dataset if isinstance(opened, OutlineSource) else None


def _cohort(design: Design, options: CompareOptions, files: ExitStack) -> Cohort:
    inputs = design.inputs
    manifest = design.manifest
    names = name_of(inputs.reference, ROLES[0]), name_of(inputs.prediction, ROLES[1])
    unpaired: list[str] = []
    if manifest and manifest.column(manifests.REFERENCES):
        names = f"in {manifest.path}", f"{design.model or 'prediction'} of {manifest.path}"
        pairs = _listed_pairs(design, manifest)
    elif inputs.reference is None or inputs.prediction is None:
        raise InputError("a study needs a reference and a prediction, or a manifest with a column for each")
    else:
        sides = [_opened(inputs[side], ROLES[side], options.choices[side], files) for side in (0, 1)]
        if isinstance(sides[0], PatchSource):
            if inputs.within is not None:
                raise InputError(f"{names[0]}: an array of patches can't be clipped to regions")
            masks = [_opened(inputs[3 + side], "a class mask", Choices(axes="NYX"), files) for side in (0, 1)]
            return _patch_cohort(design, names, [*sides, None, *masks])
        members = []
        for name, source, side in zip(names, inputs, sides, strict=False):
            if not is_folder(source) and (side is None or isinstance(side, PatchSource)):
                raise InputError(f"{name} is not a folder: a study needs a folder or an array of patches on each side")
            own, strays = pairing.folder_members(source) if side is None else (_coco_members(side, sides[0]), [])
            members.append(own)
            unpaired += strays
        pairs, left_over = pairing.paired(*members)
        unpaired[:0] = left_over
        if not any(prediction for _, prediction in pairs):
            raise InputError(
                f"{names[0]} and {names[1]} have no segmentations of the same name, apart from its suffix. "
                "List the pairs in a manifest, under reference and prediction"
            )
    cases = _file_cases(design, pairs)
    return Cohort(names, cases, unpaired, {case.images[0]: case for case in cases}.__getitem__)


def with_pannuke_files(design: Design) -> Design:
    """Follows PanNuke's layout, in which a fold is a folder with masks.npy, and with its tissues in types.npy."""
    reference, prediction = (
        masks if is_folder(source) and os.path.isfile(masks := os.path.join(source, "masks.npy")) else source
        for source in design.inputs[:2]
    )
    design = design._replace(inputs=design.inputs._replace(reference=reference, prediction=prediction))
    if design.manifest is None and is_path(reference) and not is_folder(reference):
        types = os.path.join(os.path.dirname(reference), "types.npy")
        design = design._replace(manifest=manifests.read_manifest(types) if os.path.isfile(types) else None)
    return design


@contextmanager
def open_cohort(design: Design, options: CompareOptions) -> Iterator[Cohort]:
    with ExitStack() as files:
        yield _cohort(design, options, files)


def labels_of(design: Design, images: list[str]) -> tuple[dict[str, str] | None, dict[str, str] | None]:
    """Returns the group and the patient of each image, as far as the manifest gives them."""
    if (manifest := design.manifest) is None:
        if design.group_by:
            raise InputError("group_by names a column of the manifest, so it needs a manifest")
        return None, None
    groups = manifest.labels([design.group_by] if design.group_by else (*manifests.GROUPS, *manifests.PATIENTS))
    if design.group_by and groups is None:
        raise InputError(f"{manifest.path} has no column {design.group_by}. It has {', '.join(manifest.columns)}")
    rows = manifest.rows_for(images)
    groups_of, patients_of = (
        column and {image: column[row] for image, row in zip(images, rows, strict=True)}
        for column in (groups, manifest.labels(manifests.PATIENTS))
    )
    if patients_of and (blank := [image for image, patient in patients_of.items() if not patient]):
        if len(blank) < len(images):
            raise InputError(f"{manifest.path} has no patient for the image {blank[0]}. Give one in every row")
        patients_of = None
    return groups_of or None, patients_of or None


def coded(labels: dict[str, str] | None, images: list[str]) -> Coded | None:
    return None if labels is None else Coded.of(labels[image] or "(none)" for image in images)
