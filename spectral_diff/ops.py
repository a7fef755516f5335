"""Operators for `Problem.from_operator`. In `A @ B`, B acts first.

`A(x)` applies one to an image; name the image's colour axis, if any, with `channel_axis`.
"""

from spectral_diff.model.operators import Blur, Decimate, Mask, Mix, Operator

__all__ = ["Blur", "Decimate", "Mask", "Mix", "Operator"]
