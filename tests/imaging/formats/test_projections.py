import h5py
import numpy as np
import pytest
import tifffile

from biolanes import InputError
from biolanes.imaging.formats import projections
from biolanes.imaging.raw import raw_kind

COUNTS, FLAT, DARK = (np.random.default_rng(0).integers(1, 999, (frames, 3, 7), np.uint16) for frames in (12, 2, 1))
THETA = np.arange(12) * 15.5


def load(path, geometry=None, **given):
    return projections.load(path, geometry, given)


def assert_whole(scan):
    np.testing.assert_array_equal(scan.data, COUNTS)
    for key, expected in {"flat": FLAT, "dark": DARK, "angles": THETA}.items():
        np.testing.assert_array_equal(scan.settings[key].squeeze(), expected.squeeze())


def exchange(path):
    with h5py.File(path, "w") as file:
        for name, array in {"data": COUNTS, "data_white": FLAT, "data_dark": DARK, "theta": THETA}.items():
            file[f"exchange/{name}"] = array
    return path


def test_data_exchange(tmp_path):
    assert_whole(load(path := exchange(tmp_path / "scan é.h5")))
    assert raw_kind(path) == "ct"
    with h5py.File(path, "a") as file:
        file["exchange/theta"].attrs["units"] = np.bytes_("Radians")
        file["exchange/data"].attrs["axes"] = "y:theta:x"
        file.create_dataset("measurement/instrument/detector/actual_pixel_size_x", data=[2e-6]).attrs["units"] = "m"
    settings = load(path).settings
    assert settings["order"] == "row,view,column"
    assert (settings["angle_unit"], settings["pixel_size"]) == ("radians", pytest.approx(0.002))


def test_npz_with_its_own_geometry(tmp_path):
    np.savez(path := tmp_path / "scan.npz", Counts=COUNTS, flats=FLAT, DARK=DARK, theta_deg=THETA, beam="Fan", axis=3.5)
    assert_whole(scan := load(path, axis=2))
    assert (scan.settings["beam"], scan.settings["axis"], raw_kind(path)) == ("fan", 2, "ct")


def test_a_folder_of_tiffs_is_read_in_the_order_of_its_numbers(tmp_path):
    for name, frames in {"tomo_": COUNTS, "Flat_": FLAT, "dark": DARK}.items():
        for number, frame in enumerate(frames):
            tifffile.imwrite(tmp_path / f"{name}{number}.TIF", frame)
    (tmp_path / "notes.txt").touch()
    assert_whole(load(tmp_path, angles=THETA))
    tifffile.imwrite(tmp_path / "tomo_12.tif", COUNTS[0, :2])
    with pytest.raises(InputError, match=r"tomo_12\.tif: is 2 x 7"):
        load(tmp_path)
    tifffile.imwrite(tmp_path / "other_1.tif", COUNTS[0])
    with pytest.raises(InputError, match="more than one series"):
        load(tmp_path)


@pytest.mark.parametrize("page_by_page", [False, True])
def test_a_tiff_stack_with_a_geometry_file(tmp_path, page_by_page):
    for pages in COUNTS if page_by_page else [COUNTS]:
        tifffile.imwrite(tmp_path / "scan.tif", pages, append=True, photometric="minisblack")
    tifffile.imwrite(tmp_path / "flat.tif", FLAT, photometric="minisblack")
    np.save(tmp_path / "dark.npy", DARK)
    np.savetxt(tmp_path / "angles.txt", THETA)
    assert raw_kind(tmp_path / "scan.tif") is None
    text = 'Angles = "angles.txt"\r\n[detector]\r\npixel-size = 0.2\r\nflat = "flat.tif"\r\ndark = "dark.npy"\r\n'
    (tmp_path / "scan.toml").write_text(text, "utf-8-sig")
    assert_whole(scan := load(tmp_path / "scan.tif", tmp_path / "scan.toml"))
    assert (scan.settings["pixel_size"], raw_kind(tmp_path / "scan.tif")) == (0.2, "ct")


@pytest.mark.parametrize(
    "text",
    [
        "0\n-1.5\n3\n",
        "\ufeffScan 7\r\nangle\r\n\r\n0\r\n-1.5 # odd\r\n3",
        "0, -1.5, 3",
        '"0";\n"-1.5";\n"3";',
        "[0 -15e-1\t3]",
        "0°\n\N{MINUS SIGN}1.5°\n3°",
        ",angle\n0,0\n1,-1.5\n2,3\n,\n",
        "Scan 7\nFile;Theta (deg);Time\na.tif;0,0;1\nb.tif;-1,5;2\nc.tif;3;3",
        "# view angle\n1 0\n2 -1.5\n3 3",
    ],
)
def test_angles_as_people_save_them(tmp_path, text):
    (tmp_path / "angles").write_bytes(text.encode())
    assert projections.read_angles(str(tmp_path / "angles")).tolist() == [0, -1.5, 3]


@pytest.mark.parametrize(
    ("setting", "text", "cause"),
    [
        ("angles", "0,0\n1,5\n", "line 1 has several numbers"),
        ("angles", "0\nten\n", "line 2 is not an angle"),
        ("angles", "Angles, first scan\n0,0\n1,5\n", "line 2 has several numbers"),
        ("angles", "angle\n(5.0)\n0\n", "line 2 is not an angle"),
        ("angles", "", "no angles"),
        ("geometry", "pixel_size = 0,2", "line 1"),
        ("geometry", "pixelsize = 1", "no setting 'pixelsize'"),
        ("geometry", "size = 1\n[volume]\nsize = 2", "given twice"),
    ],
)
def test_ambiguous_text_is_refused(tmp_path, setting, text, cause):
    (tmp_path / "text").write_text(text)
    with pytest.raises(InputError, match=f"text: .*{cause}"):
        load(COUNTS, **{setting: tmp_path / "text"})


@pytest.mark.parametrize("suffix", ["h5", "npz", "npy", "tif"])
def test_a_truncated_file_is_refused(tmp_path, suffix):
    path = tmp_path / f"scan.{suffix}"
    {"h5": lambda path, _: exchange(path), "npz": np.savez, "npy": np.save, "tif": tifffile.imwrite}[suffix](
        path, COUNTS
    )
    content = path.read_bytes()
    for length in (0, 9, len(content) // 5):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=f"scan.{suffix}: "):
            load(path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", ["npz", "npy", "tif"])
def test_a_damaged_file_is_read_or_refused_by_name(tmp_path, suffix):
    path = tmp_path / f"scan.{suffix}"
    random = np.random.default_rng(0)
    refused = 0
    {"npz": np.savez, "npy": np.save, "tif": tifffile.imwrite}[suffix](path, COUNTS)
    whole = path.read_bytes()
    for _ in range(60):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[random.integers(200, size=2)] = random.integers(256, size=2)
        path.write_bytes(damaged.tobytes())
        try:
            load(path)
        except InputError as error:
            refused += 1
            assert path.name in str(error)
    assert refused > 10


def test_what_cannot_be_projections_is_refused(tmp_path):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("exchange/data", (10**5,) * 3, "f4", chunks=(1, 10, 10))
    np.savez(tmp_path / "two.npz", a=COUNTS, b=FLAT)
    np.savez(tmp_path / "pickle.npz", data=np.array([[{}]]))
    np.save(tmp_path / "complex.npy", COUNTS * 1j)
    causes = {
        "huge.h5": "too large for memory",
        "two.npz": "it has a, b",
        "pickle.npz": "can't be read",
        "complex.npy": "real numbers",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            load(tmp_path / name)
