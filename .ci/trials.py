"""What `installs` runs in each new environment: `python trials.py NAME ...`, in a folder with a copy of examples/.

A trial makes its data with what its extra installs, and goes through every format and output that needs an optional
package. The test suite checks the answers closely. These show that nothing is missing.
"""

import bz2
import gzip
import json
import lzma
import os
import shutil
import subprocess
import sys
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from biolanes import InputWarning, cli, imaging, linalg, markov, pathology, protein

MODELS, PROTEINS = "examples/models.hmm", "examples/proteins.fa"
COMMAND = Path(sys.executable).with_name("biolanes")
LABELS = np.kron(np.arange(1, 17, dtype=np.uint16).reshape(4, 4), np.pad(np.ones((10, 10), np.uint16), 3))
HAS_HDF5 = sys.version_info < (3, 15) or find_spec("h5py") is not None  # as in pyproject.toml


def biolanes(line: str) -> None:
    assert cli.run(line.split()) == 0, line


def example(name: str) -> None:
    subprocess.run([sys.executable, f"examples/{name}.py"], check=True)


def count_domains(*arguments: str, **variables: str) -> int:
    command = [COMMAND, "hmmsearch", "--cut_ga", "--domtblout", "domains.txt", *arguments]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | variables)
    return sum(not line.startswith("#") for line in Path("domains.txt").read_text().splitlines())


def refusal(line: str) -> str:
    done = subprocess.run([COMMAND, *line.split()], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done
    return done.stderr


def core() -> None:
    assert count_domains(MODELS, PROTEINS) == 138
    zstd = __import__("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd", fromlist=["compress"])
    for module in (gzip, bz2, lzma, zstd):
        Path("packed").write_bytes(module.compress(Path(PROTEINS).read_bytes()))
        assert len(protein.search(MODELS, "packed", cutoff="gathering").domains) == 138
    assert len(protein.phmmer({"one": "MKVLAAGIVGLLLAWHC" * 3}, {"same": "MKVLAAGIVGLLLAWHC" * 3}).sequences) == 1
    assert markov.viterbi([0.5, 0.5], np.eye(2), np.eye(2), [[1, 1]])[0][0].tolist() == [1, 1]
    for shape in ((5000, 4, 4), (300, 300)):
        a = np.random.default_rng(0).normal(size=shape)
        assert np.allclose(a @ linalg.solve(a, a), a)
    biolanes("devices")
    assert "Run: " in refusal(f"hmmsearch --device cuda {MODELS} {PROTEINS}")


def caches() -> None:
    """A cache that is read-only, one that is missing, and a user with no home."""
    shutil.copytree(os.environ["BIOLANES_CACHE"], "frozen")
    os.chmod("frozen", 0o555)
    assert count_domains(MODELS, PROTEINS, BIOLANES_CACHE="frozen") == 138
    os.chmod("frozen", 0o755)
    program = "from biolanes import markov; assert markov.viterbi([1], [[1]], [[1]], [[0]])[1][0] == 0"
    homeless = {"BIOLANES_CACHE": "", "XDG_CACHE_HOME": "", "HOME": os.devnull, "TMPDIR": os.getcwd()}
    for variables, place in (({"BIOLANES_CACHE": "not/yet"}, "not/yet"), (homeless, f"biolanes-{os.getuid()}")):
        subprocess.run([sys.executable, "-c", program], check=True, env=os.environ | variables)
        assert len(os.listdir(place)) > 1


def plain_files() -> None:
    """Inputs that the core alone can write."""
    np.save("labels.npy", LABELS)
    ball = np.linalg.norm(np.indices((32, 32, 32)) - 16, axis=0) < 7
    header = (
        b"NRRD0004\ntype: double\ndimension: 3\nsizes: 32 32 32\nspacings: 1 1 1\nendian: little\nencoding: raw\n\n"
    )
    voxels = np.random.default_rng(0).normal(100 + 80 * ball, 5).astype("<f8").tobytes()
    Path("image.nrrd").write_bytes(header + voxels)
    header = b"ObjectType = Image\nNDims = 3\nDimSize = 32 32 32\nElementSpacing = 1 1 1\nElementType = MET_DOUBLE\n"
    Path("image.mha").write_bytes(header + b"ElementDataFile = LOCAL\n" + voxels)


def report() -> None:
    from biolanes import report

    assert len(protein.search(MODELS, PROTEINS, cutoff="gathering").to_pandas()) == 138
    with report.plot() as plot:
        pictures = [plot.picture("lines"), plot.picture("pixels", pixels=True)]
    assert report.render("A", "B", [report.Section("C", [report.Pictures(pictures)])]).count(b"<img") == 2


def slides() -> None:
    import pyarrow as pa
    import pyarrow.feather
    import pyarrow.parquet
    import roifile
    import shapely
    import tifffile
    import zarr
    from PIL import Image

    example("compare_segmentations")
    outputs = "--json scores.json --report report.html --geojson drawn.geojson --metrics all"
    for ending in ("csv", "parquet"):
        biolanes(f"compare truth.geojson model.npy {outputs} --pairs pairs.{ending}")
    assert 0.5 < json.loads(Path("scores.json").read_text())["pq"] < 1 and "<img" in Path("report.html").read_text()

    squares = np.array([shapely.box(x, y, x + 10, y + 10) for y in range(3, 64, 16) for x in range(3, 64, 16)])
    Image.fromarray(LABELS).save("mask.png")
    for compression in ("zlib", "lzw", "zstd"):
        tifffile.imwrite(f"{compression}.tif", LABELS, tile=(32, 32), compression=compression)
    for version in (2, 3):
        zarr.save_array(f"{version}.zarr", LABELS, zarr_format=version)
    roifile.roiwrite("rois.zip", [roifile.ImagejRoi.frompoints(np.array(each.exterior.coords)) for each in squares])
    pyarrow.parquet.write_table(table := pa.table({"geometry": shapely.to_wkb(squares).tolist()}), "outlines.parquet")
    pyarrow.feather.write_feather(table, "outlines.feather")
    Path("outlines.csv").write_text("id;wkt\n" + "".join(f"{n};{each.wkt}\n" for n, each in enumerate(squares)))
    files = "mask.png zlib.tif lzw.tif zstd.tif 2.zarr 3.zarr rois.zip outlines.parquet outlines.feather outlines.csv"
    for source in (*files.split(), squares):
        result = pathology.compare(LABELS, source)
        assert (result.tp, result.jaccard, len(result.pairs().to_pandas())) == (16, 1, 16), source

    for folder in ("truths", "models"):
        os.mkdir(folder)
        shutil.copy("mask.png", folder)
    biolanes("compare truths models --report study.html --pairs study.csv")


def matlab_masks() -> None:
    from scipy.io import savemat

    savemat("mask.mat", {"inst_map": LABELS})
    assert pathology.compare(LABELS, "mask.mat").tp == 16
    if not HAS_HDF5:
        return
    import h5py

    with h5py.File("large.mat", "w", userblock_size=512) as file:
        file["inst_map"] = LABELS.T
    with open("large.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    assert pathology.compare(LABELS, "large.mat").tp == 16


def write_dicom(path: str, pixels: np.ndarray, syntax: str) -> None:
    """The encoders are imagecodecs's, so that pydicom needs nothing here that a reader doesn't."""
    import imagecodecs
    from pydicom import Dataset, FileMetaDataset, encaps, uid

    encoders = {
        "JPEGLosslessSV1": lambda: imagecodecs.jpeg8_encode(pixels, lossless=True, predictor=1, bitspersample=16),
        "JPEGLSLossless": lambda: imagecodecs.jpegls_encode(pixels),
        "JPEG2000Lossless": lambda: imagecodecs.jpeg2k_encode(pixels, codecformat="j2k", reversible=True),
    }
    image = Dataset()
    image.SOPClassUID, image.SOPInstanceUID, image.Modality = uid.CTImageStorage, uid.generate_uid(), "CT"
    image.file_meta = FileMetaDataset()
    image.set_pixel_data(pixels, "MONOCHROME2", 16)
    if syntax == "RLELossless":
        image.compress(uid.RLELossless)
    else:
        image.file_meta.TransferSyntaxUID = getattr(uid, syntax)
        image.PixelData = encaps.encapsulate([bytes(encoders[syntax]())])
        image["PixelData"].VR = "OB"
    image.save_as(path, enforce_file_format=True)


def scans() -> None:
    import tifffile

    for syntax in ("RLELossless", "JPEGLosslessSV1", "JPEGLSLossless", "JPEG2000Lossless"):
        write_dicom("slice.dcm", LABELS, syntax)
        assert np.array_equal(imaging.read("slice.dcm").data, LABELS.T), syntax
    plain_files()
    biolanes("denoise image.nrrd -o clean.nii")
    biolanes("register image.nrrd clean.nii -o warped.nii.gz --field field.nii.gz")
    example("assess")
    assert "<img" in Path("assessment/report.html").read_text()

    example("reconstruct")
    biolanes("reconstruct mri mri.npz -o mri.nii.gz --method wavelet --iterations 5 --preview mri.png")
    raw = np.load("ct.npz")
    counts = raw["counts"].astype(np.float32)[:, None].repeat(2, axis=1)
    tifffile.imwrite("ct.tif", -np.log(counts / raw["flat"]), compression="lzw", photometric="minisblack")
    biolanes("reconstruct ct ct.tif --arc 180 --method fbp -o tiff.nii")
    if not HAS_HDF5:
        Path("ct.h5").write_bytes(b"\x89HDF\r\n\x1a\n".ljust(512))
        assert refusal("reconstruct ct ct.h5 -o hdf5.nii").endswith(" h5py\n")
        return
    import h5py

    with h5py.File("ct.h5", "w") as file:
        file["exchange/data"], file["exchange/theta"] = counts, raw["theta"]
        file["exchange/data_white"] = np.full_like(counts[:1], raw["flat"])
    biolanes("reconstruct ct ct.h5 --method fbp -o hdf5.nii")
    assert np.corrcoef(*(imaging.read(name).data.ravel() for name in ("tiff.nii", "hdf5.nii")))[0, 1] > 0.99


def write_mr_series(folder: str, data: np.ndarray) -> None:
    """A file for each slice of each frame of `[i, j, k, t]`."""
    from pydicom import Dataset, FileMetaDataset, uid

    os.mkdir(folder)
    shared = {name: uid.generate_uid() for name in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")}
    shared |= {"SOPClassUID": uid.MRImageStorage, "Modality": "MR", "SeriesNumber": 1, "SliceThickness": 2}
    shared |= {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "PixelSpacing": [1, 1]}
    for number, (frame, plane) in enumerate(np.ndindex(data.T.shape[:2]), 1):
        image = Dataset()
        image.update(shared | {"InstanceNumber": number, "ImagePositionPatient": [0, 0, 2 * plane]})
        image.file_meta = FileMetaDataset()
        image.set_pixel_data(np.ascontiguousarray(data.T[frame, plane]), "MONOCHROME2", 16)
        image.save_as(f"{folder}/{number}.dcm", enforce_file_format=True)


def dicom_series() -> None:
    """Several frames, which dcm2niix assembles, and a segmentation, which highdicom writes."""
    data = np.random.default_rng(0).integers(1, 1000, (16, 12, 4, 3), np.uint16)
    write_mr_series("frames", data)
    with warnings.catch_warnings(action="error", category=InputWarning):  # a dcm2niix that fails gives only a warning
        assert np.array_equal(imaging.read_series("frames").data, data)
    write_mr_series("volume", data[..., :1])
    mask = data[..., 0] > 500
    imaging.write_seg(mask, "volume", "mask.dcm")
    assert np.array_equal(imaging.read_mask("mask.dcm", "volume").data, mask)


def radial_mri() -> None:
    """Spokes through the k-space of a Gaussian blob, for FINUFFT."""
    angles = np.linspace(0, np.pi, 50, endpoint=False)
    trajectory = np.arange(-16, 16)[:, None, None] * np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    np.savez("radial.npz", kspace=np.exp(-np.square(trajectory).sum(axis=-1) / 18) + 0j, trajectory=trajectory)
    biolanes("reconstruct mri radial.npz -o radial.npy --size 32 --method wavelet --iterations 5")
    blob = np.exp(-18 * np.square(np.pi * (np.indices((32, 32)) - 16) / 32).sum(axis=0))
    assert np.corrcoef(np.load("radial.npy").ravel(), blob.ravel())[0, 1] > 0.99


def metaimage() -> None:
    plain_files()
    assert np.array_equal(imaging.read("image.mha").data, imaging.read("image.nrrd").data)


def cluster() -> None:
    assert count_domains("--cluster", "local:2", "--resume", "steps", MODELS, PROTEINS) == 138 and os.listdir("steps")


def gpu() -> None:
    listed = json.loads(subprocess.check_output([COMMAND, "devices", "--json"]))
    if listed["gpus"]:
        assert count_domains("--device", "cuda", MODELS, PROTEINS) == 138
    else:
        assert "CUDA finds no GPU" in refusal(f"hmmsearch --device cuda {MODELS} {PROTEINS}")
        assert count_domains(MODELS, PROTEINS) == 138


TRIALS = {trial.__name__: [trial] for trial in (core, caches, plain_files, report, metaimage, cluster, gpu)}
TRIALS |= {"pathology": [slides, matlab_masks], "imaging": [scans, dicom_series, radial_mri]}

if __name__ == "__main__":
    for name in sys.argv[1:]:
        for trial in TRIALS[name]:
            trial()
