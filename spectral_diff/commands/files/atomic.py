"""Writing a file. A write is atomic, and replaces a file only when asked to."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def require_free(path: Path, force: bool) -> None:
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name a file.")
    if os.path.lexists(path) and not force:
        raise FileExistsError(f"{path} exists. Pass --force to replace it.")


@contextmanager
def scratch(path: Path) -> Iterator[Path]:
    """A temporary file's name, on the disk that `path` will be written to."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".spectral-diff-") as folder:
        yield Path(folder, path.name)


@contextmanager
def blamed(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(f"{path} was not written: {error.strerror or error}.") from None


@contextmanager
def written(path: Path, force: bool) -> Iterator[BinaryIO]:
    """A file beside `path`, which is moved there when it is finished."""
    with blamed(path), scratch(path) as draft:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())  # a network disk may say only now that it is full
        require_free(path, force)
        draft.replace(path)


def write(path: Path, content: bytes, force: bool) -> None:
    with written(path, force) as file:
        file.write(content)
