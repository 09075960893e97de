"""Finds lessons' folders, and lets Python import from them.

`solutions/03-schedule/helpers.py` is the module `course_utils.lessons.schedule.helpers`, wherever the folder
lies. Nothing here loads TVM.
"""

import hashlib
import importlib
import json
import re
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from course_utils.migration import SHARED, migrated

__path__: list[str] = []

#: What the build takes from lesson.md for the judge: each exercise's title, points and hints.
MANIFEST = "exercises.json"
#: Cases that only grading uses. It is no part that can be imported, and students never get it.
PRIVATE_CASES = "private_cases.py"
PARTS = ("checks", "helpers", "settings")
#: In a course folder: the checks of lessons that are too old to have their own.
BORROWED = ".loopcraft/borrowed"
PREFIX = f"{__name__}."

_TOP = Path(__file__).resolve().parents[1]
#: Where the students' wheel keeps the files that would lie beside each notebook.
PACKAGED = _TOP / "course_utils" / "packaged"
#: In that wheel, in a checkout, in the students' zip, and in an installed kit.
_KIT = (PACKAGED, _TOP / "solutions", _TOP / "assignments", _TOP / "autograder" / "kit_files" / "solutions")

_chosen: list[Path] = []
#: Each source file that was loaded, with its name for messages.
files: dict[str, str] = {}


@dataclass(frozen=True)
class _Loaded:
    key: str
    folder: Path
    settings: Mapping[str, Any]


_active: dict[str, _Loaded] = {}
_parked: dict[str, tuple[_Loaded, dict[str, ModuleType]]] = {}


def package_name(name: str) -> str:
    """The lesson's name without its number, as Python can spell it."""
    word = re.sub(r"\W", "_", re.sub(r"^\d+[-_ ]+(?=\D)", "", name))
    return word if word.isidentifier() else f"lesson_{word}"


def has_part(folder: Path, part: str) -> bool:
    return (folder / f"{part}.py").is_file() or (folder / part / "__init__.py").is_file()


def sources(folder: Path) -> list[Path]:
    """The lesson's own Python files."""
    paths = (path for part in PARTS for path in (folder / f"{part}.py", *(folder / part).rglob("*.py")))
    return sorted(
        p for p in paths if p.is_file() and not any(s[0] == "." for s in p.relative_to(folder).parts)
    )


def digest(folder: Path, without: Collection[str] = ()) -> str:
    total = hashlib.sha256()
    for path in sources(folder):  # git on Windows changes line ends.
        if (name := path.relative_to(folder).as_posix()) not in without:
            total.update(name.encode() + path.read_bytes().replace(b"\r\n", b"\n"))
    return total.hexdigest()[:16]


def manifest(folder: Path) -> dict[str, Any]:
    try:
        return json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError):
        raise LookupError(
            f"{folder / MANIFEST} is missing or damaged. Run `loopcraft build`, or fetch the assignment "
            "again."
        ) from None


def original(folder: Path) -> Path:
    """The folder to read a lesson from. In a course, the copies in assignments/ may be missing or stale."""
    solutions = folder.parent.parent / "solutions"
    is_copy = folder.parent.name == "assignments" and any(solutions.glob("*/lesson.md"))
    return solutions / folder.name if is_copy else folder


def stock() -> dict[str, Path]:
    """The lessons that came with this copy of Loopcraft, by name."""
    return _among(_KIT)


def folders() -> dict[str, Path]:
    """Each lesson's folder by name. Chosen ones win, then those near the working folder, then the kit's."""
    here = original(Path.cwd())
    near = (top / name for top in (here, *here.parents) for name in ("solutions", "assignments", BORROWED))
    found = _among([*near, *_KIT])
    # A notebook's checks lie beside it, in a folder that its owner may have renamed.
    if (here / MANIFEST).is_file() and has_part(here, "checks"):
        found[manifest(here)["name"]] = here
    return dict(sorted((found | {folder.name: folder for folder in _chosen}).items()))


def unpack(name: str) -> None:
    """Copies a lesson's data and modules from the wheel to a notebook that is alone. It replaces nothing."""
    folder = folders().get(name)
    if folder is None and PACKAGED.is_dir():
        raise LookupError(
            f"The course's package has no lesson {name}, and its files are not beside this notebook. Ask "
            "your instructor for a newer one. On Colab, then choose Runtime > Disconnect and delete runtime."
        )
    if folder is None or folder.parent != PACKAGED:
        return
    engine_reads = {*sources(folder), folder / MANIFEST, folder / "starter.json"}
    for path in set(folder.rglob("*")) - engine_reads:
        copy = path.relative_to(folder)
        if path.is_file() and "__pycache__" not in copy.parts and not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(path.read_bytes())
    importlib.invalidate_caches()


def ids(folder: Path) -> list[str]:
    """The ids of a lesson's exercises. An unbuilt lesson has none, and must not get in another's way."""
    try:
        return [entry["id"] for entry in manifest(folder)["exercises"]]
    except LookupError:
        return []


def nearest_first() -> dict[str, Path]:
    """Gives `folders` with the kit's own last, so that a new lesson of the kit's hides none of a course's."""
    kits = set(stock().values())
    return dict(sorted(folders().items(), key=lambda entry: entry[1] in kits))


def _among(shelves: Sequence[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for shelf in shelves:
        for path in sorted(shelf.glob(f"*/{MANIFEST}")):
            if has_part(path.parent, "checks") and original(path.parent) == path.parent:
                found.setdefault(path.parent.name, path.parent)
    return found


def choose(*chosen: Path) -> None:
    """Makes these folders stand for the lessons of their names."""
    _chosen.extend(chosen)


@contextmanager
def using(*chosen: Path) -> Iterator[None]:
    """Chooses these folders until the block ends."""
    before = list(_chosen)
    choose(*chosen)
    try:
        yield
    finally:
        _chosen[:] = before


def load(name: str, folder: Path, part: str, settings: Mapping[str, Any] | None = None) -> ModuleType:
    """The module is run again only when a file of the lesson or one of its `settings` has changed."""
    _activate(package_name(name), folder, settings or {})
    return importlib.import_module(f"{PREFIX}{package_name(name)}.{part}")


def settings_of(module: str) -> Mapping[str, Any]:
    """The settings with which this module's lesson was loaded."""
    return _active[module.removeprefix(PREFIX).partition(".")[0]].settings


def folder_of(module: str) -> Path:
    return _active[module.removeprefix(PREFIX).partition(".")[0]].folder


def _activate(package: str, folder: Path, settings: Mapping[str, Any]) -> None:
    # Two chosen folders may hold the same code beside different data.
    place = folder if folder in _chosen else None
    key, old = repr((package, place, digest(folder), sorted(settings.items()))), _active.get(package)
    if old and old.key == key and old.folder.exists():
        return
    own = [name for name in sys.modules if f"{name}.".startswith(f"{PREFIX}{package}.")]
    modules = {name: sys.modules.pop(name) for name in own}
    if old:
        _parked[old.key] = old, modules
    loaded, modules = _parked.pop(key, (None, {}))
    if not loaded or not loaded.folder.exists():
        loaded, modules = _Loaded(key, folder, dict(settings)), {}
    _active[package] = loaded
    sys.modules.update(modules)
    if restored := modules.get(PREFIX + package):  # `import a.b` reads this attribute too.
        setattr(sys.modules[__name__], package, restored)


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        """Compiles with no cache, which would litter the folder and miss an edit within the same second."""
        data = self.get_data(self.path)
        # Latin-1 gives every byte back as it was, so Python still works out the file's encoding.
        return self.source_to_code(migrated(data.decode("latin-1")).encode("latin-1"), self.path)


class _SharedLoader(Loader):
    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(SHARED[module.__name__])


class _Finder:
    def find_spec(self, name: str, _path: object = None, _target: object = None) -> ModuleSpec | None:
        if not name.startswith(PREFIX):
            return None
        package, *parts = name.removeprefix(PREFIX).split(".")
        if package not in _active:
            found = [folder for lesson, folder in nearest_first().items() if package_name(lesson) == package]
            if not found:
                raise ModuleNotFoundError(
                    f"The files of the lesson `{package}` are not here. They belong beside its notebook, "
                    "and an answer in another lesson may not use them.",
                    name=f"the lesson {package}",
                )
            _activate(package, found[0], {})
        if not parts:
            return ModuleSpec(name, None, is_package=True)
        folder = _active[package].folder
        place = folder.joinpath(*parts)
        for path in (place / "__init__.py", place.with_suffix(".py")) if parts[0] in PARTS else ():
            if path.is_file():
                files[str(path)] = f"{folder.name}/{path.relative_to(folder).as_posix()}"
                return spec_from_file_location(name, path, loader=_Loader(name, str(path)))
        return ModuleSpec(name, _SharedLoader()) if name in SHARED else None


sys.meta_path.insert(0, _Finder())
