"""The table of known mistakes, and the options for calling an answer."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from tvm import te

from course_utils.authoring import Finding, Layer, MistakeTable, Tensors, Value, alike, case, exercise, note
from course_utils.judge.answer import LocalAnswer
from course_utils.judge.verdict import judge


def verdict(made, answer):
    made = replace(made, id="own", points=2)
    report = judge(made, LocalAnswer(answer, made))
    assert report.faults == ()
    return report


def codes(findings):
    return [finding.code for finding in findings]


def line(x, slope, scale=lambda x, slope: x * slope, shift=lambda y: y + 1, last=lambda y: y):
    return last(shift(scale(x, slope)))


def with_slips(table):
    table.mistakes("scale", "Multiply.")("It adds the slope.", scale=lambda x, slope: x + slope)
    slip = table.mistakes("shift")
    slip("It adds 1 twice, and then takes 1 away.", shift=lambda y: y + 2 - 1)
    slip("It subtracts 1.", shift=lambda y: y - 1)
    table.mistakes("last")("It is squared.", last=lambda y: y * y)
    table.mistakes("copy")("It is `x`.", lambda x, slope: x)
    return table


@pytest.mark.parametrize(
    ("wrong", "at_once", "wanted"),
    [
        (lambda x: x * 3 + 1, 3, []),
        (lambda x: x + 3 + 1, 1, ["scale"]),
        (lambda x: x, 1, ["copy"]),
        (lambda x: x + 3 - 1, 1, []),
        (lambda x: x + 3 - 1, 2, ["scale", "shift"]),
        (lambda x: (x + 3 - 1) ** 2, 2, []),
        (lambda x: (x + 3 - 1) ** 2, 3, ["scale", "shift", "last"]),
    ],
)
def test_the_fewest_mistakes_that_give_a_result_are_named(wrong, at_once, wanted):
    x = np.arange(5.0)
    assert codes(with_slips(MistakeTable(line, at_once)).matching(wrong(x), x, slope=3)) == wanted


def test_mistakes_that_cancel_are_not_blamed_on_right_numbers():
    table, x = MistakeTable(line, 2), np.arange(5.0)
    table.add("more", "It adds 2.", "", shift=lambda y: y + 2)
    table.add("less", "It takes 1 away.", "", last=lambda y: y - 1)
    assert table.matching(x * 3 + 1, x, slope=3) == []


def test_a_kernel_gets_the_tables_cause_before_the_hooks():
    def other(attempt):
        yield Finding("other", "It is something else.")

    @exercise(Tensors(), reference=line, steps=line, explain=other)
    def made(draw):
        yield case(draw.signed(6), slope=3.0)

    with_slips(made)
    first = verdict(made, lambda x, slope: te.compute(x.shape, lambda i: x[i] + slope + 1)).findings[0]
    assert first == Finding("scale", "It adds the slope.", advice="Multiply.")
    assert verdict(made, lambda x, slope: te.compute(x.shape, lambda i: x[i] * 9)).findings[0].code == "other"


def test_a_wrong_reference_is_tried_on_a_pair_of_plain_values():
    @exercise(Value(), reference=lambda a, b: divmod(a, b))
    def made(draw):
        yield case(a=17, b=5)

    @made.mistake("has the remainder first", advice="The quotient comes first.")
    def swapped(a, b):
        return a % b, a // b

    assert verdict(made, divmod).passed
    assert verdict(made, lambda a, b: [2, 3]).findings[0].message == "The result has the remainder first."


@pytest.mark.parametrize(
    ("found", "supposed", "wanted"),
    [
        ([1.00001, 2], np.array([1.0, 2.0]), True),
        (np.ones((1, 2)), np.ones(2), False),
        (1_000_001, 1_000_000, False),
        ("1", 1, False),
        (["a", "b"], ("a", "b"), True),
        ({"a": 1.0}, {"a": 1, "b": 2}, False),
        ({"a": [np.ones(2), 3]}, {"a": (np.ones(2), 3)}, True),
        (np.array([1.0, 7]), np.array([1, np.nan]), True),
        (np.array([1.0, 7, 7]), np.array([1, np.nan, np.nan]), False),
        (np.array([1e9, 5]), np.array([1e9, 5]), True),
        (None, (1, 2), False),
    ],
)
def test_results_are_compared_part_by_part(found, supposed, wanted):
    assert bool(alike(found, supposed)) is wanted


def test_a_mistake_that_replaces_nothing_is_refused():
    with pytest.raises(TypeError, match="either a wrong result"):
        MistakeTable(line).add("none", "It is right.", "")
    with pytest.raises(TypeError, match="`shfit`, which `steps` does not have"):
        MistakeTable(line).add("shift", "It subtracts 1.", "", shfit=lambda y: y - 1)
    with pytest.raises(TypeError, match="no `steps` were given"):
        MistakeTable().add("shift", "It subtracts 1.", "", shift=lambda y: y - 1)


def test_an_error_gets_the_cause_that_it_has_in_this_exercise():
    def missing(error):
        return Finding("key", "That key is missing.") if isinstance(error, KeyError) else None

    errors = [("zero", r"(\w+) by zero", "A {} by zero.", "Test first."), missing]
    made = exercise(Value(), errors=errors)(lambda draw: [case(n=0, expected=1)])
    assert verdict(made, lambda n: 1 / n).findings[0].message == "A division by zero."
    assert verdict(made, lambda n: {}[n]).findings[0].code == "key"


@pytest.mark.parametrize("test", [int | float, lambda result: not isinstance(result, list)])
def test_the_wrong_kind_of_result_is_named(test):
    made = exercise(Value(), returns=(test, "one number"))(lambda draw: [case(expected=1)])
    assert verdict(made, lambda: 1).passed
    assert (
        "returned a `list`, but it should return one number" in verdict(made, lambda: [1]).findings[0].message
    )


@dataclass
class Asked:
    times: int
    values: np.ndarray


@pytest.mark.parametrize(("times", "code"), [(2, "asked-2"), ("often", "bad-message")])
def test_a_note_reaches_the_hook_with_its_type(times, code):
    def call(answer, given):
        note(Asked(times, np.ones(3)))
        return answer()

    def once(attempt):
        (asked,) = attempt.noted(Asked)
        yield Finding(f"asked-{asked.times}", f"It asked for {asked.values.sum():g}.")

    made = exercise(Value(call), requires=once)(lambda draw: [case()])
    assert verdict(made, lambda: 1).findings[0].code == code


def test_a_layer_places_elements_in_the_words_of_its_axes():
    mask = np.zeros((3, 4), bool)
    mask[1] = True
    assert Layer("the copy", np.copy, axes=("row", "column")).region(mask) == "4 of 12 elements (row 1)"


def test_a_mistake_can_be_the_reference_with_a_misread_argument():
    made = exercise(Value(), reference=lambda rows, columns: rows - columns)
    made.add_mistake("columns-negated", "adds the columns", "Subtract them.", columns=lambda count: -count)
    table = made.table_for(case(rows=5, columns=3))
    assert [finding.message for finding in table.matching(8, rows=5, columns=3)] == [
        "The result adds the columns."
    ]
    assert not table.matching(7, rows=5, columns=3)
