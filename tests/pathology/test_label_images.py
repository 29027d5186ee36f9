import numpy as np
import PIL.Image
import pytest
import shapely
import SimpleITK as sitk
import tifffile
import zarr
from scipy import ndimage

from biolanes import InputError, InputWarning, pathology
from biolanes.pathology.formats import arrays
from tests.pathology.outlines import label_mask, mask_polygons, reference_scores

MASK = label_mask(np.random.default_rng(0))
pytestmark = pytest.mark.filterwarnings("ignore:.*seems to be")


def same(source, expected=MASK, **choices):
    found = pathology.read(source, **choices)
    assert pathology.compare(found, expected).pq == 1
    return found


def test_masks_and_their_outlines_score_as_polygons_do():
    other = np.roll(MASK, (1, 2), (0, 1))
    expected = reference_scores(mask_polygons(MASK), mask_polygons(other))
    for a, b in ((MASK, other), (mask_polygons(MASK), other), (MASK, mask_polygons(other))):
        result = pathology.compare(a, b)
        assert {key: result[key] for key in expected} == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("width", [1, 2, 31, 32, 33, 65, 140])
def test_noise_is_traced_exactly(width):
    noise = np.random.default_rng(width).integers(0, 3, (23, width))
    objects = pathology.read(noise, mask="objects")
    assert objects.shapes.areas.tolist() == np.bincount(noise.ravel())[1:].tolist()
    assert (pathology.intersection_area(objects, mask_polygons(noise)) == objects.areas).all()
    assert objects.centroids() == pytest.approx(shapely.get_coordinates(shapely.centroid(mask_polygons(noise))))


@pytest.mark.parametrize("dtype", ["u2", ">u2", "i4", "u8", "f4", "f8"])
def test_any_type_and_layout(dtype, monkeypatch):
    monkeypatch.setattr(arrays, "TILE_PIXELS", 500)
    assert same(np.asfortranarray(MASK.astype(dtype))[None, :, :, None]).ids.tolist() == np.unique(MASK)[1:].tolist()


def test_huge_labels():
    assert same(MASK.astype(np.uint64) << np.uint64(48)).ids.max() == int(MASK.max()) << 48


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"tile": (16, 32), "compression": "zlib"},
        {"rowsperstrip": 7, "compression": "lzw", "predictor": True},
        {"byteorder": ">", "bigtiff": True},
    ],
)
def test_tiff(tmp_path, options):
    tifffile.imwrite(tmp_path / "m.tif", MASK.astype(np.uint16), **options)
    same(tmp_path / "m.tif")


def test_png_npy_and_colours(tmp_path):
    np.save(tmp_path / "m.npy", MASK)
    same(tmp_path / "m.npy")
    numbered = np.unique(MASK, return_inverse=True)[1].astype(np.uint8)
    colours = np.random.default_rng(1).integers(1, 256, (256, 3), np.uint8)
    palette = PIL.Image.fromarray(numbered)
    palette.putpalette(colours.ravel().tolist())
    painted = colours[numbered] * (MASK > 0)[..., None]
    for image in (
        PIL.Image.fromarray(MASK.astype(np.uint16)),
        palette,
        PIL.Image.fromarray(painted),
        PIL.Image.fromarray(painted).convert("RGBA"),
    ):
        image.save(tmp_path / "m.png")
        same(tmp_path / "m.png")


@pytest.mark.parametrize("version", [2, 3])
def test_ome_zarr(tmp_path, version, monkeypatch):
    monkeypatch.setattr(arrays, "TILE_PIXELS", 500)
    root = zarr.open_group(tmp_path / "m.zarr", mode="w", zarr_format=version)
    labels = root.create_group("labels")
    scales = {"multiscales": [{"datasets": [{"path": "full"}, {"path": "half"}]}]}
    nuclei = labels.create_group("nuclei", attributes=scales if version == 2 else {"ome": scales})
    nuclei.create_array("full", data=MASK[None, None], chunks=(1, 1, 16, 16))
    same(tmp_path / "m.zarr")
    labels.create_group("cells")
    with pytest.raises(InputError, match="labels/cells, labels/nuclei"):
        pathology.read(tmp_path / "m.zarr")


def test_a_stack_needs_a_plane(tmp_path):
    tifffile.imwrite(tmp_path / "m.tif", np.stack([MASK * 0, MASK]), photometric="minisblack")
    with pytest.raises(InputError, match="--z-plane"):
        pathology.read(tmp_path / "m.tif")
    assert "plane 1 of 2" in same(tmp_path / "m.tif", z_plane=1).format


def test_a_binary_mask_is_split():
    binary = np.random.default_rng(2).random((50, 70)) < 0.5
    with pytest.warns(InputWarning, match="binary mask"):
        same(binary, ndimage.label(binary)[0])


def test_a_mask_of_classes_is_not_taken_for_objects():
    classes = np.kron(np.arange(36).reshape(6, 6) % 3 + 1, np.pad(np.ones((5, 5), int), 1))
    with pytest.raises(InputError, match="--mask classes or --mask objects"):
        pathology.read(classes)
    assert len(pathology.read(classes, mask="objects")) == 3
    assert same(classes, ndimage.label(classes)[0], mask="classes").classes[:4].tolist() == ["1", "2", "3", "1"]


def test_masks_of_two_sizes_need_a_scale():
    double = np.kron(MASK, np.ones((2, 2), int))
    with pytest.raises(InputError, match="80 by 60 pixels, but the prediction is 160 by 120"):
        pathology.compare(MASK, double)
    assert pathology.compare(MASK, double, scale=0.5).pq == 1


@pytest.mark.parametrize("value", [np.nan, 0.5, -1])
def test_a_pixel_that_is_no_label_is_named(value):
    mask = MASK.astype(float)
    mask[7, 9] = value
    with pytest.raises(InputError, match="x = 9, y = 7"):
        pathology.read(mask)


@pytest.mark.parametrize("name", ["m.tif", "m.png", "m.npy"])
def test_truncated_images(tmp_path, name):
    path = tmp_path / name
    write = {"m.tif": tifffile.imwrite, "m.npy": np.save}.get(name, lambda to, mask: PIL.Image.fromarray(mask).save(to))
    write(path, MASK.astype(np.uint16))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=f"{name}: .*truncated"):
        pathology.read(path)


def test_a_picture_is_not_scored_as_a_mask():
    picture = np.random.default_rng(0).normal(100, 20, (128, 160)).astype(np.uint8)
    with pytest.raises(InputError, match="looks like a picture"):
        pathology.read(picture)
    assert len(pathology.read(picture, mask="objects")) == len(np.unique(picture[picture > 0]))


@pytest.mark.parametrize(
    ("name", "format"),
    [("a.nii.gz", "NIfTI"), ("a.nrrd", "NRRD"), ("a.mha", "MetaImage"), ("a.bmp", "BMP"), ("a.gif", "GIF")],
)
def test_a_mask_in_another_format_is_not_called_damaged(tmp_path, name, format):
    pixels = MASK.astype(np.uint8)
    if name == "a.gif":
        PIL.Image.fromarray(pixels).save(tmp_path / name)
    else:
        sitk.WriteImage(sitk.GetImageFromArray(pixels), tmp_path / name)
    with pytest.raises(InputError, match=f"{format}.*Save the mask as"):
        pathology.read(tmp_path / name)
