"""Downloads a data set's four files and holds each to its checksum."""

import hashlib
import http.client
import urllib.request
from pathlib import Path
from typing import NamedTuple

from rich.progress import Progress

from autograder.training import DataError
from autograder.training.idx import unpack

#: Twice the largest of the files, unpacked.
_LARGEST = 100_000_000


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
            raise DataError(
                f"{url} fails its checksum: it is damaged, or another file. Try again, or --mirror."
            )
        path.write_bytes(content)


def _matches(content: bytes, checksum: str) -> bool:
    try:
        forms = (content, unpack(content, "The download"))
    except DataError:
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
        raise DataError(
            f"Can't download {url}: {error}. Use --mirror, or fetch the four files and give their folder."
        ) from error
    return bytes(content)
