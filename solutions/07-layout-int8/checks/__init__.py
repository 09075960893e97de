"""07-layout-int8: blocked layouts, legalising and tensorizing int8 arithmetic, and a quantised network."""

from course_utils.exercises.layout_int8.convs import ALIGNED_CONV, UNSIGNED_CONV
from course_utils.exercises.layout_int8.layouts import CONVERT_LAYOUT, PACK_UNPACK, PACKED_SUM
from course_utils.exercises.layout_int8.quantise import INT8_CNN
from course_utils.exercises.layout_int8.tensorize import TENSORIZE_DENSE
from course_utils.judge.exercise import Assignment
from course_utils.settings import Settings


def assignment(settings: Settings) -> Assignment:
    layouts = (PACK_UNPACK, PACKED_SUM, CONVERT_LAYOUT)
    integers = (UNSIGNED_CONV, ALIGNED_CONV, TENSORIZE_DENSE, INT8_CNN)
    return Assignment("07-layout-int8", "Layouts and int8", (*layouts, *integers))
