"""The students' package as a wheel, for a hub's image and for Colab."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tomlkit
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement

from autograder import store
from autograder.build import bundle, checks, guard, handouts
from autograder.course import Course, CourseError
from course_utils import lessons
from course_utils.files import replacing

#: Beside the wheel, for the notebooks to hand out. Those in assignments/ are open to being worked in.
COLAB = "colab"

#: Jupyter reads this from the environment's etc/, so installing the wheel is all that Validate needs.
_SERVER_CONFIG = {"ServerApp": {"jpserver_extensions": {"course_utils.launcher": True}}}

#: The course breaks with any other release of these.
_EXACT = ("apache-tvm", "apache-tvm-ffi")
#: All else that a lesson and its checks import. No range has an upper end, because pip would then replace a
#: newer package that Colab's kernel has already loaded. `.ci/colab` tries them.
_RANGES = (
    "torch>=2.6",
    "numpy>=2.0",
    "ipython>=7.34",
    "ipywidgets>=7.7",
    "matplotlib>=3.10",
    "pillow>=11.2",
    "pydantic>=2.11",
    "safetensors>=0.5",
    "pygments>=2.19",
    "markupsafe>=3.0",
    "nbformat>=5.10",
    "psutil>=5.9",
    "click>=8.2",
    "packaging>=25",
    "filelock>=3.18",
)


def lessons_in(course: Course, names: Sequence[str]) -> list[str]:
    """Names the wheel's lessons. Released ones come too, since this wheel takes the last one's place."""
    chosen = course.lessons(names)
    return [name for name in course.lessons() if name in chosen or handouts.is_released(course, name)]


def write(course: Course, names: Sequence[str], folder: Path) -> Path:
    """Builds the wheel in `folder`, with no network, and gives its path."""
    names = lessons_in(course, names)
    try:
        handed_out = bundle.contents(course, guard.built(course, names, "No wheel was made"), "wheel")
        files = _sources(handed_out)
        with TemporaryDirectory(prefix="loopcraft-") as scratch:
            checks.lay_out(files, Path(scratch))
            built = Path(next(iter(WheelBuilder(scratch).build(directory=f"{scratch}/dist"))))
            with replacing(folder / built.name) as draft:
                draft.write_bytes(built.read_bytes())
                for name in names:
                    handouts.release(course, name)
        for name in names if course.settings.colab else ():
            notebook = handed_out[f"assignments/{name}/{name}.ipynb"]
            store.replace_file(folder / COLAB / f"{name}.ipynb", notebook)
    except OSError as error:
        raise CourseError(f"Can't make a wheel in {folder}: {error}") from error
    return folder / built.name


def _sources(handed_out: Mapping[str, bytes]) -> dict[str, bytes]:
    """Gives the wheel's sources. A notebook on Colab is alone, so its lesson's files go in the package."""
    files = {"LICENSE": handed_out["LICENSE"], "server.json": json.dumps(_SERVER_CONFIG).encode()}
    for name, content in handed_out.items():
        top, _, rest = name.partition("/")
        if top == "course_utils":
            files[name] = content
        elif top == "assignments" and not name.endswith(".ipynb"):
            files[f"course_utils/{lessons.PACKAGED.name}/{rest}"] = content
    # pip keeps what it has unless the version differs. The time puts the versions in order.
    digest = hashlib.sha256(b"".join(name.encode() + files[name] for name in sorted(files))).hexdigest()
    label = f"{datetime.now(UTC):%Y%m%d%H%M%S}.h{digest[:8]}"
    target = {
        "packages": ["course_utils"],
        "ignore-vcs": True,
        "shared-data": {"server.json": "etc/jupyter/jupyter_server_config.d/loopcraft.json"},
    }
    table = {"project": ranged(label), "tool": {"hatch": {"build": {"targets": {"wheel": target}}}}}
    return files | {"pyproject.toml": tomlkit.dumps(table).encode()}


def ranged(label: str) -> dict[str, Any]:
    """Gives the wheel's `[project]` table. Its extra `pinned` has all that run.py would install."""
    project = bundle.students_project()
    pins = project["dependencies"]
    return project | {
        # A public index takes no version with a `+`, so this one can't be a stranger's.
        "version": f"{project['version']}+students.{label}",
        "description": "The students' side of a Loopcraft course. Install it from its file, never by name.",
        "classifiers": ["Private :: Do Not Upload"],
        "dependencies": [*(pin for pin in pins if Requirement(pin).name in _EXACT), *_RANGES],
        "optional-dependencies": project["optional-dependencies"] | {"pinned": pins},
        "scripts": {"loopcraft": "course_utils.launcher.__main__:main"},
    }
