"""What a lesson imports. Names load on first use, so the judge's throwaway process starts without PyTorch."""

import importlib
from typing import TYPE_CHECKING, Any

from course_utils import lessons  # noqa: F401 (it lets Python import from lessons' folders)

if TYPE_CHECKING:
    from course_utils.notebook import assess, check, hint, progress, solved, start
    from course_utils.pictures import diff, show, stepper

__all__ = ["assess", "check", "diff", "hint", "progress", "show", "solved", "start", "stepper"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = "pictures" if name in ("diff", "show", "stepper") else "notebook"
    return getattr(importlib.import_module(f"{__name__}.{home}"), name)
