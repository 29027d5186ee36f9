"""Files that claim or unpack to far more than they are, read in a process whose memory is capped."""

import gzip
import io
import json
import struct
import subprocess
import sys
import zlib

import numpy as np
import PIL.Image
import pytest
import tifffile
import zarr

from biolanes import InputError, pathology

READ_EACH = """
import json, resource, sys
from biolanes import InputError, pathology
resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
for path in sys.argv[1:]:
    try:
        print(json.dumps(repr(pathology.read(path, threads=1))))
    except InputError as error:
        print(json.dumps(str(error)))
"""
FEATURE = b'{"features": [{"geometry": {"type": "Polygon", "coordinates": [['


def bomb(start, filler):
    """Twenty gigabytes, in as many megabytes."""
    return gzip.compress(start) + gzip.compress(filler * (2**24 // len(filler))) * 1200


def png(side):
    stream = io.BytesIO()
    PIL.Image.new("L", (4, 4)).save(stream, "png")
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    return stream.getvalue()[:12] + header + struct.pack(">I", zlib.crc32(header)) + stream.getvalue()[33:]


def npy(shape):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": "<u4", "fortran_order": False, "shape": shape})
    return stream.getvalue() + bytes(64)


def tiff(**tags):
    stream = io.BytesIO()
    tifffile.imwrite(stream, np.ones((4, 4), np.uint8), compression="zlib", metadata=None)
    stream.seek(0)
    with tifffile.TiffFile(stream) as file:
        for name, value in tags.items():
            file.pages[0].tags[name].overwrite(value)
    return stream.getvalue()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems don't enforce the cap")
def test_hostile_files_are_refused_in_bounded_memory(tmp_path):
    files = {
        "endless.geojson": (bomb(FEATURE, b" "), "no object ends in"),
        "preamble.json": (bomb(b'{"a": "', b"a"), "have no outlines"),
        "deep.json": (b"[" * 10**5, "malformed"),
        "deep.geojson": (FEATURE + b"[" * 10**5 + b"]" * 10**5 + b"]]}}]}", "malformed"),
        "deep.dsa": (b'{"elements": ' + b"[" * 10**5, "malformed"),
        "deep.wkt": (b"POLYGON ((0 0, 1 0, 1 1))\n" + b"GEOMETRYCOLLECTION (" * 10**4, "nested too deeply"),
        "deep.xml": (bomb(b"<Annotations>", b"<a>"), "nested too deeply"),
        "endless.xml": (bomb(b'<Annotations a="', b"a"), "tag or its text"),
        "line.txt": (bomb(b"a", b"a"), "not a segmentation"),
        "huge.png": (png(10**5), "limit is"),
        "short.png": (png(40_000), "can't hold 40000 by 40000"),
        "short.npy": (npy((10**5, 10**5)), "truncated"),
        "huge.tif": (tiff(ImageWidth=10**6, ImageLength=10**6, RowsPerStrip=10**6), "limit is"),
        "short.tif": (tiff(ImageWidth=10**5, ImageLength=10**5), "truncated"),
    }
    for name, (content, _) in files.items():
        (tmp_path / name).write_bytes(content)
    zarr.create_array(tmp_path / "huge.zarr", shape=(10**8, 10**8), chunks=(512, 512), dtype="u4")
    files["huge.zarr"] = b"", "a mask may have"
    lines = subprocess.check_output([sys.executable, "-c", READ_EACH, *files], cwd=tmp_path, timeout=300).splitlines()
    for (name, (_, cause)), message in zip(files.items(), map(json.loads, lines), strict=True):
        assert message.startswith(f"{name}: ") and cause in message


@pytest.mark.parametrize(
    ("limit", "start", "filler", "cause"),
    [
        ("source.MOST_UNPACKED_BYTES", b'id,geometry\n1,"POLYGON ((0 0', b" ", "no object ends in"),
        ("opening.MOST_HELD_BYTES", b"PAR1", b"\0", "must be unpacked"),
        ("opening.MOST_HELD_BYTES", b'{"elements": [', b" ", "must be unpacked"),
        ("drawn.xml_annotations.MOST_ELEMENTS", b"<Annotations>", b"<a/>", "no object ends in"),
    ],
)
def test_what_has_no_end_meets_a_limit(tmp_path, monkeypatch, limit, start, filler, cause):
    monkeypatch.setattr(f"biolanes.pathology.formats.{limit}", 10_000)
    (tmp_path / "f").write_bytes(gzip.compress(start + filler * 2**22, 1))
    with pytest.raises(InputError, match=cause):
        pathology.read(tmp_path / "f")
