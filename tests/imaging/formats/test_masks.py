import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import uid

from biolanes import InputError, InputWarning, imaging
from biolanes.imaging.volume import LPS, Volume
from tests.imaging.formats.dicom_files import dataset, instance, save, series

HEIGHTS = np.arange(8) * 2.0
pytestmark = pytest.mark.filterwarnings("error::biolanes.InputWarning")


@pytest.fixture
def scan(tmp_path):
    return imaging.read(save(series(HEIGHTS), tmp_path / "scan"))


def two_lesions(scan):
    labels = np.zeros(scan.shape, np.uint8)
    labels[5:15, 8:20, [1, 2, 3, 6]] = 1
    labels[20:30, 22:26, 3] = 2
    labels[8:11, 10:14, 2] = 0
    return labels


def turned(scan):
    """The same voxels, with the axes in another order and one of them reversed."""
    change = np.array([[0, 0, -1, scan.shape[0] - 1], [0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
    return Volume(scan.data[::-1].T, scan.affine @ change)


def test_a_mask_on_another_grid_is_matched_as_itk_does(tmp_path, scan):
    other = np.diag([1.3, 0.9, 1.7, 1])
    other[:3, 3] = (scan.affine @ (20, 18, 4, 1))[:3] - 3
    imaging.write(Volume(np.random.default_rng(0).integers(0, 4, (5, 6, 3)), other), tmp_path / "mask.nrrd")
    imaging.write(scan, tmp_path / "scan.nrrd")
    mask, grid = (sitk.ReadImage(tmp_path / name) for name in ("mask.nrrd", "scan.nrrd"))
    expected = sitk.GetArrayFromImage(sitk.Resample(mask, grid, sitk.Transform(), sitk.sitkNearestNeighbor)).T
    np.testing.assert_array_equal(imaging.read_mask(tmp_path / "mask.nrrd", like=scan).data, expected)


def test_the_order_of_axes_does_not_matter(scan):
    mask = scan.with_data(two_lesions(scan))
    np.testing.assert_array_equal(imaging.read_mask(turned(mask), like=scan).data, mask.data)


def test_a_mask_off_the_scan_is_refused_or_pointed_out():
    mask = Volume(np.ones((4, 4)), np.eye(4) + np.eye(4, k=3) * 6)
    with pytest.raises(InputError, match="does not overlap"):
        imaging.read_mask(mask, like=np.zeros((5, 5)))
    with pytest.warns(InputWarning, match="lies outside"):
        assert imaging.read_mask(mask, like=np.zeros((8, 8))).data.sum() == 8


def test_probabilities_are_cut_and_a_scan_is_no_mask():
    assert imaging.read_mask([[0.2, 0.7], [np.nan, 1]], like=np.eye(2)).data.tolist() == [[0, 1], [0, 1]]
    assert not imaging.read_mask(np.zeros((2, 2)), like=np.eye(2)).data.any()
    with pytest.raises(InputError, match="is not a mask"):
        imaging.read_mask([[0.2, 17.3], [4, 1]], like=np.eye(2))


def rtstruct(scan):
    def outline(i0, i1, j0, j1, k):
        corners = np.array([[i0, j0, k, 1], [i1, j0, k, 1], [i1, j1, k, 1], [i0, j1, k, 1]]) - (0.5, 0.5, 0, 0)
        points = (corners @ (LPS @ scan.affine).T)[:, :3].round(2)
        return dataset(ContourGeometricType="CLOSED_PLANAR", ContourData=[*points.ravel()])

    first = [*(outline(5, 15, 8, 20, k) for k in (1, 2, 3, 6)), outline(8, 11, 10, 14, 2)]
    return instance(
        uid.RTStructureSetStorage,
        "RTSTRUCT",
        StructureSetROISequence=[dataset(ROINumber=4, ROIName="GTV"), dataset(ROINumber=2, ROIName="Node")],
        ROIContourSequence=[
            dataset(ReferencedROINumber=2, ContourSequence=[outline(20, 30, 22, 26, 3)]),
            dataset(ReferencedROINumber=4, ContourSequence=first),
        ],
    )


def segmentation(scan, kind):
    highdicom = pytest.importorskip("highdicom")
    code = highdicom.sr.CodedConcept("108369006", "SCT", "Neoplasm")
    segments = [
        highdicom.seg.SegmentDescription(n, name, code, code, "MANUAL") for n, name in [(1, "GTV"), (2, "Node")]
    ]
    sources = series(HEIGHTS)
    for one in sources:
        one.SliceThickness = 2
    identity = uid.generate_uid(), 9, uid.generate_uid(), 1, "maker", "model", "1", "1"
    return highdicom.seg.Segmentation(sources, two_lesions(scan).T, kind, segments, *identity)


@pytest.mark.parametrize("kind", ["RTSTRUCT", "BINARY", "FRACTIONAL", "LABELMAP"])
def test_structures_are_laid_on_any_grid(tmp_path, scan, kind):
    path = tmp_path / "scan" / "mask.dcm"
    labels = two_lesions(scan)
    (rtstruct(scan) if kind == "RTSTRUCT" else segmentation(scan, kind)).save_as(path, enforce_file_format=True)
    assert imaging.read(path.parent).shape == scan.shape
    np.testing.assert_array_equal(imaging.read_mask(path, like=scan, structure=["gtv", 2]).data, labels)
    sideways = imaging.read_mask(path.parent, like=turned(scan), structure="Node")
    np.testing.assert_array_equal(sideways.data, labels[::-1].T == 2)
    finer = Volume(np.zeros((*scan.shape[:2], 24)), scan.affine @ np.diag([1, 1, 1 / 3, 1]))
    assert imaging.read_mask(path, like=finer, structure="GTV").data.sum() == 3 * (labels == 1).sum()
    with pytest.raises(InputError, match=r"holds 2 structures \(\d: GTV, 2: Node\)"):
        imaging.read_mask(path, like=scan)
    with pytest.raises(InputError, match="does not overlap"):
        imaging.read_mask(path, like=Volume(scan.data, scan.affine + np.eye(4, k=3) * 500), structure="GTV")
