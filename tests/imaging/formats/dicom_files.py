"""Makes DICOM files of a scan whose value at each point is known."""

import imagecodecs
import numpy as np
from pydicom import Dataset, FileMetaDataset, encaps, uid
from scipy.spatial.transform import Rotation

DIRECTIONS = Rotation.from_euler("xyz", [20, -10, 35], degrees=True).as_matrix().T.round(6)
ORIGIN = np.array([-5.0, 7, 3])
ROWS = 36
COLUMNS = 40
PIXEL = (0.8, 1.1)  # along a row, and down a column


def value_at(lps):
    return 300 + lps @ [3, -2, 4]


def dataset(**fields):
    made = Dataset()
    made.update(fields)
    return made


def instance(sop_class, modality, **fields):
    made = dataset(SOPClassUID=sop_class, SOPInstanceUID=uid.generate_uid(), Modality=modality, **fields)
    made.update({"PatientName": "Doe^Jane", "PatientID": "MRN4711", "PatientBirthDate": "19610203", "PatientSex": "F"})
    made.update({"StudyDate": "20200304", "StudyTime": "", "StudyID": "1", "AccessionNumber": ""})
    made.update({"StudyInstanceUID": "1.2.3", "FrameOfReferenceUID": "1.2.4"})
    made.file_meta = FileMetaDataset(dataset(TransferSyntaxUID=uid.ExplicitVRLittleEndian))
    return made


def series(heights, tilt=0.0, number=1):
    """Each slice has a slope of its own, and the first one's is 1."""
    row, column = np.mgrid[:ROWS, :COLUMNS]
    in_plane = column[..., None] * PIXEL[0] * DIRECTIONS[0] + row[..., None] * PIXEL[1] * DIRECTIONS[1]
    made = []
    for index, height in enumerate(heights):
        position = (ORIGIN + height * (DIRECTIONS[2] + np.tan(np.radians(tilt)) * DIRECTIONS[1])).round(4)
        one = instance(uid.CTImageStorage, "CT", SeriesInstanceUID=f"1.2.5.{number}", SeriesNumber=number)
        one.update({"InstanceNumber": index + 1, "SliceThickness": 1, "PixelSpacing": [*PIXEL[::-1]]})
        one.update({"ImagePositionPatient": [*position], "ImageOrientationPatient": [*DIRECTIONS[:2].ravel()]})
        one.RescaleSlope = round(1 / (index + 1), 4)
        one.RescaleIntercept = -100
        stored = np.rint((value_at(position + in_plane) + 100) / one.RescaleSlope).astype(np.uint16)
        one.set_pixel_data(stored, "MONOCHROME2", 16)
        made.append(one)
    return made


def encode(made, pixels, syntax, bits=None):
    """Gives the dataset these `[row, column]` or `[frame, row, column]` pixels, in a transfer syntax."""
    made.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    made.pop("PixelData", None)
    made.set_pixel_data(pixels, "MONOCHROME2", bits := bits or 8 * pixels.itemsize)
    unsigned = (pixels.view(f"u{pixels.itemsize}") & 2**bits - 1).reshape(-1, *pixels.shape[-2:])
    if syntax == uid.RLELossless:
        made.compress(syntax)
    elif syntax.is_compressed:
        if syntax in uid.JPEG2000TransferSyntaxes:
            frames = pixels.reshape(unsigned.shape)
            coded = [imagecodecs.jpeg2k_encode(frame, codecformat="j2k", reversible=True) for frame in frames]
        elif syntax in uid.JPEGLSTransferSyntaxes:
            coded = [imagecodecs.jpegls_encode(frame) for frame in unsigned]
        else:
            lossy = syntax in (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
            options = {"level": 100} if lossy else {"lossless": True, "predictor": 1}
            coded = [imagecodecs.jpeg8_encode(frame, bitspersample=bits, **options) for frame in unsigned]
        made.PixelData = encaps.encapsulate(coded)
        made["PixelData"].VR = "OB"
        made["PixelData"].is_undefined_length = True
    made.file_meta.TransferSyntaxUID = syntax
    return made


def save(datasets, folder):
    """Under shuffled names, without a suffix."""
    folder.mkdir(exist_ok=True)
    start = len(list(folder.iterdir()))
    for name, one in zip(np.random.default_rng(0).permutation(len(datasets)), datasets, strict=True):
        one.save_as(folder / f"IM{start + name}", enforce_file_format=True)
    return folder
