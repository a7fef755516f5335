"""PSFs as tables, MATLAB files and calibrated images."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from astropy.io import fits
from cases import close
from files import notes, run
from photos import rms
from scipy.io import savemat

import spectral_diff as sd
from spectral_diff.commands.psfs import Source

pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.usefixtures("folder")]
KERNEL = np.arange(1, 26).reshape(5, 5) / 8


def values(name, ndim=2):
    (kernel,) = Source(name).kernels(ndim)
    return kernel.values


@pytest.mark.parametrize(
    "text",
    [
        "1 2.5\n3 4\n",
        "1,2.5\r\n3,4\r\n",
        "\ufeff1\t2.5\n3\t4",
        "1; 2.5;\n\n3; 4;\n",
        '# a, b\n"1","2.5"\n3,4\n,\n',
        "1;2,5\n3;4",
        "1,0\t2,5\n3,0\t4,0",
        "1 2,5\n3 4",
        '1,"2,5"\n3,4',
        "sep=;\n1;2,5\n3;4",
        "a,b\n1,2.5\n3,4",
        "PSF of 3 May, 60x; oil\n\n1,2.5\n3,4",
        "Measured PSF;;\n;;\n;1;2,5\n;3;4",
        '"","V1","V2"\n"1",1,2.5\n"2",3,4',
    ],
)
def test_tables(text):
    Path("psf.csv").write_bytes(text.encode())
    assert values("psf.csv").tolist() == [[1, 2.5], [3, 4]]


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("header", [False, True])
@pytest.mark.parametrize("dialect", [{}, {"sep": ";", "decimal": ","}, {"sep": "\t"}])
def test_tables_from_pandas(index, header, dialect):
    pd.DataFrame(KERNEL).to_csv("psf.csv", index=index, header=header, **dialect)
    close(values("psf.csv"), KERNEL)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("#DIV/0!,2,1\n2,4,2\n1,2,1", "line 1 has the spreadsheet error #DIV/0!"),
        ("1,2,\n2,4,\n1,2,", "cell 3 of line 1 is empty"),
        ("1,2,1\n2,4,2\n,,", "cell 1 of line 3 is empty"),
        ("x,2,1\n2,4,2\n1,2,1", "cell 1 of line 1 is 'x'"),
        ("1 2\n3", "line 2 has 1 cells"),
        ("12;1.234\n1.234;12", "a fraction or thousands"),
        ("0,25\n0,5\n0,25", "one column with decimal commas"),
        ("1 2\n3 4\n\n5 6\n7 8", "several tables"),
        ("x,value\n" + "1,0.5\n" * 9, "list of records"),
        ("", "empty"),
    ],
)
def test_ambiguous_tables(text, cause):
    Path("psf.txt").write_text(text)
    with pytest.raises(ValueError, match=f"not a table of numbers.*{cause}"):
        values("psf.txt")


def test_matlab_files():
    savemat("one.mat", {"h": KERNEL, "sigma": 2})
    savemat("stack.mat", {"PSF": np.dstack([KERNEL, 2 * KERNEL]), "image": KERNEL})
    savemat("two.mat", {"a": KERNEL, "b": KERNEL})
    close(values("one.mat"), KERNEL)
    close(values("stack.mat"), [KERNEL, 2 * KERNEL])
    with pytest.raises(ValueError, match="name it psf"):
        values("two.mat")


def test_a_field_of_beads_is_refused_and_a_shake_is_not(shot):
    np.save("in.npy", shot[1][:60, :60])
    beads = np.tile(np.pad(sd.psf.gaussian(1.5), 6), (2, 2))
    tifffile.imwrite("beads.tif", np.random.default_rng(0).poisson(100 + 2e4 * beads).astype("u2"))
    run("deblur in.npy --psf beads.tif -o out.npy", error="4 separate spots")
    run("deblur in.npy --psf beads.tif -o out.npy --psf-as-is")
    for seed in range(40):
        np.save("shake.npy", psf := sd.psf.shake(31, seed))
        close(values("shake.npy"), psf)


def imagej(name, pixels, microns):
    tags = {"resolution": (1 / microns,) * 2, "metadata": {"unit": "um"}}
    tifffile.imwrite(name, pixels.astype(np.float32), imagej=True, **tags)


def ome(name, pixels, microns):
    sizes = {f"PhysicalSize{x}": 1e3 * microns for x in "XY"}
    tifffile.imwrite(name, pixels, ome=True, metadata=sizes | {f"{x}Unit": "nm" for x in sizes})


def sky(name, pixels, arcseconds):
    cards = {"CTYPE1": "RA---TAN", "CD1_2": arcseconds / 3600, "CD2_1": arcseconds / 3600}
    fits.writeto(name, pixels, fits.Header(cards))


@pytest.mark.parametrize(("save", "suffix"), [(imagej, "tif"), (ome, "tif"), (sky, "fits")])
def test_a_psf_with_other_pixels_is_resampled(shot, save, suffix):
    truth, image = (x[:80, :80] for x in shot)
    save(f"in.{suffix}", image, 0.1)
    save(f"psf.{suffix}", sd.psf.gaussian(3), 0.05)
    save(f"wrong.{suffix}", sd.psf.gaussian(3), 350)
    assert "from 0.05 to 0.1" in notes(f"deblur in.{suffix} --psf psf.{suffix} -o out.npy")
    best = sd.deblur(image, sd.psf.gaussian(1.5)).mean
    assert rms(np.load("out.npy") - truth) < 1.03 * rms(best - truth)
    run(f"deblur in.{suffix} --psf wrong.{suffix} -o other.npy", error="--psf-as-is")
