"""Rewrites code that was written for a course of format 1, so that it imports from today's modules."""

import re
from collections import defaultdict

#: Each old module under `course_utils`, and where its contents are now.
MODULES = {
    "backend": "lessons.dynamic_offload.helpers",
    "intrinsics": "lessons.layout_int8.helpers.intrinsics",
    "speed.kernels": "lessons.fast_model.helpers.kernels",
    "speed.tuning": "lessons.fast_model.helpers.tuning",
    "exercises.preview": "pictures",
    "exercises.tensor_programs": "lessons.tensor_programs.helpers",
    "exercises.schedule": "lessons.schedule.helpers",
    "exercises.import_resnet.table": "lessons.import_resnet.helpers",
    "exercises.layout_int8.programs": "lessons.layout_int8.helpers.programs",
    "exercises.network": "authoring.network",
    "exercises.single_layers": "authoring.single_layers",
    "judge.targets": "judge.target_nests",
    "render.footprint": "render.touched_elements",
    "exercises.emit_te": "lessons.emit_te.checks",
    "exercises.extern": "lessons.extern.checks",
    "exercises.fast_model": "lessons.fast_model.checks",
    "exercises.import_resnet": "lessons.import_resnet.checks",
    "exercises.dynamic_offload": "lessons.dynamic_offload.checks",
    "exercises.layout_int8": "lessons.layout_int8.checks",
    "exercises.gradients": "lessons.gradients.checks",
}

_PATH = re.compile(rf"(?<![\w.])course_utils\.({'|'.join(map(re.escape, sorted(MODULES, reverse=True)))})\b")
# A cell need not be valid Python, so `ast` can't read it. The bounds keep the search linear in any text.
_IMPORT = re.compile(
    r"\bfrom +(course_utils[\w.]*+) +import\b *+"
    r"(\((?:[\w\s,]++|#.{0,200}+){1,100}+\)|(?:[\w ,]|\\\n){1,2000}(?<! ))"
)
_TILE = re.compile(r"""\b(show_target\(["']\w+["'], *+)(?=\(|\w+\))""")


def migrated(source: str) -> str:
    """Every line stays where it was, so messages name the author's lines. Today's code is left as it is."""
    return _TILE.sub(r"\1tile=", _with_new_paths(_IMPORT.sub(_split_import, source)))


def _with_new_paths(text: str) -> str:
    return _PATH.sub(lambda old: f"course_utils.{MODULES[old[1]]}", text)


def _split_import(statement: re.Match[str]) -> str:
    """A module that is imported from its old package gets a statement of its own, and keeps its name."""
    package, names = statement.groups()
    by_package, has_moved = defaultdict(list), False
    for words in filter(None, map(str.split, re.sub(r"#.*|[()\\]", " ", names).split(","))):
        path = _with_new_paths(f"{package}.{words[0]}")
        has_moved |= path != f"{_with_new_paths(package)}.{words[0]}"
        home, _, name = path.rpartition(".")
        by_package[home].append(name if name == words[-1] else f"{name} as {words[-1]}")
    if not has_moved:
        return statement[0]
    imports = "; ".join(f"from {home} import {', '.join(found)}" for home, found in by_package.items())
    return imports.replace(" import ", " import " + "\\\n" * names.count("\n"), 1)
