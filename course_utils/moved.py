"""Forwards the import paths that released lessons and students' notebooks use."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

#: Old paths under `course_utils`, with what lies below them.
_PATHS = {
    "backend": "lessons.dynamic_offload.helpers",
    "intrinsics": "lessons.layout_int8.helpers.intrinsics",
    "speed.kernels": "lessons.fast_model.helpers.kernels",
    "speed.tuning": "lessons.fast_model.helpers.tuning",
    "exercises.import_resnet.table": "lessons.import_resnet.helpers",
    "exercises.layout_int8.programs": "lessons.layout_int8.helpers.programs",
    "exercises.network": "authoring.network",
    "exercises.single_layers": "authoring.single_layers",
    "judge.targets": "judge.target_nests",
    "render.footprint": "render.touched_elements",
    "exercises.preview": "moved",
    **{
        f"exercises.{lesson}": f"lessons.{lesson}.checks"
        for lesson in (
            *("tensor_programs", "emit_te", "extern", "schedule", "fast_model", "import_resnet"),
            *("dynamic_offload", "layout_int8", "gradients"),
        )
    },
}


def show_target(exercise_id: str, tile: tuple[int, ...] | None = None) -> None:
    pictures = importlib.import_module("course_utils.pictures")
    pictures.show_target(exercise_id, **({"tile": tile} if tile else {}))


def _new_path(name: str) -> str | None:
    for old, new in _PATHS.items():
        if f"{name}.".startswith(f"course_utils.{old}."):
            return name.replace(old, new, 1)
    return None


class _Forward(ModuleType):
    """Looks the module up at each use, since another copy of its lesson may have been loaded since."""

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(_new_path(self.__name__) or ""), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("__") or isinstance(value, _Forward):
            return super().__setattr__(name, value)
        setattr(importlib.import_module(_new_path(self.__name__) or ""), name, value)


class _Finder:
    def find_spec(self, name: str, _path: object = None, _target: object = None) -> ModuleSpec | None:
        if not (new := _new_path(name)):
            return None
        importlib.import_module(new)
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Forward(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """It has nothing of its own to run."""


sys.meta_path.insert(0, _Finder())
