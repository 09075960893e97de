"""Compiled programs in a browser, as WebAssembly. docs/web.md is the manual."""

from course_utils.web.drawing import front_pad, pad, ship
from course_utils.web.errors import ExportError
from course_utils.web.exporting import export
from course_utils.web.link import LANES, PLAIN, REGISTERS, RELAXED, TARGETS, missing
from course_utils.web.pages import data_script, page
from course_utils.web.racing import race

__all__ = [
    "LANES",
    "PLAIN",
    "REGISTERS",
    "RELAXED",
    "TARGETS",
    "ExportError",
    "data_script",
    "export",
    "front_pad",
    "missing",
    "pad",
    "page",
    "race",
    "ship",
]
