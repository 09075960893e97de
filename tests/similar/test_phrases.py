import random

import pytest

from autograder.similar import phrases
from tests.similar import disguise
from tests.similar.samples import WITH_PATCHES, WITH_RULES


def of(source):
    return phrases.count(phrases.of_code(source))


@pytest.mark.parametrize("source", [WITH_RULES, WITH_PATCHES])
def test_renaming_and_reformatting_change_nothing(source):
    copy = disguise.renamed(source, random.Random(0))
    assert "weight" not in copy
    assert of(copy) == of(source)
    assert of(source).total() > 100


@pytest.mark.parametrize(
    "variant",
    [
        "def f(a: int) -> int:\n    b: int = g(a, 1)\n    return b",
        "def f(a):\n    b = (g(\n        a,\n        0x1,\n    )); return (b)",
        "def f(a):\n    print(a)\n    assert a\n    import os\n    b = g(a, 1)\n    pass\n    return b",
        "%%time\n!ls\ndef f(a):\n    b = g(a, 1)\n    return b\n%matplotlib inline",
    ],
)
def test_what_does_no_work_is_left_out(variant):
    assert of(variant) == of("def f(a):\n    b = g(a, 1)\n    return b")


def test_which_variable_goes_where_matters():
    assert of("a[i, j] = b[j, i]") != of("a[i, i] = b[i, i]")


@pytest.mark.parametrize("slip", [("y, z):", "y, z)"), ("shape[1:]]", "shape[1:]"), ("    rows", "   rows")])
def test_a_syntax_error_costs_little(slip):
    whole, broken = of(WITH_RULES), of(WITH_RULES.replace(*slip, 1))
    assert (whole & broken).total() > 0.8 * whole.total()


@pytest.mark.parametrize(
    "source",
    ["(" * 5000, "x = " + "1 + " * 5000 + "1", '"\\' * 50_000 + "\n\nx = 1", "x\0 = )) $ '''"],
    ids=len,
)
def test_unreadable_code_is_still_cut_into_phrases(source):
    assert of(source)


def test_a_statement_knows_its_lines():
    source = (
        "# note\n@wrap\ndef f(\n    a,\n):\n    try:\n        g(a,\n          1)\n    except E:\n        h()"
    )
    assert [list(passage.lines) for passage in phrases.of_code(source)] == [[1, 2, 3]] * 2 + [
        [5],
        [6, 7],
        [9],
    ]


def test_prose_ignores_case_markup_and_line_breaks():
    one, two = "Each `te.compute` keeps\nits **own** loops.", "each te compute keeps its own loops"
    assert phrases.count(phrases.of_prose(one)) == phrases.count(phrases.of_prose(two))
    assert phrases.count(phrases.of_prose("每个计算都有循环")).total() == 5
