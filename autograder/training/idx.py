"""Reads a folder of IDX files, the format of MNIST and Fashion-MNIST."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from autograder.training import DataError


class Examples(NamedTuple):
    images: np.ndarray  # uint8, (n, 28, 28)
    labels: np.ndarray  # uint8, (n,)


def read_folder(folder: Path) -> tuple[Examples, Examples]:
    """The training set and the test set."""
    return _read_examples(folder, "train"), _read_examples(folder, "t10k|test")


def unpack(content: bytes, name: str) -> bytes:
    """Goes by the content, because browsers unpack a download and leave its name as it was."""
    if not content.startswith(b"\x1f\x8b"):
        return content
    try:
        return gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{name} is damaged and can't be unpacked ({error}). Fetch it again.") from error


def _read_examples(folder: Path, split: str) -> Examples:
    image_file, label_file = _find(folder, split, "images", 3), _find(folder, split, "labels", 1)
    images, labels = _read_array(image_file, 3), _read_array(label_file, 1)
    if images.shape[1:] != (28, 28):
        rows, columns = images.shape[1:]
        raise DataError(f"{image_file} holds images of {rows} x {columns} pixels; the network takes 28 x 28.")
    if len(images) != len(labels):
        raise DataError(f"{image_file} has {len(images)} images, but {label_file} has {len(labels)} labels.")
    if not len(images):
        raise DataError(f"{image_file} holds no images.")
    if labels.max() > 9:
        raise DataError(f"{label_file} holds the label {labels.max()}; the network knows 0 to 9.")
    return Examples(images, labels)


def _find(folder: Path, split: str, kind: str, rank: int) -> Path:
    """Looks in subfolders too: torchvision keeps the files in `MNIST/raw`, and unzipping adds folders."""
    pattern = re.compile(rf"(\w[\w-]*[-_])?({split})[-_.]{kind}([-_.]idx{rank})?([-_.]ubyte)?(\.gz)?", re.I)
    usual = f"{split.split('|')[0]}-{kind}-idx{rank}-ubyte"
    for depth in ("*", "*/*", "*/*/*"):
        found = sorted(path for path in folder.glob(depth) if pattern.fullmatch(path.name) and path.is_file())
        if len({(path.parent, pattern.sub(r"\1", path.name)) for path in found}) > 1:
            names = ", ".join(str(path.relative_to(folder)) for path in found)
            raise DataError(f"{folder} holds several data sets ({names}). Give a folder with just one.")
        if found:
            return found[0]
    raise DataError(f"{folder} has no {usual} or {usual}.gz.")


def _read_array(path: Path, rank: int) -> np.ndarray:
    try:
        content = unpack(path.read_bytes(), str(path))
    except OSError as error:
        raise DataError(f"{path} can't be read: {error.strerror}.") from error
    header = 4 + 4 * rank
    if len(content) < header or content[:4] != bytes([0, 0, 8, rank]):
        kind = "images" if rank == 3 else "labels"
        raise DataError(f"{path} is not an IDX file of {kind}: it starts with {content[:12]!r}.")
    shape = struct.unpack(f">{rank}I", content[4:header])
    wanted, found = math.prod(shape), len(content) - header
    if found != wanted:
        raise DataError(f"{path} is damaged: its header promises {wanted:,} bytes, and it holds {found:,}.")
    return np.frombuffer(content, np.uint8, offset=header).reshape(shape)
