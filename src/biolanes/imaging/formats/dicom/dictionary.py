"""The DICOM attributes that are read, of the thousands that there are. No name or ID of a patient is among them."""

CODES, TEXT, DECIMALS, INTEGERS, SHORTS, SEQUENCE = range(6)
"""Kinds of value: ASCII words, text in the file's character set, numbers as text, uint16, and nested data sets."""

ATTRIBUTES = {
    0x00020002: ("MediaStorageSOPClassUID", CODES),
    0x00020010: ("TransferSyntaxUID", CODES),
    0x00080005: ("SpecificCharacterSet", CODES),
    0x00080008: ("ImageType", CODES),
    0x00080016: ("SOPClassUID", CODES),
    0x00080018: ("SOPInstanceUID", CODES),
    0x00080020: ("StudyDate", CODES),
    0x00080021: ("SeriesDate", CODES),
    0x00080022: ("AcquisitionDate", CODES),
    0x00080023: ("ContentDate", CODES),
    0x0008002A: ("AcquisitionDateTime", CODES),
    0x00080060: ("Modality", CODES),
    0x0008103E: ("SeriesDescription", TEXT),
    0x00180050: ("SliceThickness", DECIMALS),
    0x00180086: ("EchoNumbers", INTEGERS),
    0x00180088: ("SpacingBetweenSlices", DECIMALS),
    0x00181164: ("ImagerPixelSpacing", DECIMALS),
    0x0020000E: ("SeriesInstanceUID", CODES),
    0x00200011: ("SeriesNumber", INTEGERS),
    0x00200012: ("AcquisitionNumber", INTEGERS),
    0x00200013: ("InstanceNumber", INTEGERS),
    0x00200032: ("ImagePositionPatient", DECIMALS),
    0x00200037: ("ImageOrientationPatient", DECIMALS),
    0x00200100: ("TemporalPositionIdentifier", INTEGERS),
    0x00209113: ("PlanePositionSequence", SEQUENCE),
    0x00209116: ("PlaneOrientationSequence", SEQUENCE),
    0x00280002: ("SamplesPerPixel", SHORTS),
    0x00280004: ("PhotometricInterpretation", CODES),
    0x00280008: ("NumberOfFrames", INTEGERS),
    0x00280010: ("Rows", SHORTS),
    0x00280011: ("Columns", SHORTS),
    0x00280030: ("PixelSpacing", DECIMALS),
    0x00280100: ("BitsAllocated", SHORTS),
    0x00280101: ("BitsStored", SHORTS),
    0x00280103: ("PixelRepresentation", SHORTS),
    0x00281052: ("RescaleIntercept", DECIMALS),
    0x00281053: ("RescaleSlope", DECIMALS),
    0x00283000: ("ModalityLUTSequence", SEQUENCE),
    0x00283002: ("LUTDescriptor", SHORTS),
    0x00283006: ("LUTData", SHORTS),
    0x00289110: ("PixelMeasuresSequence", SEQUENCE),
    0x00289145: ("PixelValueTransformationSequence", SEQUENCE),
    0x00540022: ("DetectorInformationSequence", SEQUENCE),
    0x00620001: ("SegmentationType", CODES),
    0x00620002: ("SegmentSequence", SEQUENCE),
    0x00620004: ("SegmentNumber", SHORTS),
    0x00620005: ("SegmentLabel", TEXT),
    0x0062000A: ("SegmentIdentificationSequence", SEQUENCE),
    0x0062000B: ("ReferencedSegmentNumber", SHORTS),
    0x0062000E: ("MaximumFractionalValue", SHORTS),
    0x3004000C: ("GridFrameOffsetVector", DECIMALS),
    0x3004000E: ("DoseGridScaling", DECIMALS),
    0x30060020: ("StructureSetROISequence", SEQUENCE),
    0x30060022: ("ROINumber", INTEGERS),
    0x30060026: ("ROIName", TEXT),
    0x30060039: ("ROIContourSequence", SEQUENCE),
    0x30060040: ("ContourSequence", SEQUENCE),
    0x30060042: ("ContourGeometricType", CODES),
    0x30060044: ("ContourSlabThickness", DECIMALS),
    0x30060050: ("ContourData", DECIMALS),
    0x30060084: ("ReferencedROINumber", INTEGERS),
    0x52009229: ("SharedFunctionalGroupsSequence", SEQUENCE),
    0x52009230: ("PerFrameFunctionalGroupsSequence", SEQUENCE),
}
"""By the tag: the standard's keyword, and the kind."""

PIXEL_TAGS = {0x7FE00010: "", 0x7FE00008: "f4", 0x7FE00009: "f8"}
"""With the type of those that hold floats."""

BIG_ENDIAN = "1.2.840.10008.1.2.2"
DEFLATED = "1.2.840.10008.1.2.1.99"
CODECS = {
    "1.2.840.10008.1.2.5": "dicomrle",
    **{f"1.2.840.10008.1.2.4.{number}": "jpeg" for number in (50, 51, 57, 70)},
    **{f"1.2.840.10008.1.2.4.{number}": "jpegls" for number in (80, 81)},
    **{f"1.2.840.10008.1.2.4.{number}": "jpeg2k" for number in (90, 91, 201, 202, 203)},
}
"""imagecodecs' name for each compressed transfer syntax."""
