"""The lesson's answers as a whole model, and its pictures."""

from dataclasses import replace
from runpy import run_path

import numpy as np
import pytest
import torch

from autograder.build.lesson import read_lesson
from benchmarks.llm import lesson_parts
from course_utils import assess
from course_utils.exercises import find
from course_utils.lessons.language_model.helpers.model import CompiledModel
from course_utils.llm import checkpoint
from course_utils.llm.chat import Chat, forward_of
from course_utils.llm.reference import TorchModel
from course_utils.render import language
from course_utils.settings import Settings
from tests.solutions import SOLUTIONS, answer_from, solution, source_of
from tests.verdicts import assert_right, assert_wrong

LESSON = SOLUTIONS / "11-language-model"


@pytest.mark.whole_lessons
def test_the_real_model_gives_the_logits_and_the_tokens_of_transformers(monkeypatch):
    monkeypatch.delenv(checkpoint.VARIABLE, raising=False)
    if not (real := checkpoint.load_checkpoint()).is_trained:
        pytest.skip("the model can't be had")
    from transformers import AutoModelForCausalLM, AutoTokenizer

    message = [{"role": "user", "content": "Why is the sky blue? Explain it to a naïve reader, at length."}]
    templating = AutoTokenizer.from_pretrained(checkpoint.MODEL)
    prompt = templating.apply_chat_template(message, add_generation_prompt=True, return_tensors="pt")
    peer = AutoModelForCausalLM.from_pretrained(checkpoint.MODEL, dtype=torch.float32)
    result = peer.generate(
        **prompt, max_new_tokens=32, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    tokens, logits = result.sequences[0].tolist(), torch.cat(result.logits).numpy()
    del peer, result
    assert len(logits) == 32

    model = CompiledModel(real, lesson_parts(), bits=32)
    chat = Chat(model, real.tokenizer, solution("generate_tokens"))
    text = "".join(chat.reply(message[0]["content"], most=32))
    assert chat.tokens == tokens and text == templating.decode(tokens[-32:])
    for ours in (model, TorchModel(real)):
        found = [forward_of(ours)(tokens[:-32], 0), *ours.feed(tokens[-32:-1], every=True)]
        np.testing.assert_allclose(found, logits, atol=1e-3)


@pytest.mark.whole_lessons
def test_other_right_answers_make_a_model_too():
    """A check that passes must be a promise that the finale runs."""
    parts, others = lesson_parts(), {}
    for sample in run_path(str(LESSON / "answers.py"))["ANSWERS"]:
        if sample.is_right and hasattr(parts, name := find(sample.exercise).answer):
            others[name] = answer_from(sample.exercise, sample.source(source_of(sample.exercise)))
    assert len(others) >= 8
    tiny, tokens = checkpoint.tiny(), list(range(40, 85))
    # At 4 bits a step also rounds its inputs, which PyTorch does not.
    for bits, most in ((8, 1e-4), (4, 0.05)):
        rounded = dict(tiny.weights)
        for name in (name for name, weight in tiny.weights.items() if weight.ndim == 2):
            codes, scales = others["quantise"](rounded[name], 8 if name == "embedding" else bits)
            rounded[name] = codes * np.repeat(np.float32(scales), 32, axis=1)
        wanted = TorchModel(replace(tiny, weights=rounded)).feed(tokens)
        found = CompiledModel(tiny, replace(parts, **others), bits).feed(tokens)
        assert np.linalg.norm(found - wanted) < most * np.linalg.norm(wanted)


def test_grading_runs_no_cell_that_loads_a_model():
    cells = read_lesson(LESSON / "lesson.md", Settings())
    (loading,) = [cell for cell in cells if cell.is_code and "load_checkpoint(" in cell.source]
    assert not loading.options.answer and "setup" not in loading.options.tags


def test_a_slip_in_attention_is_named_before_the_call_that_shows_it():
    cause, call, *_ = assess("cached_attention", solution("cached_attention", ("start[0] + i", "i"))).findings
    assert cause.code == "mask-ignores-cache"
    assert call.message == "It first goes wrong at call 2 of 7, the first new token."


def test_the_cache_picture_marks_what_a_reset_leaves_over(capsys):
    language.cache_calls({"prompt": (0, 3), "step": (3, 1), "anew": (0, 2)}, 5)
    assert [line.split()[-1] for line in capsys.readouterr().out.splitlines()[:3]] == [
        "+++··",
        "●●●+·",
        "++××·",
    ]
    with pytest.raises(ValueError, match="don't fit a cache of 5"):
        language.cache_calls({"too long": (3, 3)}, 5)


def test_the_rounding_picture_counts_what_an_outlier_costs(capsys):
    language.rounding_levels([7, 0, 0.25, -0.25], (4, 2), top=7)
    assert capsys.readouterr().out.splitlines() == [
        "One scale for all 4 weights: error 5.0%, with 3 of them rounded to 0",
        "One scale for each 2 weights: error 0.0%, with 1 of them rounded to 0",
    ]


def test_a_reply_stays_text_and_gives_its_rate():
    view = language.reply_view("<b>hi</b>", ["<script>", "x", "y"], [1.0, 1.25, 1.5])
    assert "<script>" not in view.html and "<b>" not in view.html
    assert "3 tokens; the first after 1.00 s, then 4.0 tokens a second" in view.text


def test_an_interrupted_reply_shows_how_far_it_came(capsys):
    def pieces():
        yield "So far"
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as raised:
        language.stream("Go on", pieces())
    assert raised.value._render_traceback_() == ["The reply was interrupted."]
    assert "So far" in capsys.readouterr().out


def test_a_prompt_may_be_fed_in_pieces():
    def generate(forward, prompt, start, most, end):
        for position, token in enumerate(prompt[:-1], start):
            forward([token], position)
        yield from solved(forward, prompt[-1:], start + len(prompt) - 1, most, end)

    solved = solution("generate_tokens")
    assert_right("generate_tokens", generate)


@pytest.mark.parametrize(
    ("exercise", "edit", "code", "words"),
    [
        ("cache_append", ("start[0] + i", "start + i"), "whole-buffer", "Write `start[0]`."),
        ("cached_attention", ("range(seen)", "range(start)"), "whole-buffer", "Write `start[0]`."),
        ("cached_attention", ("(scores[j] - top)", "(scores)"), "whole-buffer", "`scores[...]`"),
        ("cache_append", ("+ i, c]", "+ i]"), "index-count", "`cache` has 3 axes"),
        (
            "cache_append",
            ("kv_heads, size):\n            c", "kv_heads):\n            c"),
            "loop-count",
            "T.grid",
        ),
        ("cached_attention", ("T.max(top, dot * scale)", "T.max(scores)"), "script-reduction", "two numbers"),
        (
            "prompt_schedule",
            ("sch.parallel(strip)", 'sch.compute_at("codes", strip)'),
            "reader-elsewhere",
            "Move `dots` under that loop first",
        ),
        (
            "prompt_schedule",
            ('compute_at("dots"', 'reverse_compute_at("dots"'),
            "writer-elsewhere",
            "`codes`",
        ),
        ("decode_schedule", ("compute_inline", "reverse_compute_inline"), "inline-no-writer", "`codes`"),
        (
            "decode_schedule",
            ('compute_inline("codes")', 'decompose_reduction("codes", sch.get_loops("codes")[0])'),
            "not-a-reduction",
            "`codes` has none",
        ),
        ("quantise_groups", ('"int8"', '"int32"'), "wrong-dtype", "should hold int8"),
        ("pack_nibbles", ('"int16"', '"uint16"'), "wrong-dtype", "should hold int16"),
    ],
)
def test_a_slip_gets_its_cause_first(exercise, edit, code, words):
    assert_wrong(exercise, solution(exercise, edit), code, words)
