from dataclasses import replace

from course_utils.authoring import LessonPicture, Value, case, exercise
from course_utils.judge.answer import LocalAnswer
from course_utils.judge.verdict import judge
from course_utils.render import markup
from course_utils.render.report import report_html


def summing(numbers):
    return case(label=str(numbers), numbers=numbers, expected=sum(numbers))


def fewer(failing):
    numbers = failing.given["numbers"]
    return (summing(numbers[:n] + numbers[n + 1 :]) for n in range(len(numbers)))


def report_of(answer, **options):
    made = exercise(Value(), cases=lambda draw: [summing([1]), summing([4, 7, -3, 9])], **options)
    made = replace(made, id="total", points=2)
    return judge(made, LocalAnswer(answer, made, seconds=0.5))


def unsigned(numbers):
    return sum(map(abs, numbers))


def test_the_smallest_failing_case_is_reported_and_drawn():
    def drawn(failing):
        yield LessonPicture("<The list>", markup.div(f"<{failing.given['numbers']} gave {failing.got[0]}>"))

    report = report_of(unsigned, smaller=fewer, pictures=drawn)
    assert (report.score, report.case.given, report.notes) == (0, {"numbers": [-3]}, ("Tried with [-3].",))
    assert "&lt;The list&gt;" in report_html(report) and "&lt;[-3] gave 3&gt;" in report_html(report)


def test_another_kind_of_failure_is_not_followed():
    report = report_of(lambda numbers: unsigned(numbers[1:]) + numbers[0] // (numbers[0] > 0), smaller=fewer)
    assert report.case.given == {"numbers": [7, -3]}


def test_a_right_answer_is_never_tried_on_smaller_cases():
    assert report_of(lambda numbers: numbers[0] + sum(numbers[1:]), smaller=fewer).passed


def test_shrinking_ends_though_the_cases_never_do():
    assert report_of(unsigned, smaller=lambda failing: [failing]).status == "failed"


def test_an_answer_that_never_ends_is_tried_once():
    calls = []

    def endless(numbers):
        calls.append(numbers)
        while len(numbers) > 1:
            pass
        return 1

    assert report_of(endless, smaller=fewer).findings[0].code == "timeout"
    assert calls == [[1], [4, 7, -3, 9]]


def test_a_hook_that_raises_leaves_the_verdict_as_it_was():
    report = report_of(unsigned, smaller=lambda failing: 1 / 0, pictures=lambda failing: 1 / 0)
    assert (report.status, report.case.given) == ("failed", {"numbers": [4, 7, -3, 9]})
    assert len(report.faults) == 2
