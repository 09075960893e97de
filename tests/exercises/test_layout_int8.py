from course_utils import intrinsics
from tests.solutions import solution
from tests.verdicts import assert_wrong


def test_naming_the_vnni_intrinsic_is_refused_without_running_it():
    name = intrinsics.dot_intrinsic(intrinsics.CASCADE_LAKE)
    answer = solution("tensorize_dense", ("lane, intrinsic", f"lane, {name!r}"))
    assert_wrong("tensorize_dense", answer, "fixed-intrinsic", name)
