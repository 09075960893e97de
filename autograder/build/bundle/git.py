"""The few things that publishing asks of git."""

import io
import os
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from autograder.course import CourseError

#: Inside a hook these name the course's own repository.
_ELSEWHERE = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")
_DRAFT = "refs/loopcraft/draft"


class Git:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def run(self, *arguments: str, given: bytes = b"") -> bytes:
        environment = {key: value for key, value in os.environ.items() if key not in _ELSEWHERE}
        # Without it, a damaged .git would send git to a repository further up, such as the course's.
        environment["GIT_CEILING_DIRECTORIES"] = str(self.folder.parent)
        command = ["git", "-C", str(self.folder), *arguments]
        try:
            done = subprocess.run(command, input=given, env=environment, capture_output=True)
        except FileNotFoundError:
            raise CourseError("`--git` needs the program git, which is not installed.") from None
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()
            raise CourseError(f"`git {arguments[0]}` failed in {self.folder}:\n{said}")
        return done.stdout

    def lines(self, *arguments: str) -> list[str]:
        return self.run(*arguments).decode(errors="replace").splitlines()

    def paths(self, command: str, *arguments: str) -> list[str]:
        return [os.fsdecode(path) for path in self.run(command, "-z", *arguments).split(b"\0") if path]

    def every_file(self) -> Iterator[tuple[str, bytes]]:
        """Each version of each file that a clone would get."""
        named = [line for line in self.lines("rev-list", "--objects", "--all") if " " in line.strip()]
        form = "--batch=%(objecttype) %(objectsize) %(rest)"
        stream = io.BytesIO(self.run("cat-file", form, given="".join(f"{n}\n" for n in named).encode()))
        while header := stream.readline().decode().rstrip("\n"):
            kind, size, name = header.split(" ", 2)
            content = stream.read(int(size) + 1)[:-1]
            if kind == "blob":
                yield name, content

    def draft(self, parent: str, message: str, files: Mapping[str, bytes], gone: Iterable[str]) -> str:
        """A commit that no branch has yet. Made so, it is free of the user's identity, hooks and filters."""
        stream = [f"commit {_DRAFT}\ncommitter Loopcraft <> {int(time.time())} +0000\n".encode()]
        stream += [_data(message.encode()), f"from {parent}\n".encode() if parent else b""]
        stream += [b"D %s\n" % _quoted(name) for name in gone]
        stream += [b"M 100644 inline %s\n%s" % (_quoted(name), _data(data)) for name, data in files.items()]
        self.run("fast-import", "--quiet", "--force", given=b"".join(stream))
        (commit,) = self.lines("rev-parse", _DRAFT)
        self.run("update-ref", "-d", _DRAFT)
        return commit


def _data(content: bytes) -> bytes:
    return b"data %d\n%s\n" % (len(content), content)


def _quoted(name: str) -> bytes:
    return b'"%s"' % b"".join(b"\\%03o" % byte for byte in os.fsencode(name))
