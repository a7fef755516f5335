import csv
import json
import os
import struct
import subprocess
import sys
import warnings
import zlib
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from cases import close
from files import notes, pixels_of, png, run
from photos import photographed
from PIL import Image, ImageCms

import spectral_diff as sd
from spectral_diff.commands.files import formats

RGB = iio.imread(Path(__file__).parent / "data/chelsea.png")[:48, :56]
GREY, DEEP = RGB[..., 1].copy(), RGB.astype(np.uint16) * 256 + RGB[::-1]
ALPHA, PROFILE = (
    GREY[::-1].copy(),
    ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(),
)
pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.usefixtures("folder")]


def test_compare_prints_the_exact_errors(grass):
    problem = sd.Problem(sd.Gaussian.from_texture(grass), sd.psf.gaussian(1.5), 0.04)
    schedule = sd.Schedule.linear().respace(100)
    expected = sd.compare(problem, sd.PiGDM(schedule=schedule))[0]
    text = run("compare --average --steps 100")
    assert f"{expected.w2:.4g}" in text
    assert f"{sd.stability_limit(sd.DPS(schedule=schedule), problem):.6g}, tuned" in text
    assert "blows up" not in text
    assert "DPS (blows up)" in run("compare --no-safe")
    assert "DPS (diverged)" in run("compare --alpha 5")
    assert sd.__version__ in run("--version")


def test_compare_writes_the_study():
    iio.imwrite("t.png", RGB)
    assert "W₂ on support" in run("compare t.png --blur motion:5,30 --alpha 1000 --out study")
    rows = json.loads(Path("study/report.json").read_text("utf-8"))
    table = list(csv.DictReader(Path("study/report.csv").read_text("utf-8-sig").splitlines()))
    assert (rows[0]["w2"], table[0]["w2"], rows[0]["diverged"]) == (None, "inf", True)
    assert rows[2]["w2"] == float(table[2]["w2"])
    assert len(list(Path("study").glob("*.png"))) == 4
    run("compare t.png --out study", error="--force")


def pages(path, pixels):
    for page in pixels:
        tifffile.imwrite(path, page, append=True)


STACK = np.moveaxis(RGB, -1, 0).copy()
FILES = {
    "grey.png": (png, GREY, None),
    "rgb.png": (png, RGB, 2),
    "deep.png": (png, DEEP, 2),
    "deep-grey.png": (png, DEEP[..., 0], None),
    "palette.png": (lambda p, x: Image.fromarray(x).convert("P").save(p), GREY, None),
    "float.tif": (
        lambda p, x: tifffile.imwrite(p, x, compression="zstd"),
        GREY / np.float32(3),
        None,
    ),
    "lzw.tif": (lambda p, x: tifffile.imwrite(p, x, compression="lzw", byteorder=">"), DEEP, 2),
    "slices.tif": (lambda p, x: tifffile.imwrite(p, x, photometric="minisblack"), STACK, None),
    "pages.tif": (pages, STACK, None),
    "channels.tif": (
        lambda p, x: tifffile.imwrite(p, x, imagej=True, metadata={"axes": "CYX"}),
        STACK[:2],
        0,
    ),
    "signed.npy": (np.save, GREY.astype(np.int16) - 100, None),
    "signal.npy": (np.save, GREY.ravel() / 255, None),
    "deep.fits": (fits.writeto, DEEP[..., 0].copy(), None),
}


@pytest.mark.parametrize("name", FILES)
def test_deblur_keeps_depth_and_layout(name):
    save, pixels, axis = FILES[name]
    save(name, pixels)
    psf = {1: [1.0, 2, 1], 2: [[1.0, 2, 1]], 3: [[[1.0, 2, 1]]]}[pixels.ndim - (axis is not None)]
    np.save("psf.npy", psf)
    run(f"deblur {name} --psf psf.npy -o out-{name}")
    written, expected = formats.read(Path(f"out-{name}")), sd.deblur(pixels, psf, axis).mean
    assert (written.pixels.dtype, written.channel_axis) == (pixels.dtype, axis)
    if pixels.dtype.kind != "f":
        expected = np.clip(
            np.rint(expected), np.iinfo(pixels.dtype).min, np.iinfo(pixels.dtype).max
        )
    np.testing.assert_array_equal(written.pixels.whole(), expected)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("pixels", [RGB, GREY], ids=["rgb", "grey"])
def test_alpha_and_profile_are_kept(pixels, suffix):
    Image.fromarray(np.dstack([pixels, ALPHA])).save(f"in.{suffix}", icc_profile=PROFILE)
    run(f"deblur in.{suffix} --psf gaussian:1 -o out.{suffix}")
    with Image.open(f"out.{suffix}") as written:
        assert written.info["icc_profile"] == PROFILE
        np.testing.assert_array_equal(np.asarray(written)[..., -1], ALPHA)


def test_transparent_and_masked_pixels_are_missing():
    holes = np.add(*np.indices(GREY.shape)) < 20
    png("clear.png", np.dstack([GREY * ~holes, np.uint8(255) * ~holes]))
    png("in.png", GREY)
    png("mask.png", np.uint8(255) * holes)
    for line in ("clear.png", "in.png --mask mask.png"):
        run(f"deblur {line} --psf disc:1 -o out.npy --float --force")
        close(np.load("out.npy"), sd.deblur(GREY, sd.psf.disc(1), mask=holes).mean, 1e-6)


def test_spacing_reaches_the_fit():
    np.save("in.npy", GREY / 255)
    run("deblur in.npy --psf disc:1 --spacing 1,3 -o out.npy")
    given, square = (sd.deblur(GREY / 255, sd.psf.disc(1), spacing=x).mean for x in ([1, 3], 1))
    close(np.load("out.npy"), given)
    assert np.abs(given - square).max() > 1e-4


def test_the_model_and_the_psfs_size_can_be_chosen(camera):
    np.save("in.npy", image := photographed(camera[:130, :130], sd.psf.disc(4), 0.003)[1])
    assert "--no-resize" in notes("deblur in.npy --psf disc:5 -o out.npy")
    for name in ("resize", "adaptive"):
        run(f"deblur in.npy --psf disc:5 --no-{name} -o {name}.npy")
        with warnings.catch_warnings(action="ignore"):
            close(np.load(f"{name}.npy"), sd.deblur(image, sd.psf.disc(5), **{name: False}).mean)


def test_a_hyperstack_keeps_its_calibration():
    metadata = {"axes": "ZCYX", "spacing": 0.5, "unit": "um"}
    tifffile.imwrite(
        "in.tif", np.stack([STACK, STACK], 1), imagej=True, resolution=(10, 10), metadata=metadata
    )
    for psf in ("motion:3", "gaussian:1"):  # one for each slice, and one with too many slices
        run(f"deblur in.tif --psf {psf} -o out.tif --force")
        with tifffile.TiffFile("out.tif") as file:
            assert (file.series[0].axes, file.pages[0].resolution) == ("ZCYX", (10, 10))
            assert file.imagej_metadata["spacing"] == 0.5


def test_palettes_and_rotation():
    (palette := Image.fromarray(RGB).quantize(64)).save("p.png")
    palette.save("p.tif")
    for name in ("p.png", "p.tif"):
        np.testing.assert_array_equal(pixels_of(name), palette.convert("RGB"))
    exif = Image.Exif()
    exif[0x0112] = 6
    for pixels in (RGB, GREY):
        Image.fromarray(pixels).save("up.jpg")
        Image.fromarray(pixels).save("side.jpg", exif=exif, icc_profile=PROFILE)
        close(pixels_of("side.jpg"), np.rot90(iio.imread("up.jpg"), -1))
        run("deblur side.jpg --psf disc:1 -o out.jpg --force")
        assert Image.open("out.jpg").info["icc_profile"] == PROFILE


def test_floats_and_error_bars_are_in_the_files_units():
    png("in.png", GREY)
    run("deblur in.png --psf gaussian:1 -o mean.tif --float --std std.npy --sigma 0.02")
    expected = sd.deblur(GREY, sd.psf.gaussian(1), sigma=0.02 * 255)
    close(tifffile.imread("mean.tif"), expected.mean, 1e-6)
    close(np.load("std.npy"), expected.std, 1e-6)


def test_a_short_axis_is_never_guessed():
    np.save("three.npy", STACK)
    tifffile.imwrite("three.tif", STACK, photometric="rgb", planarconfig="separate")
    np.save("psf.npy", np.ones((1, 3, 3)))
    for name in ("three.npy", "three.tif"):
        run(f"deblur {name} --psf disc:1 -o out.npy --force", error="--channel-axis 0")
        for options, axis in (
            ("--psf disc:1 --volume", None),
            ("--psf disc:1 --channel-axis 0", 0),
        ):
            run(f"deblur {name} {options} -o out.npy --force --float")
            close(
                np.load("out.npy"),
                sd.deblur(STACK, sd.psf.disc(1, 3 - (axis == 0)), axis).mean,
                1e-6,
            )
        run(f"deblur {name} --psf psf.npy -o out.npy --force")


def test_mistakes_get_one_line_and_lose_nothing():
    png("in.png", GREY)
    before = Path("in.png").read_bytes()
    Path("cut.png").write_bytes(before[:200])
    np.save("float.npy", GREY / 1.0)
    header = b"IHDR" + struct.pack(">II", 10**6, 10**6) + before[24:29]
    Path("huge.png").write_bytes(
        before[:12] + header + struct.pack(">I", zlib.crc32(header)) + before[33:]
    )
    for line, error in {
        "deblur in.png --psf disc:1 -o in.png": "--force",
        "deblur no.png --psf disc:1 -o out.png": "no file",
        "deblur cut.png --psf disc:1 -o out.png": "cannot be read",
        "deblur huge.png --psf disc:1 -o out.png": "GiB",
        "deblur in.png --psf blob:1 -o out.png": "gaussian:STD",
        "deblur in.png --psf gaussian:x -o out.png": "gaussian:STD",
        "deblur in.png --psf gaussian:50 -o out.png": "larger than",
        "deblur in.png --psf disc:1 -o no/out.png": "folder",
        "deblur in.png --psf disc:1 -o out.xyz": "must end in",
        "deblur in.png --psf disc:1 -o out.png --std std.png": "cannot hold",
        "deblur float.npy --psf disc:1 -o out.png": "cannot hold",
        "deblur in.png --psf disc:1 -o out.png --sigma 5": "pass 0.01961",
        "compare float.npy": "data_range",
        "compare in.png --sigma 10": "pass 0.03922",
        "compare in.png --alpha nan": "alpha must be a finite number, got nan.\n",
        "compare in.png --sigma 0": "sigma",
        "compare in.png --steps 0": "steps must be from 1",
    }.items():
        run(line, error=error)
    assert Path("in.png").read_bytes() == before
    assert len(list(Path().iterdir())) == 4


def command(line, **variables):
    """The installed entry point, in a process of its own."""
    code = "from spectral_diff.commands.cli import run; run()"
    arguments = [sys.executable, "-c", code, *line.split()]
    return subprocess.run(arguments, capture_output=True, env=os.environ | variables)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "npy", "fits"])
def test_a_full_disk_leaves_the_old_file(suffix):
    resource = pytest.importorskip("resource")
    png("in.png", RGB)
    line, target = f"deblur in.png --psf disc:1 -o out.{suffix} --force", Path(f"out.{suffix}")
    run(line)
    size = target.stat().st_size
    target.write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in (100, size // 2, size - 1):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            run(line, error=f"{target} was not written")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert target.read_text() == "old"
    assert sorted(path.name for path in Path().iterdir()) == ["in.png", target.name]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("compare in.png --steps 20 --out study", b"alpha_DPS = "),
        ("deblur in.png --psf disc:1 -o out.png", b"sigma = "),
    ],
)
@pytest.mark.slow
def test_commands_print_in_a_legacy_encoding(line, expected):
    png("in.png", GREY)
    done = command(line, PYTHONIOENCODING="cp1252")
    assert done.returncode == 0, done.stderr
    assert expected in done.stdout
    assert b"\\u" not in done.stdout
