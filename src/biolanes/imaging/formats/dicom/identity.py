"""Tells two patients apart without keeping who they are.

An identifier is replaced, as it is read, by a digest under a key that each process draws anew. So a digest can't be
looked up by trying identifiers, and means nothing outside the process that made it.
"""

import hashlib
import os

from pydicom.tag import Tag

from biolanes.imaging.volume import Pseudonym

TAGS = {Tag(keyword): keyword for keyword in ("PatientID", "PatientName", "PatientBirthDate")}
_KEY = os.urandom(32)


def digest(value: bytes) -> bytes | None:
    """The digest of an attribute, whatever its padding and letter case. An empty attribute has none."""
    plain = value.strip(b" \0^").upper()
    return hashlib.blake2b(plain, key=_KEY, digest_size=16).digest() if plain else None


def pseudonym(digests: dict[str, bytes | None]) -> Pseudonym:
    """What stands for the patient of a file, given the digest of each attribute that it has."""
    return Pseudonym(digest(b"key"), *(digests.get(keyword) for keyword in TAGS.values()))
