"""The students' package as pip sees it: pinned in their own folder, and with ranges in the wheel."""

import tomllib
from typing import Any

import tomlkit
from packaging.requirements import Requirement

from autograder import kit

_STUDENT_EXTRAS = ("gpu", "llm", "peers", "tune")
#: import-linter keeps course_utils from importing these.
_INSTRUCTOR_PINS = (
    *("jupytext", "sphinx", "myst-nb", "furo", "tomlkit", "dateparser", "pyyaml", "merge3"),
    *("hatchling", "docutils", "mdit-py-plugins"),
)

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


def pinned() -> str:
    """The pyproject.toml that run.py installs: the kit's pins, for a package that is course_utils alone."""
    hatch = {"build": {"targets": {"wheel": {"packages": ["course_utils"]}}}}
    return tomlkit.dumps(
        {"build-system": _kit()["build-system"], "project": _students(), "tool": {"hatch": hatch}}
    )


def ranged(label: str) -> dict[str, Any]:
    """The wheel's `[project]` table. Its extra `pinned` has all that run.py would install."""
    project = _students()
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


def _students() -> dict[str, Any]:
    source = _kit()["project"]
    project = {key: source[key] for key in ("name", "version", "license", "requires-python")}
    project["dependencies"] = [
        p for p in source["dependencies"] if Requirement(p).name not in _INSTRUCTOR_PINS
    ]
    project["optional-dependencies"] = {
        name: source["optional-dependencies"][name] for name in _STUDENT_EXTRAS
    }
    return project


def _kit() -> dict[str, Any]:
    return tomllib.loads((kit.folder() / "pyproject.toml").read_text(encoding="utf-8"))
