"""A lesson can bring a form of its own."""

import numpy as np
import pytest
from tvm import te, tirx

from course_utils.diagnose import layers
from course_utils.judge.answer import LocalAnswer
from course_utils.judge.attempt import Wrong
from course_utils.judge.cases import Case, Draw, case
from course_utils.judge.exercise import Exercise
from course_utils.judge.forms import Compiled, Scheduled, Tensors, Value, module_artefact
from course_utils.judge.messages import Artefact
from course_utils.judge.verdict import judge
from course_utils.report import Finding


def verdict(form, one, answer):
    exercise = Exercise(id="own", title="", points=2, answer="f", form=form, cases=lambda _: [one], hints=())
    return judge(exercise, LocalAnswer(answer, exercise))


class Elementwise(Compiled):
    """The answer is the rule for one element."""

    def produce(self, answer, request):
        x = te.placeholder(*request.inputs[0])
        return module_artefact(te.create_prim_func([x, te.compute(x.shape, lambda i: answer(x[i]))]))


class Factors:
    """Inherits nothing, and accepts any of several results."""

    results = "factors"

    def produce(self, answer, request):
        return Artefact(value=answer(request.given["extent"]))

    def examine(self, attempt):
        if np.prod(attempt.artefact.value) != attempt.case.given["extent"]:
            raise Wrong(Finding("wrong-product", "The factors do not multiply to the extent."))

    def replays_on(self, given):
        return None


def test_a_form_that_only_makes_a_module_is_run_and_diagnosed():
    one = case(Draw(np.random.PCG64(0)).signed(8), label="8 numbers", expected=[layers.relu()])
    assert verdict(Elementwise(), one, lambda x: tirx.max(x, 0.0)).score == 2
    assert verdict(Elementwise(), one, lambda x: tirx.min(x, 0.0)).findings[0].code == "min-for-max"


@pytest.mark.parametrize(
    ("factors", "score", "words"),
    [([3, 4], 2, "The factors are right for 12"), ([2, 2, 3], 2, "passed"), ([5, 2], 0, "do not multiply")],
)
def test_a_form_decides_for_itself_what_is_right(factors, score, words):
    report = verdict(Factors(), Case("12", (), (), {"extent": 12}), lambda extent: factors)
    assert report.score == score and words in str(report)


def test_text_is_no_number():
    one = Case("its one case", (), (np.array(7),))
    assert verdict(Value(), one, lambda: 7.0).passed
    assert verdict(Value(), one, lambda: "7").findings[0].code == "wrong-result"


def test_a_schedule_leaves_the_function_that_it_starts_from_as_it_was():
    x = te.placeholder((8,))
    kept = te.create_prim_func([x, te.compute(x.shape, lambda i: tirx.max(x[i], 0.0), "y")])
    before, one = (
        kept.script(),
        case(Draw(np.random.PCG64(0)).signed(8), label="8 numbers", expected=[layers.relu()]),
    )
    report = verdict(Scheduled(lambda given: kept), one, lambda sch: sch.split(*sch.get_loops("y"), [2, 4]))
    assert report.passed and kept.script() == before


@pytest.mark.parametrize(("counts", "status"), [((1,), "failed"), ((1, 2), "passed")])
def test_a_list_of_one_tensor_is_right_only_where_another_case_has_several(counts, status):
    def copies(x, count):
        return [te.compute(x.shape, lambda i: x[i], f"copy{number}") for number in range(count)]

    x, form = Draw(np.random.PCG64(0)).signed(4), Tensors()
    cases = [Case(f"{count} copies", (x,), (x,) * count, {"count": count}) for count in counts]
    exercise = Exercise(id="own", title="", points=2, answer="f", form=form, cases=lambda _: cases, hints=())
    assert judge(exercise, LocalAnswer(copies, exercise)).status == status
