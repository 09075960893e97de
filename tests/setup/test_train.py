import functools
import gzip
import hashlib
import http.server
import shutil
import struct
import threading

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from autograder import training
from autograder.commands.kit import train as command
from autograder.course import CourseError
from course_utils import data
from course_utils.model import WEIGHT_SHAPES

IMAGES, LABELS = data.load_digits()
DIGITS = training.Examples(np.round(IMAGES[:, 0] * 255).astype("uint8"), LABELS.astype("uint8"))
NAMES = list(training.SOURCES["mnist"].checksums)
TRAIN_IMAGES, TRAIN_LABELS = NAMES[:2]


def encode(array):
    return bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.tobytes()


@pytest.fixture
def folder(tmp_path):
    """Mirrored digits: real enough to learn from, and not the course's own."""
    images, labels = DIGITS.images[:, :, ::-1], DIGITS.labels
    (tmp_path / "idx").mkdir()
    for name, array in zip(NAMES, [images[:600], labels[:600], images[-100:], labels[-100:]], strict=True):
        (tmp_path / "idx" / name).write_bytes(gzip.compress(encode(array), 1))
    return tmp_path / "idx"


@pytest.fixture(autouse=True)
def course_data(tmp_path, monkeypatch):
    """Keeps every test away from the shipped files."""
    (tmp_path / "data").mkdir()
    for name in ("DIGITS_FILE", "WEIGHTS_FILE"):
        original = getattr(data, name)
        monkeypatch.setattr(data, name, shutil.copyfile(original, tmp_path / "data" / original.name))
    monkeypatch.chdir(tmp_path)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield tmp_path / "data"
    torch.set_num_threads(threads)


@pytest.fixture
def mirror(folder, monkeypatch):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        sums = {
            name: hashlib.md5(gzip.decompress((folder / name).read_bytes())).hexdigest() for name in NAMES
        }
        monkeypatch.setitem(training.SOURCES, "mnist", training.Source(f"{url}/absent", sums))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield url
        server.shutdown()


def train(*arguments):
    return CliRunner().invoke(command, ["--epochs=1", *map(str, arguments)])


def snapshot(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_shipped_weights_read_the_shipped_digits():
    assert (IMAGES.shape, IMAGES.dtype, LABELS.dtype) == ((5000, 1, 28, 28), "float32", "int64")
    assert (IMAGES.min(), IMAGES.max(), len(set(LABELS[:10]))) == (0, 1, 10)
    weights = data.load_weights()
    assert {name: value.shape for name, value in weights.items()} == WEIGHT_SHAPES
    assert training.accuracy(weights, DIGITS) >= 0.98


def test_the_lessons_digits_are_kept_out_of_training():
    mixed = training.Examples(np.concatenate([DIGITS.images[:5], DIGITS.images[:3, ::-1]]), np.arange(8))
    assert training.without_course_sample(mixed).labels.tolist() == [5, 6, 7]


def test_another_data_set_replaces_weights_and_sample_together(folder, course_data, monkeypatch):
    monkeypatch.setattr(training, "SAMPLE_SIZE", 100)
    before = snapshot(course_data)
    result = train(folder, "--epochs=3")
    assert result.exit_code == 0, result.output
    assert "Training on 500 images" in result.output
    images, labels = data.load_digits()
    assert len(labels) == 100
    assert training.accuracy(data.load_weights(), training.Examples(images[:, 0] * 255, labels)) > 0.6
    assert train(folder, "--epochs=1", "--seed=1").exit_code == 0
    assert {name: (course_data / f"{name}.bak").read_bytes() for name in before} == before
    assert (course_data / "weights.safetensors.2.bak").is_file()


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: name,
        lambda name: name[:-3],
        lambda name: name[:-3].replace("-idx", ".idx"),
        lambda name: f"MNIST/raw/{name}",
        lambda name: f"{name[:-3]}/{name[:-3]}",
        lambda name: "fashion_" + name.replace("t10k", "test").upper(),
    ],
)
def test_common_spellings_are_found(folder, tmp_path, rename):
    for name in NAMES:
        path = tmp_path / "other" / rename(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.decompress((folder / name).read_bytes()))
    assert [len(part.labels) for part in training.read_folder(tmp_path / "other")] == [600, 100]


def test_two_data_sets_are_never_mixed(folder, tmp_path):
    shutil.copytree(folder, tmp_path / "fashion")
    with pytest.raises(CourseError, match="several data sets"):
        training.read_folder(tmp_path)


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        (TRAIN_IMAGES, lambda old: old[:-99], "can't be unpacked"),
        (TRAIN_IMAGES, lambda old: old[:500] + b"????" + old[504:], "can't be unpacked"),
        (TRAIN_IMAGES, lambda old: gzip.decompress(old)[:-1], "header promises 470,400 bytes"),
        (TRAIN_IMAGES, lambda old: b"<html>Not found</html>", "not an IDX file of images"),
        (TRAIN_IMAGES, lambda old: b"", "not an IDX file of images"),
        (TRAIN_IMAGES, lambda old: encode(np.zeros((600, 8, 8), "uint8")), "8 x 8 pixels"),
        (TRAIN_LABELS, lambda old: encode(np.zeros(599, "uint8")), "has 599 labels"),
        (TRAIN_LABELS, lambda old: encode(np.full(600, 26, "uint8")), "the label 26"),
    ],
)
def test_a_damaged_file_is_named_and_nothing_is_lost(folder, course_data, name, damage, cause):
    before = snapshot(course_data)
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    result = train(folder)
    assert result.exit_code == 1 and name in result.output and cause in result.output
    assert snapshot(course_data) == before


def test_a_small_set_does_not_replace_the_courses_weights(folder):
    assert "too few" in train(folder).output


def test_a_download_is_checked_and_kept(folder, mirror, course_data):
    before = snapshot(course_data)
    arguments = ["--download=mnist", f"--mirror={mirror}", "--out=new.safetensors"]
    assert train(*arguments).exit_code == 0
    assert set(data.load_weights("new.safetensors")) == set(WEIGHT_SHAPES)
    assert snapshot(course_data) == before
    (folder / TRAIN_IMAGES).unlink()
    assert train(*arguments).exit_code == 0


def test_a_bad_download_is_refused(folder, mirror, tmp_path):
    assert "404" in train("--download=mnist").output
    (folder / TRAIN_IMAGES).write_bytes(encode(DIGITS.images[:600]))
    assert "fails its checksum" in train("got", "--download=mnist", f"--mirror={mirror}").output
    assert not snapshot(tmp_path / "got")
