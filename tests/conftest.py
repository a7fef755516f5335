from importlib.resources import files

import imageio.v3 as iio
import pytest
from hypothesis import HealthCheck, settings
from photos import DATA, SPOT, photographed

import spectral_diff as sd

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def grass():
    return iio.imread(files("spectral_diff") / "data/grass.png") / 255


@pytest.fixture(scope="session")
def problem(grass):
    return sd.Problem(sd.Gaussian.from_texture(grass[:128, :128]), sd.psf.shake(9, 0), 10 / 255)


@pytest.fixture(scope="session")
def v(problem):
    return problem.observe(problem.prior.sample(rng=0), rng=1)


@pytest.fixture(scope="session")
def camera():
    return iio.imread(DATA / "camera.png") / 255


@pytest.fixture(scope="session")
def shot(camera):
    return photographed(camera[:140, :150], SPOT, 0.01)


@pytest.fixture
def threads():
    yield sd.set_threads
    sd.set_threads(None)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
