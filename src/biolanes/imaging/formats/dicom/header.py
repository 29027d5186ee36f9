"""A DICOM file's attributes, which pydicom parses, and the place of its pixels, which are read only when needed."""

import functools
import io
import os
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from pydicom import Dataset, datadict, encaps, filereader, uid
from pydicom.dataelem import RawDataElement
from pydicom.multival import MultiValue
from pydicom.tag import Tag

from biolanes.errors import InputError
from biolanes.files.changes import require_unwritten, unwritten
from biolanes.imaging.formats.dicom import identity

MOST_INFLATED_BYTES = 1 << 28  # of a file that is deflated whole

_KEYWORDS = """
    MediaStorageSOPClassUID TransferSyntaxUID SpecificCharacterSet ImageType SOPClassUID SOPInstanceUID Modality
    StudyDate SeriesDate AcquisitionDate AcquisitionDateTime ContentDate
    SeriesInstanceUID SeriesNumber SeriesDescription Manufacturer AcquisitionMatrix
    InstanceNumber AcquisitionNumber EchoNumbers TemporalPositionIdentifier DiffusionBValue DiffusionGradientOrientation
    ImagePositionPatient ImageOrientationPatient PixelSpacing ImagerPixelSpacing SliceThickness SpacingBetweenSlices
    GridFrameOffsetVector DetectorInformationSequence SharedFunctionalGroupsSequence PerFrameFunctionalGroupsSequence
    PlanePositionSequence PlaneOrientationSequence PixelMeasuresSequence PixelValueTransformationSequence
    Rows Columns NumberOfFrames SamplesPerPixel PhotometricInterpretation BitsAllocated BitsStored PixelRepresentation
    RescaleSlope RescaleIntercept DoseGridScaling ModalityLUTSequence
    SegmentationType SegmentSequence MaximumFractionalValue StructureSetROISequence ROIContourSequence
"""
_TAGS = [Tag(keyword) for keyword in _KEYWORDS.split()]
"""All that is kept of a file's top level. No name or ID of a patient is among them, so none can reach a message."""
_FLOAT_TYPES: dict[int, str] = {Tag("PixelData"): "", Tag("FloatPixelData"): "f4", Tag("DoubleFloatPixelData"): "f8"}
_UNDEFINED_LENGTH = 0xFFFFFFFF
_ITEM_HEADER_BYTES = 8


class Fragment(NamedTuple):
    """A run of a file's bytes that holds pixels."""

    offset: int
    length: int
    start: bytes = b""  # its first four bytes, which show whether a compressed frame begins here


class Pixels(NamedTuple):
    """Where and how a file stores its pixels."""

    float_type: str  # empty for integers
    in_words: bool  # whether even single bytes are stored in pairs, in the file's byte order
    fragments: list[Fragment]
    encapsulated: bool


@functools.cache
def _tag_and_representation(keyword: str) -> tuple[Any, str]:
    return Tag(keyword), datadict.dictionary_VR(keyword)


class Attributes:
    """A data set's values as plain Python ones, by keyword. Several make a list, and an empty one counts as absent."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._values: dict[str, Any] = {}

    def __contains__(self, keyword: str) -> bool:
        return _tag_and_representation(keyword)[0] in self._dataset

    def __getitem__(self, keyword: str) -> Any:
        if (value := self.get(keyword)) is None:
            raise ValueError(f"it has no {keyword}")
        return value

    def get(self, keyword: str, default: Any = None) -> Any:
        if keyword not in self._values:
            self._values[keyword] = self._convert(keyword)
        value = self._values[keyword]
        return default if value is None else value

    def _convert(self, keyword: str) -> Any:
        tag, representation = _tag_and_representation(keyword)
        element = self._dataset.get_item(tag, keep_deferred=True)
        if element is None:
            return None
        if isinstance(element, RawDataElement) and representation in ("DS", "IS", "UI"):
            # Real files break the rules for these, and pydicom would refuse the number or warn of each UID.
            text = (element.value or b"").strip(b" \0").decode("latin-1")
            if not text:
                return None
            return text if representation == "UI" else _parse_numbers(keyword, text, representation == "IS")
        element = self._dataset[tag]
        if element.is_empty:
            return None
        if representation == "SQ":
            return [Attributes(item) for item in element.value]
        if isinstance(element.value, MultiValue):
            return [value.strip() if isinstance(value, str) else value for value in element.value]
        return element.value.strip() if isinstance(element.value, str) else element.value


def _parse_numbers(keyword: str, text: str, are_integers: bool) -> Any:
    """Some programs write the decimal comma of their locale, or a separator after the last number."""
    try:
        numbers = list(map(float, text.replace(",", ".").rstrip("\\").split("\\")))
        if are_integers:
            numbers = list(map(int, numbers))
    except (ValueError, OverflowError):
        raise ValueError(f"its {keyword} is not a number") from None
    return numbers[0] if len(numbers) == 1 else numbers


class Header(Attributes):
    """The top level of a file, as far as its pixels.

    A damaged file keeps the attributes that come before the damage, and `is_whole` is then False. They show whether
    it is part of the scan, and so whether the damage matters.
    """

    def __init__(self, path: str) -> None:
        super().__init__(Dataset())
        self.path = path
        self.byte_order = "<"
        self.pixels: Pixels | None = None
        self.is_whole = True
        self.patient_digests: dict[str, bytes | None] = {}
        self._inflated: bytes | None = None
        with unwritten(path), open(path, "rb") as file:
            self._opened = os.fstat(file.fileno())
            self.size = self._opened.st_size
            self.has_preamble = filereader.read_preamble(file, force=True) is not None
            try:
                self._parse(file)
            except (InputError, Warning):
                raise
            except RecursionError:
                raise ValueError("its sequences are nested too deeply") from None
            except Exception:  # pydicom meets damage with exceptions of many classes
                self.is_whole = False

    def _parse(self, stream: BinaryIO) -> None:
        self._keep(self._elements(stream, lambda tag, representation, length: tag >> 16 != 2))
        syntax = self.get("TransferSyntaxUID")
        if syntax == uid.DeflatedExplicitVRLittleEndian:
            stream = self._inflate(stream)
        if syntax == uid.ExplicitVRBigEndian:
            self.byte_order = ">"
        pixel_elements = []

        def at_end(tag: int, representation: str | None, length: int) -> bool:
            if tag >> 16 == 0x7FE0 and tag in _FLOAT_TYPES:
                pixel_elements.append((tag, representation, length, stream.tell()))
                return True
            return not (tag or length)  # zeros that pad the file

        self._keep(self._elements(stream, at_end))
        if pixel_elements:
            tag, representation, length, offset = pixel_elements[0]
            encapsulated = length == _UNDEFINED_LENGTH
            fragments = _fragments(stream, offset) if encapsulated else [Fragment(offset, length)]
            self.pixels = Pixels(_FLOAT_TYPES[tag], representation == "OW", fragments, encapsulated)

    def _elements(self, stream: BinaryIO, stop_when: Any) -> Iterator[Any]:
        """Files misstate whether their value representations are explicit, so the first element decides."""
        start = stream.read(6)
        stream.seek(-len(start), os.SEEK_CUR)
        is_implicit = not (start[4:].isalpha() and start[4:].isupper())
        is_little_endian = self.byte_order == "<"
        yield from filereader.data_element_generator(
            stream, is_implicit, is_little_endian, stop_when, specific_tags=[*_TAGS, *identity.TAGS]
        )
        if stream.tell() > self.size:  # a value that was passed over runs beyond the end
            raise EOFError

    def _keep(self, elements: Iterator[Any]) -> None:
        for element in elements:
            is_raw = isinstance(element, RawDataElement)
            if is_raw and element.length != _UNDEFINED_LENGTH and len(element.value or b"") < element.length:
                raise EOFError
            if element.tag not in identity.TAGS:
                self._dataset[element.tag] = element
            elif is_raw:
                self.patient_digests[identity.TAGS[element.tag]] = identity.digest(element.value or b"")

    def _inflate(self, stream: BinaryIO) -> BinaryIO:
        """pydicom would inflate the rest of the file without a limit."""
        self._inflated = zlib.decompressobj(-zlib.MAX_WBITS).decompress(stream.read(), MOST_INFLATED_BYTES + 1)
        self.size = len(self._inflated)
        if self.size > MOST_INFLATED_BYTES:
            raise InputError(f"{self.path}: inflates to more than the limit of {MOST_INFLATED_BYTES >> 20} MB")
        return io.BytesIO(self._inflated)

    def read(self, offset: int, length: int) -> bytes:
        """Some of the file's bytes. It must not have been written to since the header was read."""
        if offset + length > self.size:
            raise InputError(f"{self.path}: the DICOM file is truncated: it ends within its image")
        if self._inflated is not None:
            return self._inflated[offset : offset + length]
        with open(self.path, "rb") as file:
            file.seek(offset)
            stored = file.read(length)
            require_unwritten(self.path, file.fileno(), self._opened)
            return stored


def _fragments(stream: BinaryIO, offset: int) -> list[Fragment]:
    """The fragments of the encapsulated pixels that start at `offset`."""
    stream.seek(offset)
    _, items = encaps.parse_fragments(stream)
    fragments = []
    for item in items[1:]:  # the first is a table of offsets, which is often empty or wrong
        stream.seek(item + 4)
        length = int.from_bytes(stream.read(4), "little")
        fragments.append(Fragment(item + _ITEM_HEADER_BYTES, length, stream.read(4)))
    return fragments
