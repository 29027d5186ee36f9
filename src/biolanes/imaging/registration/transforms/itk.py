"""The files in which ITK, ANTs and 3D Slicer keep transforms: text, MATLAB, HDF5, and displacement fields as NIfTI.

All map a point of the fixed image to the moving image, in LPS millimetres. A linear transform is
x -> M (x - centre) + centre + translation, and its fixed parameters start with the centre.
"""

import io
import os
import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError
from biolanes.files import FilePath, kinds
from biolanes.files.reading import Input, open_input, refuse_zeros
from biolanes.files.writing import open_output
from biolanes.imaging.formats import nifti
from biolanes.imaging.formats.arrays import blaming, open_arrays, text_of
from biolanes.imaging.registration.grids import Matrix
from biolanes.imaging.registration.transforms.steps import Field, Step, Transform
from biolanes.imaging.volume import LPS, Volume, shape_text

LINEAR_SUFFIXES = (".tfm", ".txt", ".mat")
MOST_LINEAR_BYTES = 1 << 20
_TYPE = re.compile(r"(\w+?)_(?:double|float)_([23])_\2")
_RAS_VECTORS = 1006  # NIfTI's intent "displacement vector". Under any other, ITK takes the vectors for LPS
_HDF5_PARTS = ("parameters", "fixedparameters")
_NOT_A_TRANSFORM = "is not a transform of ITK's: text (.tfm), MATLAB (.mat), HDF5 (.h5) or a NIfTI field"


class Record(NamedTuple):
    """One transform, as every format but NIfTI states it."""

    type: str
    parameters: NDArray[np.float64]
    fixed: NDArray[np.float64]


def read_transform(path: FilePath) -> Transform:
    """Read a transform that `register`, ITK, ANTs or 3D Slicer has saved."""
    with open_input(path) as stream:
        name = stream.name
        start = stream.peek(8)
        if nifti.recognises(start):
            return Transform((_nifti_field(name, stream),))
        records = _hdf5_records(name) if start.startswith(b"\x89HDF") else _small_records(name, stream)
    composite = bool(records) and records[0].type.startswith("CompositeTransform")
    if len(records) == composite or (len(records) > 1 and not composite):
        raise InputError(f"{name}: holds {len(records) - composite} transforms, but one, or a composite, is needed")
    return Transform(tuple(_step(name, record) for record in reversed(records[composite:])))  # the last acts first


def write_linear(matrix: Matrix, path: FilePath, dimensions: int = 3) -> None:
    """Writes a matrix of RAS as an AffineTransform: as ANTs does if the name ends in .mat, and otherwise as text."""
    matrix = LPS @ matrix @ LPS
    kind = f"AffineTransform_double_{dimensions}_{dimensions}"
    parameters = np.append(matrix[:dimensions, :dimensions], matrix[:dimensions, 3])
    if os.fspath(path).lower().endswith(".mat"):
        from scipy.io import savemat

        content = io.BytesIO()
        savemat(content, {kind: parameters, "fixed": np.zeros(dimensions)}, format="4", oned_as="column")
        data = content.getvalue()
    else:
        lines = [
            "#Insight Transform File V1.0",
            "#Transform 0",
            f"Transform: {kind}",
            f"Parameters: {' '.join(map(repr, parameters.tolist()))}",
            f"FixedParameters:{' 0' * dimensions}",
        ]
        data = "".join(f"{line}\n" for line in lines).encode()
    with open_output(path, kinds.TRANSFORM) as stream:
        stream.write(data)


def _nifti_field(name: str, stream: Input) -> Field:
    header = nifti.parse_header(name, stream)
    stored = nifti.stored_with(name, stream, header)
    is_nifti = "intent_code" in header  # and not Analyze
    if not is_nifti or stored.sizes[3:] not in ((1, 2), (1, 3)) or header["intent_name"] == b"NREG_TRANS":
        raise InputError(
            f"{name}: is an image of {shape_text(stored.sizes)}, and not a displacement field of ITK's, which has "
            "the size X x Y x Z x 1 x 3. The fields of FSL, SPM and NiftyReg have other conventions"
        )
    components = [component.measurable() for component in stored.series()]
    return Field.of(components, np.eye(4) if header["intent_code"] == _RAS_VECTORS else LPS)


def _small_records(name: str, stream: Input) -> list[Record]:
    content = stream.read(MOST_LINEAR_BYTES + 1)
    if len(content) > MOST_LINEAR_BYTES or not re.search(rb"Transform(Base)?_(double|float)_", content):
        raise InputError(f"{name}: {_NOT_A_TRANSFORM}")
    if b"\0" not in content[:20]:
        refuse_zeros(name, content)
        return _text_records(name, content.decode("utf-8-sig", "replace"))
    from scipy.io import loadmat

    with blaming(name):
        arrays = {key: np.ravel(value).astype(float) for key, value in loadmat(io.BytesIO(content)).items()}
        return [Record(key, value, arrays["fixed"]) for key, value in arrays.items() if key != "fixed"]


def _text_records(name: str, text: str) -> list[Record]:
    records: list[Record] = []
    for number, line in enumerate(text.splitlines(), 1):
        key, _, value = (part.strip() for part in line.partition(":"))
        if key.lower() == "transform":
            records.append(Record(value, np.zeros(0), np.zeros(0)))
        elif key.lower() in ("parameters", "fixedparameters") and records:
            try:
                numbers = np.array(value.split(), float)
            except ValueError as error:
                raise InputError(f"{name}, line {number}: {error}") from None
            is_fixed = key.lower() == "fixedparameters"
            records[-1] = records[-1]._replace(fixed=numbers) if is_fixed else records[-1]._replace(parameters=numbers)
    return records


def _hdf5_records(name: str) -> list[Record]:
    records: list[Record] = []
    with open_arrays(name, "hdf5") as arrays:
        while kind := arrays.find(f"transformgroup/{len(records)}/transformtype"):
            group = kind.removesuffix("transformtype")
            # Older versions of ITK misspell these names.
            found = [arrays.find(f"{group}transform{part}", f"{group}tranform{part}") for part in _HDF5_PARTS]
            parameters, fixed = (arrays.read(each).ravel() if each else np.zeros(0) for each in found)
            records.append(Record(text_of(arrays.read(kind)), parameters, fixed))
    return records


def _step(name: str, record: Record) -> Step:
    found = _TYPE.fullmatch(record.type)
    kind, dimensions = (found[1], int(found[2])) if found else (record.type, 3)
    if not (np.isfinite(record.parameters).all() and np.isfinite(record.fixed).all()):
        raise InputError(f"{name}: some of its parameters are NaN or infinite")
    if kind == "DisplacementFieldTransform":
        return _stored_field(name, record, dimensions)
    counts = _parameter_counts(dimensions)
    if kind not in counts:
        raise InputError(f"{name}: holds a {kind[:80]}. Only linear transforms and displacement fields can be applied")
    has_centre = kind not in ("TranslationTransform", "IdentityTransform")
    if len(record.parameters) != counts[kind] or (has_centre and len(record.fixed) < dimensions):
        raise InputError(f"{name}: its {kind} needs {counts[kind]} parameters{' and a centre' * has_centre}")
    block, translation = _block_and_translation(kind, record, dimensions)
    centre = record.fixed[:dimensions] if has_centre else np.zeros(dimensions)
    if np.linalg.matrix_rank(block) < dimensions:
        raise InputError(f"{name}: its matrix is singular")
    matrix = np.eye(4)
    matrix[:dimensions, :dimensions] = block
    matrix[:dimensions, 3] = translation + centre - block @ centre
    return LPS @ matrix @ LPS


def _parameter_counts(dimensions: int) -> dict[str, int]:
    general = dimensions * (dimensions + 1)
    counts = {"AffineTransform": general, "MatrixOffsetTransformBase": general}
    counts |= {"TranslationTransform": dimensions, "IdentityTransform": 0}
    if dimensions == 2:
        return counts | {"Euler2DTransform": 3, "Rigid2DTransform": 3, "Similarity2DTransform": 4}
    return counts | {"Euler3DTransform": 6, "VersorRigid3DTransform": 6, "Similarity3DTransform": 7}


def _block_and_translation(kind: str, record: Record, dimensions: int) -> tuple[Matrix, NDArray[np.float64]]:
    values = record.parameters.astype(float)
    if kind in ("AffineTransform", "MatrixOffsetTransformBase"):
        return values[:-dimensions].reshape(dimensions, dimensions), values[-dimensions:]
    if kind in ("TranslationTransform", "IdentityTransform"):
        return np.eye(dimensions), np.resize(values, dimensions)
    from scipy.spatial.transform import Rotation

    if dimensions == 2:  # a scale if there is one, an angle, and the translation
        return np.prod(values[:-3]) * Rotation.from_euler("z", values[-3]).as_matrix()[:2, :2], values[-2:]
    x, y, z = values[:3]
    if kind != "Euler3DTransform":
        turn = Rotation.from_quat([x, y, z, np.sqrt(max(1 - x * x - y * y - z * z, 0))])
    elif record.fixed[3:].any():  # a fourth fixed parameter chooses the order of the turns
        turn = Rotation.from_euler("xyz", [x, y, z])
    else:
        turn = Rotation.from_euler("yxz", [y, x, z])
    return np.prod(values[6:]) * turn.as_matrix(), values[3:6]


def _stored_field(name: str, record: Record, dimensions: int) -> Field:
    """The fixed parameters are the grid's size, origin, spacing and directions, and the others its vectors."""
    with blaming(name):
        size, origin, spacing, *directions = record.fixed.reshape(dimensions + 3, dimensions)
        components = record.parameters.reshape(dimensions, *size.astype(int), order="F")
    affine = np.eye(4)
    affine[:dimensions, :dimensions] = np.array(directions) * spacing
    affine[:dimensions, 3] = origin
    return Field.of([Volume(component, LPS @ affine, name=name) for component in components], LPS)
