"""Immutability, for the public types."""

from typing import Any

from numpy.typing import NDArray


class Frozen:
    """A base whose attributes are set once, with `_set`."""

    def _set(self, **attributes: Any) -> None:
        vars(self).update(attributes)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A {type(self).__name__} is immutable: make a new one to set {name}.")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)


def read_only(values: NDArray) -> NDArray:
    """A view through which `values` cannot be changed."""
    view = values.view()
    view.flags.writeable = False
    return view
