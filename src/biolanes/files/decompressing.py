"""Compressed files, of which every byte is read or else the file is refused.

A file may be many streams end to end, as `cat`, bgzip and pbzip2 make it. The standard readers of bzip2 and xz take a
later stream that they can't start for the end of the file, and that of gzip passes over zeros where a stream was. So
the streams are walked here, and the libraries decompress one at a time.
"""

import io
import warnings
from typing import Any, BinaryIO

from biolanes.errors import InputError, InputWarning

_FIRST_BYTES = {"gz": 0x1F, "bz2": ord("B"), "xz": 0xFD}
_PIECE_BYTES = 1 << 18
_MOST_BYTES_AT_ONCE = 1 << 20
_TAPE_RECORD_BYTES = 10_240  # tar's default, to which a file may have been padded


def _decompressor(compression: str) -> Any:
    """A decompressor for one stream."""
    if compression == "bz2":
        import bz2

        return bz2.BZ2Decompressor()
    if compression == "xz":
        import lzma

        return lzma.LZMADecompressor(lzma.FORMAT_XZ)
    try:
        from isal.isal_zlib import decompressobj
    except ImportError:  # ISA-L is built for x86-64 and Arm only
        from zlib import decompressobj  # type: ignore[assignment]
    return decompressobj(16 + 15)  # a gzip header, and the largest window


class _Streams:
    """The content of all the gzip, bzip2 or xz streams of a file."""

    def __init__(self, stored: BinaryIO, name: str, compression: str) -> None:
        self.stored = stored
        self.name = name
        self.compression = compression
        self.stream = _decompressor(compression)  # None after the last
        self.pending = b""  # read from the file, and not yet given to the decompressor

    def readinto(self, buffer: Any) -> int:
        while self.stream is not None and len(buffer):
            if self.stream.eof:
                self._start_next()
            elif content := self._decompress(min(len(buffer), _MOST_BYTES_AT_ONCE)):
                buffer[: len(content)] = content
                return len(content)
        return 0

    def _decompress(self, most: int) -> bytes:
        # zlib hands back the input that it has not used, whereas bz2 and lzma keep it and say when they need more.
        needs_input = getattr(self.stream, "needs_input", True)
        piece = self.pending or (self.stored.read(_PIECE_BYTES) if needs_input else b"")
        content: bytes = self.stream.decompress(piece, most)
        self.pending = getattr(self.stream, "unconsumed_tail", b"")
        if needs_input and not (piece or content or self.stream.eof):
            raise EOFError
        return content

    def _start_next(self) -> None:
        rest = self.stream.unused_data
        zeros = 0
        while True:
            self.pending = rest.lstrip(b"\0")
            zeros += len(rest) - len(self.pending)
            if self.pending or not (rest := self.stored.read(_PIECE_BYTES)):
                break
        if zeros:
            self._check_padding(zeros)
        if self.pending and self.pending[0] != _FIRST_BYTES[self.compression]:
            raise ValueError("a whole stream is followed by something else, such as plain text or a damaged stream")
        self.stream = _decompressor(self.compression) if self.pending else None

    def _check_padding(self, zeros: int) -> None:
        """xz allows zeros in fours after any stream. The others have no padding, but for a tape's at the very end."""
        if self.compression == "xz":
            if zeros % 4:
                raise ValueError(f"{zeros:,} zero bytes follow a stream, but padding is a multiple of four")
        elif self.pending or zeros >= _TAPE_RECORD_BYTES:
            raise ValueError(f"it has {zeros:,} zero bytes where a stream should start")
        else:
            message = f"{self.name}: ends in {zeros:,} zero bytes, which are taken for padding"
            warnings.warn(message, InputWarning, stacklevel=2)


class Decompressed(io.RawIOBase):
    """The content of `stored`, which is closed with it. `compression` is "gz", "bz2", "xz" or "zst"."""

    def __init__(self, stored: BinaryIO, name: str, compression: str) -> None:
        self.stored = stored
        self.name = name
        self.compression = compression
        if compression == "zst":  # its reader refuses whatever is not a whole frame
            from xopen import xopen

            self.content: Any = xopen(stored, "rb", threads=0, format=compression)
        else:
            self.content = _Streams(stored, name, compression)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return self.content.readinto(buffer)
        except (InputError, MemoryError, Warning):
            raise
        except Exception as error:  # each decompressor has exception classes of its own
            fault = "truncated" if isinstance(error, EOFError) else f"corrupt ({error})"
            raise InputError(f"{self.name}: the {self.compression} file is {fault}") from error

    def close(self) -> None:
        self.stored.close()
        super().close()
