"""The stored values of a DICOM file's frames. imagecodecs decodes the compressed ones."""

import struct
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import uid

from biolanes.errors import InputError
from biolanes.imaging.formats.dicom.header import Fragment, Header, Pixels

_CODECS = {
    uid.RLELossless: "dicomrle",
    **dict.fromkeys(uid.JPEGTransferSyntaxes, "jpeg"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "jpeg2k"),
}
"""imagecodecs' name for the decoder of each compressed transfer syntax."""
_JPEG_START = b"\xff\xd8\xff"
_JPEG_2000_START = b"\xff\x4f\xff\x51"


def stored_type(header: Header) -> np.dtype[Any]:
    """The type of the arrays that `frames` gives. A file with colours or with no pixels is refused."""
    if header.get("SamplesPerPixel", 1) != 1 or header.get("PhotometricInterpretation") == "PALETTE COLOR":
        raise InputError(f"{header.path}: is a colour image, but one number for each voxel is needed")
    if header.pixels is None:
        raise InputError(f"{header.path}: the DICOM file is truncated, or no image: it has no pixels")
    if header.pixels.float_type:
        return np.dtype(header.pixels.float_type)
    if (bits := header["BitsAllocated"]) not in (1, 8, 16, 32, 64):
        raise ValueError(f"it has {bits} bits for a pixel")
    return np.dtype(f"{'i' if header.get('PixelRepresentation') and bits > 1 else 'u'}{(bits + 7) // 8}")


def require_whole(header: Header) -> None:
    """Refuses, without reading them, pixels that `frames` would refuse as colours or as cut short."""
    stored_type(header)
    assert header.pixels is not None
    for fragment in header.pixels.fragments[-1:]:
        header.read(fragment.offset + fragment.length, 0)


def frames(header: Header, numbers: Iterable[int]) -> Iterator[NDArray[Any]]:
    """The stored values of each of the numbered frames, as `[row, column]`. The arrays may be read-only."""
    dtype = stored_type(header)
    shape = (header["Rows"], header["Columns"])
    pixels = header.pixels
    assert pixels is not None
    codec = _CODECS.get(header.get("TransferSyntaxUID"))
    bits = header.get("BitsAllocated")
    if pixels.encapsulated and not codec:
        raise ValueError(f"its pixels are compressed, in the transfer syntax {header.get('TransferSyntaxUID')}")
    fragments = _by_frame(pixels, header.get("NumberOfFrames") or 1) if pixels.encapsulated else []
    unused_bits = 0 if dtype.kind == "f" else max(bits - (header.get("BitsStored") or bits), 0)
    for number in numbers:
        if codec and pixels.encapsulated:
            data = b"".join(header.read(fragment.offset, fragment.length) for fragment in fragments[number])
            values = _decode(data, codec, shape, dtype)
        else:
            values = _read_native(header, pixels, number, shape[0] * shape[1], dtype).reshape(shape)
        # Unused bits may hold anything, so they are shifted out. JPEG-LS and JPEG 2000 leave none, unless they were
        # given the wrong signedness.
        trusted = codec in ("jpegls", "jpeg2k") and values.dtype.kind == dtype.kind
        values = values.astype(dtype, copy=False)
        yield values if trusted or not unused_bits else values << unused_bits >> unused_bits


def _read_native(header: Header, pixels: Pixels, number: int, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """The `count` pixels of an uncompressed frame. It may start within a byte, or within a big-endian word."""
    offset, length, _ = pixels.fragments[0]
    bits = 1 if header.get("BitsAllocated") == 1 else 8 * dtype.itemsize
    first = number * count * bits
    stop = (number + 1) * count * bits
    unit = 2 if bits <= 8 and pixels.in_words and header.byte_order == ">" else dtype.itemsize
    start = first // (8 * unit) * unit
    end = -(-stop // (8 * unit)) * unit
    if end > length:
        raise InputError(f"{header.path}: the DICOM file is truncated: it holds fewer pixels than its header claims")
    values = np.frombuffer(header.read(offset + start, end - start), f"{header.byte_order}u{unit}")
    values = values.astype(f"<u{unit}", copy=False).view(dtype.newbyteorder("<"))
    return (np.unpackbits(values, bitorder="little") if bits == 1 else values)[(first - 8 * start) // bits :][:count]


def _by_frame(pixels: Pixels, count: int) -> list[list[Fragment]]:
    """The fragments of each of `count` frames."""
    found: list[list[Fragment]] = []
    for fragment in pixels.fragments:
        has_marker = fragment.start.startswith((_JPEG_START, _JPEG_2000_START))
        begins = len(pixels.fragments) == count or (count > 1 and has_marker)
        if begins or not found:
            found.append([])
        found[-1].append(fragment)
    if len(found) < count:
        raise ValueError(f"it holds {len(found)} of its {count} frames")
    return found


def _decode(data: bytes, codec: str, shape: tuple[int, int], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Decodes one frame into a buffer of the header's size, whatever size the compressed data claims."""
    import imagecodecs

    buffer = bytearray(shape[0] * shape[1] * dtype.itemsize)
    if codec == "dicomrle":
        # RLE pads each plane of bytes to an even length.
        buffer += bytes(dtype.itemsize * (len(buffer) // dtype.itemsize % 2))
        values = np.frombuffer(imagecodecs.dicomrle_decode(data, dtype, out=buffer), dtype)
        return values[: shape[0] * shape[1]].reshape(shape)
    if codec == "jpeg2k":  # this decoder would allocate the claimed size before it looks at the buffer
        width, height, left, top, *_, components = struct.unpack_from(">8IH", data, data.index(_JPEG_2000_START) + 8)
        if (height - top, width - left, components) != (*shape, 1):
            raise ValueError("its compressed image has another size than its header says")
    values = getattr(imagecodecs, f"{codec}_decode")(data, out=buffer)
    if values.shape != shape:
        raise ValueError("its compressed image has another size than its header says")
    return values


def apply_modality_lut(header: Header, values: NDArray[Any]) -> NDArray[Any]:
    """The values that a modality look-up table gives, if there is one."""
    if not (tables := header.get("ModalityLUTSequence")):
        return values
    _, first, _ = tables[0]["LUTDescriptor"]
    entries = tables[0]["LUTData"]
    if isinstance(entries, bytes):
        entries = np.frombuffer(entries, f"{header.byte_order}u2")
    table = np.array(entries, ndmin=1).astype(np.uint16)
    if values.dtype.kind == "i" and first >= 2**15:  # it is signed like the pixels, but may be stored as unsigned
        first -= 2**16
    return table.take(values.astype(np.intp) - first, mode="clip")
