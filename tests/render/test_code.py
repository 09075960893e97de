import re
from types import SimpleNamespace

import numpy as np
import pytest
from markupsafe import Markup
from tvm import s_tir, te, topi

from course_utils import pictures
from course_utils.render import code as lexer
from course_utils.render.changes import compare
from course_utils.render.code import readable


def test_show_is_readable_by_default_and_exact_on_request(drawn, residual):
    text = drawn(pictures.show, residual).text
    assert "T.grid(1, 2, 8, 8)" in text and "constants[0]" in text
    assert not re.search(r"T\.int64|# from|[mM]etadata|noalias|func_attr", text)
    assert drawn(pictures.show, residual, exact=True).text == residual.script().rstrip("\n")


def test_readable_keeps_what_has_meaning():
    assert (
        readable('T.func_attr({"op_pattern": 4, "tirx.noalias": True})') == 'T.func_attr({"op_pattern": 4})'
    )
    assert readable("n = T.int64()") == "n = T.int64()"
    assert readable("T.float32(-340282346638528859811704183484516925440.0)") == "T.float32(-3.4028235e+38)"


def test_highlighting_loses_no_character(drawn, tiled):
    view = drawn(pictures.show, tiled())
    shown = Markup(view.html.split("</style>")[1]).striptags()
    assert re.sub(r"\s", "", shown) == re.sub(r"\s", "", view.text)


@pytest.mark.parametrize(
    "word, token",
    [
        ("T.sblock", lexer.Block),
        ("T.axis.reduce", lexer.Axis),
        ("T.parallel", lexer.Parallel),
        ("T.vectorized", lexer.Vectorized),
        ("T.unroll", lexer.Unrolled),
        ("R.call_dps_packed", lexer.Call),
    ],
)
def test_the_lexer_knows_tvmscript(word, token):
    assert (token, word) in list(lexer.tokens(f"y = {word}(4)"))


def test_show_takes_every_kind_of_object(drawn, residual, tiled):
    x = te.placeholder((4,), name="x")
    assert "te.placeholder((4,)" in drawn(pictures.show, x).text
    assert "T.max(x[" in drawn(pictures.show, topi.nn.relu(x)).text
    assert "sch.vectorize" in drawn(pictures.show, tiled().trace).text
    assert "T.sblock" not in drawn(pictures.show, residual, function="main").text
    assert "▸     for" in drawn(pictures.show, tiled(), mark="T.parallel").text


def test_bad_input_names_its_cause(residual, tiled):
    with pytest.raises(TypeError, match="return"):
        pictures.show(None)
    with pytest.raises(ValueError, match="Choose from: .*relu"):
        pictures.show(residual, function="rellu")
    with pytest.raises(ValueError, match="changes in place"):
        pictures.diff(sch := tiled(), sch)
    with pytest.raises(ValueError, match="does not apply"):
        pictures.stepper(residual["relu"], tiled())


def test_a_diff_marks_the_changed_words_only():
    removed, added, same = compare("for i in T.unroll(4):\n  f(i)", "for i in T.vectorized(4):\n    f(i)")
    assert [removed.text[part.start : part.stop] for part in removed.changed] == ["T.unroll"]
    assert [added.text[part.start : part.stop] for part in added.changed] == ["T.vectorized"]
    assert same.sign == " "


def test_a_diff_sees_a_statement_leave_its_loop():
    assert [line.sign for line in compare("for i:\n  a\n  b", "for i:\n  a\nb")] == [" ", " ", "-", "+"]


def test_a_function_and_its_fresh_schedule_are_the_same(drawn, conv):
    assert "the same" in drawn(pictures.diff, conv, s_tir.Schedule(conv)).text


def test_the_stepper_shows_each_primitive(drawn, conv, tiled):
    view = drawn(pictures.stepper, conv, tiled())
    assert view.html.count("Step 13 of 13") == 1
    assert "nn_0, nn_1 = sch.split(loop=nn, " in view.text and "compute_inline(block=pad_temp)" in view.text


def test_a_terminal_gets_text_and_a_kernel_gets_one_bundle(conv, tiled, capsys, monkeypatch):
    import IPython.display

    pictures.show(conv)
    assert capsys.readouterr().out.count("def main") == 1
    bundles = []
    monkeypatch.setattr(IPython, "get_ipython", lambda: SimpleNamespace(kernel=object()))
    monkeypatch.setattr(IPython.display, "display", lambda bundle, raw: bundles.append(bundle))
    pictures.tiles(tiled())
    pictures.journey({"scores": np.eye(10)})
    static = {"text/html", "text/plain"}
    assert [set(bundle) for bundle in bundles] == [
        static,
        static | {"application/vnd.jupyter.widget-view+json"},
    ]
    assert capsys.readouterr().out == ""
