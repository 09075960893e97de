"""Remakes the network's weights from MNIST or Fashion-MNIST."""

import gzip
import hashlib
import http.client
import io
import math
import re
import shutil
import struct
import tempfile
import urllib.request
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from rich.progress import Progress
from safetensors.numpy import save

from autograder.course import CourseError
from course_utils import data
from course_utils.files import replacing
from course_utils.model import Weights, torch_cnn

#: Twice the largest of the files, unpacked.
_LARGEST = 100_000_000
SAMPLE_SIZE = 5000
_BATCH = 64


class Examples(NamedTuple):
    images: np.ndarray  # uint8, (n, 28, 28)
    labels: np.ndarray  # uint8, (n,)

    def only(self, which: np.ndarray) -> "Examples":
        return Examples(self.images[which], self.labels[which])


def read_folder(folder: Path) -> tuple[Examples, Examples]:
    """Reads the training set and the test set."""
    return _read_examples(folder, "train"), _read_examples(folder, "t10k|test")


def unpack(content: bytes, name: str) -> bytes:
    """Unpacks gzip. It goes by the content, because browsers unpack a download and keep its name."""
    if not content.startswith(b"\x1f\x8b"):
        return content
    try:
        return gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        raise CourseError(f"{name} is damaged and can't be unpacked ({error}). Fetch it again.") from error


def _read_examples(folder: Path, split: str) -> Examples:
    image_file, label_file = _find(folder, split, "images", 3), _find(folder, split, "labels", 1)
    images, labels = _read_array(image_file, 3), _read_array(label_file, 1)
    if images.shape[1:] != (28, 28):
        rows, columns = images.shape[1:]
        raise CourseError(
            f"{image_file} holds images of {rows} x {columns} pixels; the network takes 28 x 28."
        )
    if len(images) != len(labels):
        raise CourseError(
            f"{image_file} has {len(images)} images, but {label_file} has {len(labels)} labels."
        )
    if not len(images):
        raise CourseError(f"{image_file} holds no images.")
    if labels.max() > 9:
        raise CourseError(f"{label_file} holds the label {labels.max()}; the network knows 0 to 9.")
    return Examples(images, labels)


def _find(folder: Path, split: str, kind: str, rank: int) -> Path:
    """Looks in subfolders too: torchvision keeps the files in `MNIST/raw`, and unzipping adds folders."""
    pattern = re.compile(rf"(\w[\w-]*[-_])?({split})[-_.]{kind}([-_.]idx{rank})?([-_.]ubyte)?(\.gz)?", re.I)
    usual = f"{split.split('|')[0]}-{kind}-idx{rank}-ubyte"
    for depth in ("*", "*/*", "*/*/*"):
        found = sorted(path for path in folder.glob(depth) if pattern.fullmatch(path.name) and path.is_file())
        if len({(path.parent, pattern.sub(r"\1", path.name)) for path in found}) > 1:
            names = ", ".join(str(path.relative_to(folder)) for path in found)
            raise CourseError(f"{folder} holds several data sets ({names}). Give a folder with just one.")
        if found:
            return found[0]
    raise CourseError(f"{folder} has no {usual} or {usual}.gz.")


def _read_array(path: Path, rank: int) -> np.ndarray:
    try:
        content = unpack(path.read_bytes(), str(path))
    except OSError as error:
        raise CourseError(f"{path} can't be read: {error.strerror}.") from error
    header = 4 + 4 * rank
    if len(content) < header or content[:4] != bytes([0, 0, 8, rank]):
        kind = "images" if rank == 3 else "labels"
        raise CourseError(f"{path} is not an IDX file of {kind}: it starts with {content[:12]!r}.")
    shape = struct.unpack(f">{rank}I", content[4:header])
    wanted, found = math.prod(shape), len(content) - header
    if found != wanted:
        raise CourseError(f"{path} is damaged: its header promises {wanted:,} bytes, and it holds {found:,}.")
    return np.frombuffer(content, np.uint8, offset=header).reshape(shape)


class Source(NamedTuple):
    url: str
    #: MD5 by file name: of the .gz file, or of its content, which stays the same when a mirror repacks it.
    checksums: dict[str, str]


SOURCES = {
    "mnist": Source(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        {
            "train-images-idx3-ubyte.gz": "6bbc9ace898e44ae57da46a324031adb",
            "train-labels-idx1-ubyte.gz": "a25bea736e30d166cdddb491f175f624",
            "t10k-images-idx3-ubyte.gz": "2646ac647ad5339dbf082846283269ea",
            "t10k-labels-idx1-ubyte.gz": "27ae3e4e09519cfbb04c329615203637",
        },
    ),
    "fashion-mnist": Source(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        {
            "train-images-idx3-ubyte.gz": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "train-labels-idx1-ubyte.gz": "25c81989df183df01b3e8a0aad5dffbe",
            "t10k-images-idx3-ubyte.gz": "bef4ecab320f06d8554ea6380940ec79",
            "t10k-labels-idx1-ubyte.gz": "bb300cfdad3c16e7a12a480ee83cd310",
        },
    ),
}


def download(source: Source, folder: Path, progress: Progress) -> None:
    """Fills the folder. A file that is there already and has the right checksum is not fetched again."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, checksum in source.checksums.items():
        path = folder / name
        if path.is_file() and _matches(path.read_bytes(), checksum):
            continue
        url = f"{source.url.rstrip('/')}/{name}"
        content = _fetch(url, name, progress)
        if not _matches(content, checksum):
            raise CourseError(
                f"{url} fails its checksum: it is damaged, or another file. Try again, or --mirror."
            )
        path.write_bytes(content)


def _matches(content: bytes, checksum: str) -> bool:
    try:
        forms = (content, unpack(content, "The download"))
    except CourseError:
        return False
    return any(hashlib.md5(form, usedforsecurity=False).hexdigest() == checksum for form in forms)


def _fetch(url: str, name: str, progress: Progress) -> bytes:
    content = bytearray()
    try:
        with urllib.request.urlopen(url, timeout=60) as response:
            task = progress.add_task(name, total=int(response.headers.get("Content-Length", 0)) or None)
            while len(content) < _LARGEST and (chunk := response.read(1 << 16)):
                content += chunk
                progress.advance(task, len(chunk))
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise CourseError(
            f"Can't download {url}: {error}. Use --mirror, or fetch the four files and give their folder."
        ) from error
    return bytes(content)


def without_course_sample(train: Examples) -> Examples:
    """Leaves out the images that the lessons show, so that the accuracy seen in a lesson is an honest one."""
    with np.load(data.DIGITS_FILE) as file:
        shown = {image.tobytes() for image in file["images"]}
    keep = np.array([image.tobytes() not in shown for image in train.images])
    return train.only(keep)


def split_off_sample(train: Examples, seed: int) -> tuple[Examples, Examples]:
    """Splits the examples into those to train on, and a new sample for the lessons."""
    sample, rest = np.split(np.random.default_rng(seed).permutation(len(train.labels)), [SAMPLE_SIZE])
    return train.only(rest), train.only(sample)


def fit(train: Examples, epochs: int, seed: int, progress: Progress) -> Weights:
    torch.manual_seed(seed)
    # Pooling is several times faster with the channels last.
    model = torch_cnn().to(memory_format=torch.channels_last)
    logits = model[:-1]  # The loss has the softmax built in.
    images, labels = torch.tensor(train.images), torch.tensor(train.labels, dtype=torch.int64)
    steps = epochs * math.ceil(len(labels) / _BATCH)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=4e-3, total_steps=steps)
    task = progress.add_task(f"Training on {len(labels):,} images", total=steps)
    for _ in range(epochs):
        for batch in torch.randperm(len(labels)).split(_BATCH):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits(images[batch, None] / 255), labels[batch]).backward()
            optimizer.step()
            schedule.step()
            progress.advance(task)
    return {name.replace(".", "_"): value.contiguous().numpy() for name, value in model.state_dict().items()}


def accuracy(weights: Weights, examples: Examples) -> float:
    model = torch_cnn(weights).to(memory_format=torch.channels_last)
    batches = torch.tensor(examples.images).split(_BATCH)
    guesses = torch.cat([model(batch[:, None] / 255).argmax(1) for batch in batches])
    return float((guesses.numpy() == examples.labels).mean())


def remake(
    folder: Path, data_set: str | None, mirror: str | None, out: Path | None, epochs: int, seed: int
) -> Iterator[str]:
    """Trains on `folder`, after downloading `data_set` into it if one is named. Yields what was done."""
    destination = out or data.WEIGHTS_FILE
    files: dict[Path, bytes] = {}
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=destination.parent).close()  # Fail before the training, not after it.
        with Progress() as progress:
            if data_set:
                source = SOURCES[data_set]
                download(source._replace(url=mirror or source.url), folder, progress)
            everything, test = read_folder(folder)
            train = without_course_sample(everything)
            if out is None and len(everything.labels) < 2 * SAMPLE_SIZE:
                raise CourseError(
                    f"{len(everything.labels):,} training images are too few to replace the course's "
                    f"weights, which takes {2 * SAMPLE_SIZE:,}. To train on them, use --out FILE."
                )
            if not len(train.labels):
                raise CourseError(f"{folder} holds only the images that the lessons keep out of training.")
            if out is None and len(train.labels) == len(everything.labels):
                train, sample = split_off_sample(everything, seed)
                packed = io.BytesIO()
                np.savez_compressed(packed, images=sample.images, labels=sample.labels)
                files[data.DIGITS_FILE] = packed.getvalue()
            weights = fit(train, epochs, seed, progress)
        share = accuracy(weights, test)
        facts = {"images": len(train.labels), "epochs": epochs, "seed": seed, "test_accuracy": share}
        files[destination] = save(weights, {name: str(value) for name, value in facts.items()})
        _replace(files)
    except OSError as error:
        raise CourseError(f"Can't write {error.filename or destination}: {error.strerror}.") from error
    yield f"Accuracy on the {len(test.labels):,} test images: {share:.2%}. Wrote {destination}"
    if data.DIGITS_FILE in files:
        yield f"The lessons now show these images: credit them in {destination.with_name('NOTICE.md')}"


def _replace(files: dict[Path, bytes]) -> None:
    """Writes all the files in full before any takes an old one's place."""
    with ExitStack() as drafts:
        for path, content in files.items():
            drafts.enter_context(replacing(path)).write_bytes(content)
            if path.exists():  # An earlier copy may be all that is left of the course's own file.
                names = (Path(f"{path}{f'.{number}' if number > 1 else ''}.bak") for number in count(1))
                shutil.copy2(path, next(name for name in names if not name.exists()))
