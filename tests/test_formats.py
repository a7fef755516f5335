"""Files as microscopes, telescopes and cameras write them."""

import re
import struct
import tracemalloc
import zlib
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from cases import close
from files import invoked, notes, pixels_of, png, run
from photos import DATA
from PIL import Image, ImageOps, PngImagePlugin
from scipy import ndimage

import spectral_diff as sd
from spectral_diff.commands.files import tiff_writing

pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.usefixtures("folder")]
RGB = ndimage.gaussian_filter(iio.imread(DATA / "chelsea.png")[:40, :48], 1, axes=(0, 1))
GREY = RGB[..., 1].copy()
PSF = sd.psf.gaussian(1)
QUICK = "--psf gaussian:1 --no-adaptive --force"


def restored(pixels, axis=None):
    psf = sd.psf.gaussian(1, pixels.ndim - (axis is not None))
    return sd.deblur(pixels, psf, axis, adaptive=False).mean


def planes(*shape):
    """Different pictures, as float32."""
    shifts = np.arange(np.prod(shape)).reshape(shape)
    return np.float32([np.roll(GREY, 3 * x, 0) + 9.0 * x for x in shifts.flat]).reshape(
        *shape, 40, 48
    )


@pytest.mark.parametrize(
    ("axes", "shape", "options"),
    [
        ("TYX", (3,), {"imagej": True}),
        ("TZYX", (2, 5), {"imagej": True, "compression": "zlib"}),
        ("TZCYX", (2, 5, 2), {"imagej": True, "byteorder": ">"}),
        ("CTYX", (2, 3), {"ome": True, "compression": "zlib"}),
    ],
)
def test_only_space_is_deblurred(axes, shape, options):
    pixels = planes(*shape)
    tifffile.imwrite("in.tif", pixels, photometric="minisblack", metadata={"axes": axes}, **options)
    run(f"deblur in.tif {QUICK} -o out.tif")
    time = axes.index("T")
    channel = axes.replace("T", "").index("C") if "C" in axes else None
    expected = np.stack([restored(x, channel) for x in np.moveaxis(pixels, time, 0)], time)
    with tifffile.TiffFile("out.tif") as file:
        assert file.series[0].axes == axes
        close(file.asarray(), expected, 1e-5)
    assert sorted(x.name for x in Path().iterdir()) == ["in.tif", "out.tif"]
    run("compare in.tif", error="frames")


def test_a_film_takes_the_memory_of_a_few_frames(monkeypatch):
    film = np.random.default_rng(0).random((200, 64, 64), np.float32)
    tifffile.imwrite("in.tif", film, imagej=True, metadata={"axes": "TYX"})
    result = sd.deblur(film[0], PSF, adaptive=False)
    monkeypatch.setattr(sd, "deblur", lambda *_, **__: result)
    run(line := f"deblur in.tif {QUICK} -o out.tif --std std.npy")
    close(np.load("std.npy")[-1], result.std, 1e-6)
    tracemalloc.start()
    run(line)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < film.nbytes / 4


def test_three_bare_planes_are_never_guessed():
    tifffile.imwrite("in.tif", pixels := planes(3), photometric="minisblack")
    fits.writeto("in.fits", pixels)
    for name in ("in.tif", "in.fits"):
        run(f"deblur {name} {QUICK} -o out.npy", error="--channel-axis 0, --volume, or --axes")
        run(f"deblur {name} {QUICK} -o out.npy --axes TYX")
        close(np.load("out.npy"), list(map(restored, pixels)), 1e-5)
    fits.setval("in.fits", "CTYPE3", value="RGB")
    run(f"deblur in.fits {QUICK} -o out.npy")
    close(np.load("out.npy"), restored(pixels, 0), 1e-5)
    tifffile.imwrite("long.tif", planes(6))
    assert "--axes TYX" in notes(f"deblur long.tif {QUICK} -o out.npy")


@pytest.mark.parametrize("is_ome", [False, True])
def test_one_image_of_several_is_chosen(is_ome):
    images = [x if is_ome else x[i:] for i, x in enumerate(planes(5))]
    with tifffile.TiffWriter("in.tif", ome=is_ome) as file:
        for i, image in enumerate(images):
            file.write(image, metadata={"Name": f"well{i}"} if is_ome else None)
    run(f"deblur in.tif {QUICK} -o out.tif", error="5 separate images")
    run(f"deblur in.tif {QUICK} -o out.tif --series 7", error="--series")
    run(f"deblur in.tif {QUICK} -o out.tif --series {'well3' if is_ome else 3}")
    with tifffile.TiffFile("out.tif") as file:
        assert [x.name for x in file.series] == ["well3" * is_ome]
        close(file.asarray(), restored(images[3]), 1e-5)


def test_ome_metadata_are_kept():
    sizes = {"PhysicalSizeX": 0.1, "PhysicalSizeY": 0.1, "PhysicalSizeZ": 0.3}
    metadata = {"axes": "ZYX", "Channel": {"Name": "α-tubulin <488>"}} | sizes
    tifffile.imwrite("in.ome.tif", planes(6).astype(np.uint16), metadata=metadata)
    assert "not keep" not in notes(f"deblur in.ome.tif {QUICK} -o out.tif --float")
    with tifffile.TiffFile("out.tif") as file:
        kept = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
        assert (file.series[0].axes, file.series[0].dtype) == ("ZYX", np.float32)
    assert kept.items() >= sizes.items()
    assert kept["Channel"]["Name"] == "α-tubulin <488>"
    assert "not keep the input's OME metadata" in notes(f"deblur in.ome.tif {QUICK} -o out.npy")


def test_imagej_colour_keeps_its_metadata():
    metadata = {"unit": "um", "Info": "objective = 60x", "Labels": ["well"], "loop": False}
    tifffile.imwrite("in.tif", RGB, imagej=True, resolution=(8, 4), metadata=metadata)
    run(f"deblur in.tif {QUICK} -o out.tif")
    with tifffile.TiffFile("in.tif") as old, tifffile.TiffFile("out.tif") as new:
        assert new.imagej_metadata == old.imagej_metadata
        assert (new.series[0].axes, new.pages[0].resolution) == ("YXS", (8, 4))
    assert "ImageJ metadata" in notes(f"deblur in.tif {QUICK} -o out.tif --float")
    assert 'PhysicalSizeY="0.25"' in tifffile.tiffcomment("out.tif")


def test_planar_colour_and_other_tags_are_kept():
    tags = [(315, "s", 0, "A lab", True), (33550, "d", 3, (30, 30, 0), True)]
    options = {"photometric": "rgb", "planarconfig": "separate", "metadata": None}
    tifffile.imwrite(
        "in.tif", np.moveaxis(RGB, 2, 0), extratags=tags, description="Day 2", **options
    )
    for source, target in (("in.tif", "out.tif"), ("out.tif", "again.tif")):
        run(f"deblur {source} {QUICK} -o {target}")
        with tifffile.TiffFile(target) as file:
            page = file.pages[0]
            assert (page.photometric.name, page.axes) == ("RGB", "SYX")
            assert [page.tags.valueof(x) for x in (315, 33550)] == ["A lab", (30, 30, 0)]
            assert "Day 2" in (page.description, page.description1)


@pytest.mark.parametrize("suffix", ["fits", "fits.gz", "fits.fz"])
def test_fits_keeps_its_header_and_its_other_units(suffix):
    header = fits.Header({"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 83.6, "GAIN": 2.5})
    kind = fits.CompImageHDU if suffix.endswith("fz") else fits.ImageHDU
    images = planes(2).astype(np.uint16) * 150
    table = fits.BinTableHDU.from_columns([fits.Column("flux", "E", array=[1.5])], name="STARS")
    units = [kind(x, header, name=name) for x, name in zip(images, ("SCI", "ERR"), strict=True)]
    fits.HDUList([fits.PrimaryHDU(), *units, table]).writeto(f"in.{suffix}", checksum=True)
    assert "1 (ERR)" in notes(f"deblur in.{suffix} {QUICK} -o out.{suffix}")
    run(f"deblur in.{suffix} {QUICK} -o out.{suffix} --series ERR --float")
    with fits.open(f"out.{suffix}") as written:
        close(written["ERR"].data, restored(images[1]), 1e-6)
        assert all(written["ERR"].header[key] == x for key, x in header.items())
        np.testing.assert_array_equal(written["SCI"].data, images[0])
        assert written["STARS"].data["flux"] == [1.5]


def test_planar_colour_from_tifffile_stays_colour_once_that_is_settled():
    tifffile.imwrite("in.tif", np.moveaxis(RGB, 2, 0), photometric="rgb", planarconfig="separate")
    run(f"deblur in.tif {QUICK} -o out.tif --channel-axis 0")
    with tifffile.TiffFile("out.tif") as file:
        assert (file.pages[0].photometric.name, file.pages[0].axes) == ("RGB", "SYX")


def test_a_file_of_an_unknown_kind_is_not_guessed():
    fits.writeto("in.dat", GREY)
    run(f"deblur in.dat {QUICK} -o out.npy", error="after its format")


def test_a_stack_that_is_cut_short_is_refused():
    tifffile.imwrite("in.tif", planes(2), imagej=True)
    Path("in.tif").write_bytes(Path("in.tif").read_bytes()[:10_000])
    run(f"deblur in.tif {QUICK} -o out.tif", error="cut short")


def test_a_signal_as_a_tiff():
    tifffile.imwrite("in.tif", GREY.ravel())
    run(f"deblur in.tif {QUICK} -o out.tif --float")
    close(tifffile.imread("out.tif"), restored(GREY.ravel()), 1e-6)


def test_other_colour_spaces_become_rgb():
    for mode in ("YCbCr", "LAB"):
        Image.fromarray(RGB).convert(mode).save("in.tif")
        assert np.abs(pixels_of("in.tif") - RGB.astype(int)).max() <= 4
    tifffile.imwrite("in.tif", RGB, compression="jpeg")
    assert np.abs(pixels_of("in.tif") - RGB.astype(int)).mean() < 2


def test_premultiplied_alpha():
    alpha = np.where(np.indices(GREY.shape)[1] < 24, 65535, 30000)[..., None]
    stored = np.dstack([257.0 * RGB * alpha / 65535, alpha]).round().astype(np.uint16)
    tifffile.imwrite("in.tif", stored, photometric="rgb", extrasamples=["assocalpha"])
    run(f"deblur in.tif {QUICK} -o out.tif")
    run(f"deblur in.tif {QUICK} -o out.png")
    straight = pixels_of("out.png")[..., :3]
    close(straight, restored(257.0 * RGB, 2).clip(0), 1e-2)
    with tifffile.TiffFile("out.tif") as file:
        assert file.pages[0].extrasamples == (1,)
        close(file.asarray(), np.dstack([straight / 65535 * alpha, alpha]), 1e-4)
    assert "alpha channel" in notes(f"deblur in.tif {QUICK} -o out.jpg")


def test_types_hold_their_values():
    np.save("wide.npy", wide := GREY + np.uint32(3e9))
    run(f"deblur wide.npy {QUICK} -o out.npy --float")
    close(np.load("out.npy") - 3e9, restored(wide) - 3e9, 1e-4)
    np.save("half.npy", (GREY * (65500 / GREY.max())).astype(np.float16))
    assert "clipped to float16" in notes(f"deblur half.npy {QUICK} -o out.npy")
    assert np.isfinite(np.load("out.npy")).all()


def test_a_large_output_is_a_bigtiff(monkeypatch):
    monkeypatch.setattr(tiff_writing, "LARGEST", 1000)
    tifffile.imwrite("in.tif", GREY)
    run(f"deblur in.tif {QUICK} -o out.tif")
    with tifffile.TiffFile("out.tif") as file:
        assert file.is_bigtiff


@pytest.mark.parametrize("suffix", ["tif", "png", "jpg"])
def test_pictures_are_turned_upright_and_keep_their_tags(suffix):
    exif = Image.Exif()
    exif[0x010F] = "A maker"
    for exif[0x0112] in range(1, 9):
        Image.fromarray(RGB).save(f"in.{suffix}", exif=exif, dpi=(300, 150))
        with open(f"in.{suffix}", "rb") as file:
            close(pixels_of(f"in.{suffix}"), shown := ImageOps.exif_transpose(Image.open(file)))
    run(f"deblur in.{suffix} {QUICK} -o out.{suffix}")
    with Image.open(f"out.{suffix}") as written:
        assert written.size == shown.size
        assert (written.getexif()[0x010F], written.getexif().get(0x0112, 1)) == ("A maker", 1)
        assert written.info["dpi"] == pytest.approx((150, 300), abs=0.02)


def test_a_png_keeps_its_chunks():
    info = PngImagePlugin.PngInfo()
    info.add(b"gAMA", struct.pack(">I", 45455))
    info.add(b"cHRM", struct.pack(">8I", *range(30000, 38000, 1000)))
    info.add_text("Title", "Café")
    Image.fromarray(RGB).save("in.png", pnginfo=info)
    run(f"deblur in.png {QUICK} -o out.png")
    with Image.open("in.png") as old, Image.open("out.png") as new:
        assert new.info == old.info
    assert "gAMA chunk" in notes(f"deblur in.png {QUICK} -o out.jpg")


def test_an_interlaced_png_is_read_quietly(capfd, caplog):
    passes = (0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2)
    rows = [row for a, b, c, d in (*passes, (1, 2, 0, 1)) for row in GREY[a::b, c::d]]
    chunks = [
        b"IHDR" + struct.pack(">2I5B", 48, 40, 8, 0, 0, 0, 1),
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)),
        b"IEND",
    ]
    framed = [struct.pack(">I", len(x) - 4) + x + struct.pack(">I", zlib.crc32(x)) for x in chunks]
    Path("in.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    said = notes(f"deblur in.png {QUICK} -o out.npy --float")
    assert "nterlace" not in said + capfd.readouterr().err + caplog.text
    close(np.load("out.npy"), restored(GREY), 1e-6)


def test_a_psf_for_each_channel():
    tifffile.imwrite("in.tif", pixels := planes(2), imagej=True, metadata={"axes": "CYX"})
    psfs = [np.pad(PSF, 4), sd.psf.gaussian(2)]
    tifffile.imwrite("psf.tif", np.float32(psfs), imagej=True, metadata={"axes": "CYX"})
    for given in ("--psf gaussian:1 --psf gaussian:2", "--psf psf.tif"):
        run(f"deblur in.tif {given} -o out.npy --force")
        close(np.load("out.npy"), sd.deblur(pixels, psfs, 0).mean, 1e-3)
    run("deblur in.tif --psf psf.tif --psf disc:1 -o other.npy", error="3 PSFs")


def test_one_bad_file_loses_no_other():
    png("a.png", GREY)
    Path("b.png").write_text("damaged")
    Image.fromarray(RGB).save("c.bmp")
    result = invoked("deblur a.png b.png c.bmp --psf gaussian:1 -o sharp --std bars", code=1)
    assert "b.png: Error" in result.stderr
    assert sorted(map(str, Path().glob("*/*"))) == [
        *("bars/a.tif", "bars/c.tif", "sharp/a.png", "sharp/c.tif")
    ]
    close(pixels_of("sharp/a.png"), sd.deblur(GREY, PSF).mean.round().clip(0))
    run(f"deblur a.png c.bmp {QUICK} -o .", error="is one of the images")
    run(f"deblur a.png sharp/a.png {QUICK} -o more", error="both be written")
    run(f"deblur a.png c.bmp {QUICK} -o out.png", error="go to a folder")


@pytest.mark.parametrize("command", ["deblur -o out.npy", "compare"])
def test_refusals_name_only_the_commands_options(command):
    arrays = {"grey": GREY, "tiny": GREY[:4, :4], "four": planes(5, 5), "three": planes(3)}
    for name, array in (arrays | {"cube": np.ones((3, 3, 3)), "flat": 1e3 * PSF[3:6, 1:8]}).items():
        np.save(name, array)
    known = run(f"{command.split()[0]} --help")
    for line in (
        "grey.npy --psf cube.npy",
        "grey.npy --psf flat.npy --pedestal 900",
        "grey.npy --psf disc:1 --axes TYX",
        "grey.npy --psf disc:1 --series 2",
        "four.npy --psf disc:1",
        "three.npy --psf disc:1",
        "tiny.npy --psf disc:1" if "out" in command else "three.npy --axes TYX",
    ):
        message = invoked(f"{command} {line}", code=1).stderr
        assert not re.search(r"`|sd\.|\[None\]", message)
        assert all(option in known for option in re.findall(r"--[a-z-]+", message))
