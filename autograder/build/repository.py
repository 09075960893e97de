"""The students' side as a git repository, for nbgitpuller. It only gains commits, and we never push it."""

import io
import os
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from nbformat import NotebookNode

from autograder.build import bundle, guard, handouts
from autograder.build.stamp import read_notebook
from autograder.course import Course, CourseError
from course_utils.grading.release import Release

#: The last line of each of our commits' messages.
_MARK = "Made-by: loopcraft bundle"
_OURS = f"--grep=^{_MARK}$"

_FOR_GIT = {
    ".gitignore": b".venv/\n.loopcraft/\n.ipynb_checkpoints/\n__pycache__/\n",
    ".gitattributes": b"* -text\n",  # No line end is changed, on any machine.
}

#: Inside a hook these name the course's own repository.
_ELSEWHERE = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")
_DRAFT = "refs/loopcraft/draft"


class Git:
    """Runs git in the students' repository."""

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
        """Yields each version of each file that a clone would get."""
        named = [line for line in self.lines("rev-list", "--objects", "--all") if " " in line.strip()]
        form = "--batch=%(objecttype) %(objectsize) %(rest)"
        stream = io.BytesIO(self.run("cat-file", form, given="".join(f"{n}\n" for n in named).encode()))
        while header := stream.readline().decode().rstrip("\n"):
            kind, size, name = header.split(" ", 2)
            content = stream.read(int(size) + 1)[:-1]
            if kind == "blob":
                yield name, content

    def draft(self, parent: str, message: str, files: Mapping[str, bytes], gone: Iterable[str]) -> str:
        """Makes a commit on no branch. fast-import needs no git identity, and runs no hook or filter."""
        stream = [f"commit {_DRAFT}\ncommitter Loopcraft <> {int(time.time())} +0000\n".encode()]
        stream += [_data(message.encode()), f"from {parent}\n".encode() if parent else b""]
        stream += [b"D %s\n" % _quoted(name) for name in gone]
        stream += [b"M 100644 inline %s\n%s" % (_quoted(name), _data(data)) for name, data in files.items()]
        self.run("fast-import", "--quiet", "--force", given=b"".join(stream))
        (commit,) = self.lines("rev-parse", _DRAFT)
        self.run("update-ref", "-d", _DRAFT)
        return commit


def publish(course: Course, names: Sequence[str], folder: Path, *, force: bool = False) -> list[str]:
    """Adds a commit with these lessons, and leaves the others as they are. Gives what there is to say."""
    git, chosen = Git(folder.resolve()), course.lessons(names)
    try:
        parent = _head(course, git)
        solutions = guard.built(course, names, "No commit was made")
        files = bundle.contents(course, solutions, "commit") | _FOR_GIT
        if parent:
            _search_history(course, git, solutions)
        warnings = [line for name in chosen for line in _corrections(course, name, git.folder, force)]
        if not (git.folder / ".git").exists():
            git.folder.mkdir(parents=True, exist_ok=True)
            git.run("init", "--quiet", "--initial-branch=main")
        gone = _dropped(git, files, chosen) if parent else []
        commit = git.draft(parent, f"Hand out {', '.join(chosen)}\n\n{_MARK}\n", files, gone)
        for name in chosen:
            handouts.release(course, name, merges=True)
        if parent and not git.paths("diff-tree", "-r", "--name-only", parent, commit):
            return [f"{folder} is up to date already."]
        (branch,) = git.lines("branch", "--show-current")
        git.run("merge", "--quiet", "--ff-only", "--no-verify-signatures", commit)
    except OSError as error:
        raise CourseError(f"Can't publish in {folder}: {error}") from error
    done = f"Added a commit to {folder}: {', '.join(chosen)}. Students get it once you push it."
    return [done if parent else f"{done} Their link must name the branch: `branch={branch}`.", *warnings]


def _search_history(course: Course, git: Git, solutions: Mapping[str, NotebookNode]) -> None:
    files = list(git.every_file())
    try:
        guard.search(course, files, f"No commit was made on top of the history of {git.folder}", solutions)
    except CourseError as error:
        advice = "Every clone gets the whole history, so publish to a new folder, with a new link."
        raise CourseError(f"{error.message}\n{advice}") from None


def _head(course: Course, git: Git) -> str:
    """Gives the commit to build on, or "" in a new repository. Raises unless we may write in the folder."""
    folder, remedy = git.folder, "Name a new folder, an empty repository, or one that `--git` made."
    inside = (course.solutions, course.assignments, course.state, course.root / ".git")
    if course.root.is_relative_to(folder) or any(map(folder.is_relative_to, inside)):
        raise CourseError(f"{folder} is the course's own, and students' files can't go there. {remedy}")
    if folder.is_file():
        raise CourseError(f"{folder} is a file. {remedy}")
    roots = git.lines("rev-list", "--all", "--max-parents=0") if (folder / ".git").exists() else []
    if not roots:
        if taken := sorted({path.name for path in folder.glob("*")} - {".git", ".DS_Store"}):
            raise CourseError(f"{folder} is not empty (it holds {taken[0]}). {remedy}")
        return ""
    if roots != git.lines("rev-list", "--all", "--max-parents=0", _OURS):
        raise CourseError(
            f"{folder} has a history that `--git` did not begin, and may hold solutions. {remedy}"
        )
    if not git.lines("branch", "--show-current"):
        raise CourseError(f"{folder} is on no branch. Switch to the one that students pull.")
    if changed := git.paths("status", "--porcelain", "--untracked-files=no"):
        raise CourseError(
            f"{folder / changed[0][3:]} has a change that is not committed. Commit it or undo it first."
        )
    return git.lines("rev-parse", "HEAD")[0]


def _dropped(git: Git, files: Mapping[str, bytes], chosen: Sequence[str]) -> list[str]:
    """Lists the files that we published and no longer would. The instructor's own files there stay."""
    ours = set(git.paths("log", _OURS, "--format=", "--name-only", "--no-renames", "--diff-filter=A"))
    absent = (name for name in git.paths("ls-files") if name in ours and name not in files)
    return [name for name in absent if not name.startswith("assignments/") or name.split("/")[1] in chosen]


def _corrections(course: Course, name: str, folder: Path, force: bool) -> Iterator[str]:
    """nbgitpuller merges by line and says nothing, so what it would do to students' work is said here."""
    old, new = (read_notebook(top / "assignments" / name / f"{name}.ipynb") for top in (folder, course.root))
    if old is None or new is None:
        return
    was, now = (handouts.Handout.of(course, name, starter, True).settings for starter in (old, new))
    if (changed := ", ".join(f"`{key}`" for key in now if was.get(key) != now[key])) and not force:
        raise CourseError(
            f"No commit was made: {name} is published with another {changed}. nbgitpuller would put the new "
            "value into notebooks that are already answered, where right answers would then fail their "
            "checks. Put the setting back, or pass --force and tell the students that grading accepts both."
        )
    before, after = Release(name, old).graded, Release(name, new).graded
    answers = (key for key, cell in after.items() if cell.metadata.nbgrader.solution and key in before)
    if clashing := [key for key in answers if before[key].source != after[key].source]:
        yield (
            f"In {name}, this changes the cells where students answer {', '.join(clashing)}. Those who have "
            "edited the same lines keep their own and are not told, so announce the correction."
        )
    if [cell.cell_type for cell in old.cells] != [cell.cell_type for cell in new.cells]:
        yield (
            f"In {name}, this adds, removes or moves cells. A notebook that a student has run may get "
            "only part of that, so announce the correction."
        )


def _data(content: bytes) -> bytes:
    return b"data %d\n%s\n" % (len(content), content)


def _quoted(name: str) -> bytes:
    return b'"%s"' % b"".join(b"\\%03o" % byte for byte in os.fsencode(name))
