"""Arrays of patches, the benchmarks' protocols and volumes, against dense tables of pixel counts."""

import numpy as np
import pytest
import scipy.io
import tifffile
import zarr
from scipy import ndimage
from scipy.optimize import linear_sum_assignment

from biolanes import InputError, pathology
from biolanes.pathology.formats import arrays
from biolanes.pathology.studies import cohorts
from tests.pathology.outlines import label_mask, matched

pytestmark = pytest.mark.filterwarnings("ignore::biolanes.InputWarning")


def ious_of(a, b):
    first, second = (
        np.array([(side == label).ravel() for label in np.unique(side[side > 0])], float) for side in (a, b)
    )
    first = first.reshape(-1, a.size)
    second = second.reshape(-1, a.size)
    shared = first @ second.T
    return shared / (first.sum(axis=1)[:, None] + second.sum(axis=1) - shared)


def counts_of(a, b, threshold=0.5):
    """The matches, their total IoU, and the objects of each side."""
    ious = ious_of(a, b)
    good = ious[matched(ious, threshold)]
    return np.array([len(good), good.sum(), *ious.shape])


def pq_of(counts):
    return 2 * counts[1] / (counts[2] + counts[3])


def patches(seed, count=9):
    """Instances and classes for both sides. One patch is empty on both, and one in the reference."""
    random = np.random.default_rng(seed)
    truth = np.array([label_mask(random, (40, 37), 12) for _ in range(count)])
    model = np.roll(truth, 1, axis=2) * (truth % 7 > 0)
    truth[:2] = 0
    model[0] = 0
    classes = [np.where(side, side % 5 + 1, 0) for side in (truth, model)]
    classes[1][:, :20] = np.where(model, (model + model // 3 % 2) % 5 + 1, 0)[:, :20]
    return truth, model, *classes


def as_channels(instances, classes):
    return np.stack([*(instances * (classes == number) for number in range(1, 6)), instances == 0], axis=-1)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(cohorts, "_PIXELS_PER_CASE", 6000)
    monkeypatch.setattr(arrays, "TILE_PIXELS", 4000)


def test_patches_score_as_separate_images_do():
    truth, model, true_classes, model_classes = patches(0)
    sides = np.stack([truth, true_classes], -1), np.stack([model, model_classes], -1)
    study = pathology.compare(*sides, metrics="all", pairs=True)
    pairs = study.pairs().to_pandas()
    for number, scores in enumerate(study.images.values()):
        alone = pathology.compare(sides[0][number], sides[1][number], metrics="all", axes="YXC")
        for key, value in alone.items():
            if isinstance(value, list):
                assert scores[key] == value
            elif key == "classes":
                assert scores[key] == {name: pytest.approx(own) for name, own in value.items()}
            else:
                assert scores[key] == pytest.approx(value, abs=1e-5), key
        assert sorted(pairs[pairs.image == str(number)].y) == pytest.approx(sorted(alone.pairs()["y"].to_pylist()))


def test_pannuke(tmp_path):
    truth, model, true_classes, model_classes = patches(1)
    a = as_channels(truth, true_classes).astype(float)
    b = as_channels(model, model_classes)
    a[2:, 10:18, 10:18, 3] = 77  # over objects of other classes
    tissues = np.array(["Lung"] * 3 + ["Skin"] * 6)
    for name, array in (("a", a), ("b", b)):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "masks.npy", array)
    np.save(tmp_path / "a/types.npy", tissues)

    def flattened(patch):
        flat = np.zeros(patch.shape[:2])
        for channel in range(5):
            flat = np.where(patch[..., channel], patch[..., channel] * 5 + channel, flat)
        return flat

    binary = [pq_of(counts_of(flattened(x), flattened(y))) for x, y in zip(a[2:], b[2:], strict=True)]
    by_class = [
        np.mean([pq_of(counts_of(x[..., c], y[..., c])) for c in range(5) if x[..., c].any()])
        for x, y in zip(a[2:], b[2:], strict=True)
    ]
    found = pathology.compare(tmp_path / "a", tmp_path / "b", protocol="pannuke")
    for key, values in (("bpq", binary), ("mpq", by_class)):
        assert found.protocol[key] == pytest.approx((values[0] + np.mean(values[1:])) / 2, abs=1e-6)
        assert found.groups["Lung"].protocol[key] == pytest.approx(values[0], abs=1e-6)


def test_conic():
    truth, model, true_classes, model_classes = patches(2)
    found = pathology.compare(
        np.stack([truth, true_classes], -1), np.stack([model, model_classes], -1), protocol="conic"
    )
    by_class = [
        pq_of(sum(map(counts_of, truth * (true_classes == number), model * (model_classes == number))))
        for number in range(1, 6)
    ]
    assert found.protocol["mpq_plus"] == pytest.approx(sum(by_class) / 6, abs=1e-6)
    binary = [pq_of(counts_of(a, b)) for a, b in zip(truth[1:], model[1:], strict=True)]
    assert found.protocol["bpq"] == pytest.approx(sum(binary) / len(truth), abs=1e-6)


def test_cellpose_counts_an_iou_of_exactly_a_half():
    truth, model, *_ = patches(3)
    truth[2] = 0
    model[2] = 0
    truth[2, :2, :4] = 1
    model[2, :2, :4] = [1, 1, 2, 2]
    found = pathology.compare(truth, model, axes="NYX", protocol="cellpose")
    assert (found.images["2"].tp, pathology.compare(truth[2], model[2]).tp) == (1, 0)
    for threshold, value in found.protocol["ap_by_iou"].items():
        counts = np.array([counts_of(a, b, float(threshold) - 1e-9) for a, b in zip(truth[1:], model[1:], strict=True)])
        assert value == pytest.approx(np.mean(counts[:, 0] / (counts[:, 2] + counts[:, 3] - counts[:, 0])))


@pytest.mark.parametrize("iou", [0.1, 0.5, 0.7])
def test_precision_recall_and_ap_at_a_threshold(iou):
    truth, model, *_ = (side[4] for side in patches(4))
    tp, _, references, predictions = counts_of(truth, model, iou)
    found = pathology.compare(truth, model, iou=iou)
    expected = tp / predictions, tp / references, tp / (references + predictions - tp)
    assert (found.precision, found.recall, found.ap) == pytest.approx(expected)


def test_classes_from_masks_and_from_matlab_files(tmp_path):
    truth, model, true_classes, _ = patches(5)
    swapped = np.where(model, (model + (model % 3 == 0)) % 5 + 1, 0)
    expected = {
        str(number): 2
        * np.sum((true_classes[3] == number) & (swapped[3] == number))
        / (np.sum(true_classes[3] == number) + np.sum(swapped[3] == number))
        for number in np.unique(np.append(true_classes[3], swapped[3]))[1:]
    }
    ids, firsts = np.unique(model[3], return_index=True)
    scipy.io.savemat(tmp_path / "a.mat", {"inst_map": truth[3].astype(float), "type_map": true_classes[3]})
    scipy.io.savemat(tmp_path / "b.mat", {"inst_map": model[3], "id": ids[1:], "class": swapped[3].ravel()[firsts[1:]]})
    for scores in (
        pathology.compare(truth[3], model[3], class_masks=(true_classes[3], swapped[3])),
        pathology.compare(truth, model, axes="NYX", class_masks=(true_classes, swapped)).images["3"],
        pathology.compare(tmp_path / "a.mat", tmp_path / "b.mat"),
    ):
        assert scores.class_dice == pytest.approx(expected)


def test_unknown_axes_are_not_guessed():
    truth, model, *_ = patches(6)
    for array in (truth, np.stack([truth[3]] * 3, -1), np.stack([truth[3], model[4]], -1)):
        with pytest.raises(InputError, match="--axes"):
            pathology.compare(array, array)
    with pytest.raises(InputError, match="holds 9 patches"):
        pathology.compare(truth, model[1:], axes="NYX")


def balls(seed, shape=(12, 40, 45)):
    random = np.random.default_rng(seed)
    volume = np.zeros(shape, np.uint16)
    places = np.indices(shape).T
    for label in range(1, 26):
        volume[(np.linalg.norm((places - random.uniform(0, shape)) * [2, 1, 1], axis=-1) < random.uniform(4, 7)).T] = (
            label
        )
    return volume


def test_volumes_in_every_container(tmp_path):
    truth = balls(0)
    model = np.roll(truth, 1, axis=1) * (truth % 6 > 0)
    counts = counts_of(truth, model)
    tifffile.imwrite(tmp_path / "a.tif", truth, imagej=True, resolution=(2, 2), metadata={"axes": "ZYX", "spacing": 3})
    tifffile.imwrite(tmp_path / "b.tif", truth, tile=(16, 16), compression="zlib")
    np.save(tmp_path / "c.npy", np.asfortranarray(truth))
    zarr.create_array(tmp_path / "d.zarr", data=truth, chunks=(5, 16, 16))
    for name in ("a.tif", "b.tif", "c.npy", "d.zarr"):
        found = pathology.compare(tmp_path / name, model, metrics="all", axes="ZYX")
        assert (found.tp, found.pq) == (counts[0], pytest.approx(pq_of(counts)))
        assert found.reference_area == np.count_nonzero(truth) * (0.75 if name == "a.tif" else 1)
    assert b"z = " in found.report_page()


def test_centroids_in_anisotropic_voxels():
    sides = balls(1), balls(2)
    spacing = (3, 0.5, 0.25)
    a, b = (np.array(ndimage.center_of_mass(side > 0, side, np.unique(side)[1:])) * spacing for side in sides)
    near = np.linalg.norm(a[:, None] - b, axis=-1) <= 4
    found = pathology.compare(*sides, axes="ZYX", spacing=spacing, metrics="centroid", radius=4)
    assert found.centroid["tp"] == near[linear_sum_assignment(near, maximize=True)].sum() > 0
    assert found.reference.centroids() == pytest.approx((a + np.array(spacing) / 2)[:, ::-1])


def test_a_binary_volume_is_split_in_three_dimensions():
    binary = np.random.default_rng(3).random((6, 20, 30)) < 0.2
    assert pathology.compare(binary, ndimage.label(binary)[0], axes="ZYX").pq == 1
