"""Each pixel's posterior variance, as that of a stationary problem with the pixel's own S and w.

Near holes and borders, each band of frequencies counts the data within about its wavelength.
"""

import operator

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.local import looked_up
from spectral_diff.restore.adaptive import contrast as contrasts
from spectral_diff.restore.adaptive.field import Field

_BANDS = np.array([0, 0.03, 0.08, 0.2, np.inf])  # in cycles per pixel
_REACHES = 10.0, 4.0, 2.0, 1.0  # of each band, in pixels


def variances(field: Field) -> NDArray:
    """(C, *shape), of the channels."""
    filters = field.filters
    grid = filters.grid
    crop = field.crop[1:]
    lam, g, places = field.spectra()
    bands = np.searchsorted(_BANDS, grid.radius()[places]) - 1
    weight = field.weight.mean(axis=0)
    seen = (field.weight > 0).mean(axis=0, dtype=np.float32)
    strengths = [contrasts.strength(x)[crop] for x in field.contrast]

    total = np.zeros((len(lam), *field.shape), np.float32)
    for band, reach in enumerate(_REACHES):
        nearby = np.exp(-2 * (np.pi * reach * grid.radius()) ** 2) * filters.h.conj()
        share, data = (grid.filter(x, operator.imul, nearby)[crop] for x in (seen, weight))
        share = np.clip(share, 0, 1)
        data = np.maximum(data, 1e-4 * data.max() * share + 1e-20)
        blind = contrasts.blindness(share)
        for c, own in enumerate(lam[:, bands == band]):
            table = contrasts.tabulated(g[bands == band] * own, own / len(g))
            s = strengths[c]
            informed = looked_up(table, s * data)
            total[c] += s * informed * (np.float32(table[0] + 1e-30) / (informed + 1e-30)) ** blind
    return np.tensordot(filters.mixing**2, total, 1)
