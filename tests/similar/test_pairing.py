import random
import tracemalloc
from dataclasses import replace
from itertools import combinations
from types import SimpleNamespace

import pytest

from autograder.gradebook.results import ExerciseResult, Result
from autograder.similar import pairing
from autograder.similar.answers import Classwork
from autograder.similar.overlap import RING
from autograder.similar.pairing import find_pairs
from course_utils.report import Finding
from tests.similar import disguise
from tests.similar.samples import NAME, OTHER_PROSE, PROSE, RELU, WITH_PATCHES, WITH_RULES


@pytest.fixture
def pair_up(lesson, published):
    def run(answers, results=(), partners=()):
        run.pairing = find_pairs(Classwork(lesson, published, answers, list(results), {}, list(partners)))
        return {(p.student, p.other, match.exercise) for p in run.pairing.pairs for match in p.matches}

    return run


def copied(answers, seed=0):
    rng = random.Random(seed)
    return {
        name: disguise.reworded(text, rng)
        if name == "two_levels"
        else disguise.padded(disguise.renamed(text, rng), rng)
        for name, text in answers.items()
    }


def bystanders(count):
    return {f"z{number}": {} for number in range(count)}


def graded(student, code="", message=""):
    findings = (Finding(code, message),) if code else ()
    answer = ExerciseResult("relu", "ReLU", "failed" if code else "passed", 0, 1, findings)
    return Result(student, NAME, "graded", exercises=(answer,))


def test_a_copy_is_found_in_a_class_of_two(pair_up):
    original = {"conv2d": WITH_RULES, "relu": RELU, "two_levels": PROSE}
    assert pair_up({"a": original, "b": copied(original)}) == {("a", "b", "conv2d"), ("a", "b", "two_levels")}


def test_an_edited_copy_of_an_unusual_answer_is_found(pair_up):
    edited = WITH_PATCHES.replace("size[0] * size[1]", "math.prod(size)").replace("- kh + 1", "- (kh - 1)")
    edited = edited.replace("+ spread(bias)", "+ topi.expand_dims(bias, 1, 2)")
    assert pair_up({"a": {"conv2d": WITH_PATCHES}, "b": copied({"conv2d": edited})}) == {("a", "b", "conv2d")}
    assert pair_up.pairing.pairs[0].matches[0].share < 0.92


def test_different_answers_are_not_paired(pair_up):
    first = {"conv2d": WITH_RULES, "relu": RELU, "two_levels": PROSE}
    second = {"conv2d": WITH_PATCHES, "relu": RELU, "two_levels": OTHER_PROSE}
    assert pair_up({"a": first, "b": second}) == set()


def test_the_starters_text_is_no_evidence(pair_up, lesson):
    cells = lesson.starter.cells
    starter = {name: lesson.graded[name].source for name in lesson.answers}
    example = max((c.source for c in cells if c.cell_type == "code" and "def " in c.source), key=len)
    question = cells[cells.index(lesson.graded["two_levels"]) - 1].source
    pasted = starter | {"conv2d": f"{example}\n{starter['conv2d']}", "two_levels": question}
    assert pair_up({"a": starter, "b": starter, "c": pasted, "d": pasted}) == set()


def test_a_middling_answer_counts_only_among_others(pair_up, published):
    own = {"conv2d": WITH_RULES, "skip_connection": published["skip_connection"]}
    assert pair_up({"a": own}) == set()
    assert ("a", None, "skip_connection") in pair_up({"a": copied(published)})


def test_a_class_that_copies_the_solution_is_listed_once_each(pair_up, published):
    answers = {f"s{number}": copied(published, number) for number in range(15)}
    assert pair_up(answers) == {(s, None, name) for s in answers for name in published if name != "relu"}


def test_every_pair_of_a_ring_is_listed_but_partners(pair_up):
    answers = {name: copied({"conv2d": WITH_RULES}, seed) for seed, name in enumerate("abcd")}
    ring = {(one, two, "conv2d") for one, two in combinations("abcd", 2)}
    assert pair_up(answers) == ring
    assert pair_up(answers, partners=[("c", "a")]) == ring - {("a", "c", "conv2d")}


def test_a_large_ring_grows_with_its_size(pair_up):
    original = {"conv2d": WITH_PATCHES, "two_levels": PROSE}
    ring = {f"s{number}": copied(original, number) for number in range(24)}
    rows = {row[:2] for row in pair_up(ring | bystanders(24))}
    assert {student for row in rows for student in row} == set(ring)
    assert len(rows) < RING * len(ring)


def test_what_the_whole_class_writes_is_counted_and_not_paired(pair_up):
    assert pair_up({f"s{number}": {"conv2d": WITH_RULES} for number in range(8)}) == set()
    assert pair_up.pairing.crowds == {"conv2d": 8}


def test_a_rare_mistake_pairs_and_a_common_or_vague_one_does_not(pair_up):
    results = [
        graded("a", "wrong-values", "`out` is 3.25 at [1], not 0."),
        graded("b", "wrong-values", "`result` is 3.25 at [1], not 0."),
        graded("c", "wrong-values", "`out` is -1 at [0], not 0."),
        *(graded(name, "wrong-shape", "It has shape (2,).") for name in "defg"),
        *(graded(name, "timeout", "It was stopped.") for name in "hi"),
    ]
    assert pair_up({result.student: {} for result in results}, results) == {("a", "b", "relu")}
    assert pair_up.pairing.pairs[0].matches[0].mistake == "`out` is 3.25 at [1], not 0."
    results[0] = replace(results[0], doubts=("The files have changed since they were graded.",))
    assert pair_up({result.student: {} for result in results}, results) == set()


def test_in_a_tiny_class_a_mistake_needs_alike_code(pair_up):
    results = [graded("a", "wrong-values", "It is 1."), graded("b", "wrong-values", "It is 1."), graded("c")]
    other = {"relu": "def relu(x):\n    return topi.minimum(x, 0.0)"}
    assert pair_up({"a": {"relu": RELU}, "b": other, "c": {}}, results) == set()
    assert pair_up({"a": {"relu": RELU}, "b": copied({"relu": RELU}), "c": {}}, results) == {
        ("a", "b", "relu")
    }


def one_line(number):
    return f"def relu(x):\n    return f(x, {number // 2}) + g(x, {number // 3})"


@pytest.mark.parametrize(
    "answer, mistake",
    [
        (lambda number: {}, None),
        (lambda number: {"conv2d": WITH_RULES}, None),
        (lambda number: {"relu": one_line(number)}, None),
        (lambda number: {}, lambda number: f"It is {number % 50}."),
    ],
    ids=["blank", "all the same", "all different", "shared mistakes"],
)
def test_memory_is_in_proportion_to_the_class(lesson, answer, mistake):
    two = {name: lesson.answers[name] for name in ("relu", "conv2d")}
    few = SimpleNamespace(answers=two, questions=(), graded=lesson.graded, starter=SimpleNamespace(cells=[]))

    def peak(size):
        answers = {f"s{number}": answer(number) for number in range(size)}
        results = [graded(f"s{n}", "wrong-values", mistake(n)) for n in range(size)] if mistake else []
        tracemalloc.start()
        try:
            find_pairs(Classwork(few, {}, answers, results, {}))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(2000) < 5 * peak(500)


def test_the_pairs_do_not_depend_on_who_is_compared_together(pair_up, published, monkeypatch):
    sources = [{"conv2d": WITH_PATCHES, "two_levels": PROSE}] * 12 + [published, {"conv2d": WITH_RULES}] * 2
    answers = {f"s{number}": copied(own, number) for number, own in enumerate(sources)} | bystanders(9)
    together = pair_up(answers)
    monkeypatch.setattr(pairing, "_ROWS_AT_ONCE", 4)
    assert pair_up(answers) == together >= {("s13", "s15", "conv2d"), ("s12", None, "conv2d")}
