"""06-dynamic-offload: symbolic and unknown shapes, a pass that makes them static, and a backend that needs
it."""

from course_utils.exercises.dynamic_offload.regions import DENSE_PATTERNS, OFFLOAD
from course_utils.exercises.dynamic_offload.shapes import ANY_BATCH, BIND_BATCH, JOIN_WINDOW, LOST_SHAPES
from course_utils.exercises.dynamic_offload.slices import DYNAMIC_TO_STATIC
from course_utils.judge.exercise import Assignment
from course_utils.settings import Settings


def assignment(settings: Settings) -> Assignment:
    exercises = (ANY_BATCH, BIND_BATCH, JOIN_WINDOW, LOST_SHAPES, DYNAMIC_TO_STATIC, DENSE_PATTERNS, OFFLOAD)
    return Assignment("06-dynamic-offload", "Dynamic shapes and offloading", exercises)
