"""Rewrites the imports in a stored notebook, or in a stored course's checks, for today's modules."""

import re
from collections import defaultdict

#: Each old module under `course_utils`, and where its contents are now.
MODULES = {
    "backend": "lessons.dynamic_offload.helpers",
    "speed.kernels": "lessons.fast_model.helpers.kernels",
    "speed.tuning": "lessons.fast_model.helpers.tuning",
    "exercises.preview": "pictures",
    "exercises.tensor_programs": "lessons.tensor_programs.helpers",
    "exercises.schedule": "lessons.schedule.helpers",
    "exercises.import_resnet.table": "lessons.import_resnet.helpers",
    "exercises.layout_int8.programs": "lessons.layout_int8.helpers.programs",
    "exercises.network": "authoring.stock_cases",
    "exercises.single_layers": "authoring.stock_cases",
    "judge.targets": "structure.target_nests",
    "render.footprint": "render.touched_elements",
    "exercises.emit_te": "lessons.emit_te.checks",
    "exercises.extern": "lessons.extern.checks",
    "exercises.fast_model": "lessons.fast_model.checks",
    "exercises.import_resnet": "lessons.import_resnet.checks",
    "exercises.dynamic_offload": "lessons.dynamic_offload.checks",
    "exercises.layout_int8": "lessons.layout_int8.checks",
    "exercises.gradients": "lessons.gradients.checks",
}
#: Helpers that have left a lesson. These imports are not rewritten, since a stored lesson still has the file,
#: perhaps with its author's edits. `lessons.py` gives the shared module only where the file is absent.
SHARED = {
    f"course_utils.lessons.language_model.helpers.{name}": f"course_utils.llm.{name}"
    for name in ("chat", "checkpoint", "lowering", "packing", "reference", "text")
} | {"course_utils.lessons.layout_int8.helpers.intrinsics": "course_utils.intrinsics"}
#: The names that `course_utils.authoring` once had, under the module that has each now.
_AUTHORING = {
    "": "device extras hub",
    "authoring": "single_layers=stock_cases",
    "authoring.retired": "first_match lanes_of places signed sizes tile_of turns with_mistakes",
    "authoring.stock_cases": "cnn_case cnn_cases conv_cases dense_case dense_cases pytorch_baseline "
    "secret_cnn_cases secret_conv_cases secret_dense_cases",
    "diagnose": "flow",
    "diagnose.layers": "IMAGE_AXES cnn",
    "diagnose.numbers": "region",
    "diagnose.reference": "Compute evaluate suppose",
    "gpu": "Device simulate",
    "ir.loops": "Cover Tile",
    "ir.read_graph": "bindings tensor_type",
    "ir.read_trace": "changes_program replay trace_data",
    "judge.exercise": "Cases ErrorRule LessonError Limits Spec=Exercise",
    "structure.instruments": "as_allocated",
    "structure.lanes": "contiguous_lanes",
    "structure.target_nests": "Nest",
    "structure.watched": "Event Watched",
    "model": "WEIGHT_SHAPES Weights random_weights torch_cnn",
    "render.charts": "duration",
    "render.speed": "search_view",
    "resnet": "Block randomised",
    "simulation": "Simulation",
    "speed.cpu": "vector_unit",
    "speed.peers": "missing",
    "timing": "compare_times=compare compiled host_target",
}
NAMES = {
    f"course_utils.authoring.{name.split('=')[0]}": f"course_utils.{home}.{name.split('=')[-1]}".replace(
        "..", "."
    )
    for home, names in _AUTHORING.items()
    for name in names.split()
}

_PATH = re.compile(rf"(?<![\w.])course_utils\.({'|'.join(map(re.escape, sorted(MODULES, reverse=True)))})\b")
# A cell need not be valid Python, so `ast` can't read it. The bounds keep the search linear in any text.
_IMPORT = re.compile(
    r"\bfrom +(course_utils[\w.]*+) +import\b *+"
    r"(\((?:[\w\s,]++|#.{0,200}+){1,300}+\)|(?:[\w ,]|\\\n){1,2000}(?<! ))"
)
_CASE_OF = re.compile(r"(?<![\w.])(?:\w++\.){0,2}Case\.of\(")
_TILE = re.compile(r"""\b(show_target\(["']\w+["'], *+)(?=\(|\w+\))""")


def migrated(source: str) -> str:
    """Every line stays where it was, so messages name the author's lines. Today's code is left as it is."""
    source = _CASE_OF.sub('__import__("course_utils.authoring.retired", fromlist="_").case_of(', source)
    return _TILE.sub(r"\1tile=", _with_new_paths(_IMPORT.sub(_split_import, source)))


def _with_new_paths(text: str) -> str:
    return _PATH.sub(lambda old: f"course_utils.{MODULES[old[1]]}", text)


def _split_import(statement: re.Match[str]) -> str:
    """What has moved is imported by a statement of its own, and keeps the name that the code uses."""
    package, names = statement.groups()
    by_package, has_moved = defaultdict(list), False
    for words in filter(None, map(str.split, re.sub(r"#.*|[()\\]", " ", names).split(","))):
        path = NAMES.get(old := f"{package}.{words[0]}") or _with_new_paths(old)
        has_moved |= path != f"{_with_new_paths(package)}.{words[0]}"
        home, _, name = path.rpartition(".")
        by_package[home].append(name if name == words[-1] else f"{name} as {words[-1]}")
    if not has_moved:
        return statement[0]
    imports = "; ".join(f"from {home} import {', '.join(found)}" for home, found in by_package.items())
    return imports.replace(" import ", " import " + "\\\n" * names.count("\n"), 1)
