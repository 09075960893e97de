"""The one way to write a file whole, and the one way to decode text."""

import os

import pytest

from autograder import encoding, store
from course_utils import files


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    store.replace_file(path := tmp_path / "new" / "grades.csv", b"old")
    with pytest.raises(OSError), files.replacing(path) as draft:
        draft.write_bytes(b"half")
        raise OSError
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no modes")
def test_the_record_is_private_and_exports_follow_the_umask(tmp_path):
    store.save(tmp_path / "record", "")
    store.replace_file(tmp_path / "export", b"")
    (tmp_path / "plain").touch()
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()}
    assert modes["record"] == 0o600 and modes["export"] == modes["plain"]


@pytest.mark.parametrize("name", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_text_is_read_by_its_mark(name):
    assert encoding.decode("\ufeffé\r\nb\r".encode(name)) == "é\nb\n"
