"""`compare`, which scores one image, or hands many to `study`."""

from collections.abc import Iterable
from typing import Any

from biolanes import InputError
from biolanes.pathology.comparison import Comparison, Inputs, agreement_of
from biolanes.pathology.formats.opening import is_folder
from biolanes.pathology.formats.source import SeveralImagesError
from biolanes.pathology.geometry.segmentation import Segmentation
from biolanes.pathology.loading import runtime_for, warn
from biolanes.pathology.options import NEEDS_FOLDERS, checked_options

_OF_STUDIES = ("manifest", "group_by", "missing", "pairs", "cluster", "resume")


def compare(
    reference: Any = None,
    prediction: Any = None,
    *,
    metrics: str | Iterable[str] = (),
    within: Any = None,
    class_masks: Any = None,
    image: Any = None,
    threads: int | None = None,
    device: Any = "auto",
    **options: Any,
) -> Any:
    """Score how well two segmentations agree. Returns a `Comparison`, or a `Study` if they hold many images.

    >>> import numpy as np
    >>> truth = np.array([[1, 1, 0, 2], [1, 1, 0, 2]])
    >>> compare(truth, np.array([[5, 5, 5, 0], [5, 5, 0, 7]])).tp
    1

    Args:
        reference, prediction: Anything that `read` or `study` takes, or what `read` returned.
        metrics: Which to add to the default ones: "f1", "centroid", "classes", "sizes", "splits", "hausdorff" or "all".
        within: Regions, in the reference's coordinates, to which both sides are clipped.
        class_masks: For each side a mask of classes, or None. An object takes the class of most of its pixels.
        image: The slide, which the report shows under the outlines.

    Keyword Args:
        iou: The threshold for a match; by default 0.5.
        radius: How far apart two centroids may be to match. By default, the median radius of the reference's objects.
        protocol: "pannuke", "conic", "cellpose" or "stardist", for that benchmark's conventions and scores.
        class_map: New names for classes, on both sides.
        scale, offset, affine: They move the prediction, as for `read`.
        study_metrics: More `metrics`, for a study only. Unlike a comparison, it can't compute them later for a report.

    The other keywords are the choices of `read`, each one value for both sides or a pair, and the options of `study`.
    """
    study_metrics = options.pop("study_metrics", "").split(",")
    of_study = {name: options.pop(name) for name in _OF_STUDIES if options.get(name) is not None}
    options = {name: value for name, value in options.items() if name not in _OF_STUDIES}
    checked = checked_options(metrics, **options)
    if not ("manifest" in of_study or is_folder(reference) or is_folder(prediction)):
        if reference is None or prediction is None:
            raise InputError("a comparison needs a reference and a prediction, or a manifest")
        if of_study.keys() & {"cluster", "resume"}:
            raise InputError(NEEDS_FOLDERS)
        inputs = Inputs.of(reference, prediction, within, class_masks)
        try:
            with runtime_for(inputs, threads, device, len(checked.extras)):
                result = Comparison(agreement_of(inputs, checked), checked, image)
        except SeveralImagesError:
            pass
        else:
            issued = {message for side in inputs if isinstance(side, Segmentation) for message in side.warnings}
            warn(message for message in result.warnings if message not in issued)
            return result
    from biolanes.pathology.studies.study import study

    files = {"within": within, "class_masks": class_masks, "image": image}
    return study(
        reference,
        prediction,
        metrics=[*checked.extras, *study_metrics],
        threads=threads,
        device=device,
        **files,
        **of_study,
        **options,
    )
