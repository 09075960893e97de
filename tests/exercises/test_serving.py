"""14-serving: the solutions working together on the tiny model, and what answers.py can't express."""

import re
from base64 import b64decode
from functools import partial

import numpy as np
import pytest

from course_utils import assess
from course_utils.exercises import find
from course_utils.judge.answer import LocalAnswer
from course_utils.judge.verdict import judge
from course_utils.lessons.serving.helpers import figures
from course_utils.lessons.serving.helpers.pieces import Piece
from course_utils.lessons.serving.helpers.plain import PlainModel
from course_utils.lessons.serving.helpers.requests import Request
from course_utils.lessons.serving.helpers.traffic import Arrival, pace, play
from course_utils.llm.checkpoint import tiny
from course_utils.llm.reference import TorchModel
from tests.solutions import solution

CHECKPOINT = tiny()
OPENING = CHECKPOINT.tokenizer.encode("a rose is a rose is a ")


def served(trace, pages=40, budget=8):
    model = PlainModel(CHECKPOINT, pages, page_size=4)
    return list(play(solution("batching_server"), model, solution("page_pool")(pages, 4), budget, trace))


def test_scattered_pages_give_the_logits_of_a_flat_cache():
    model, table = PlainModel(CHECKPOINT, pages=9, page_size=4), [7, 2, 8, 0, 5, 3]
    other = Piece([9] * 7, 0, [1, 4], 1)
    none, _ = model.step([Piece(OPENING[:9], 0, table, 0), other])
    _, found = model.step([other, Piece(OPENING[9:], 9, table, 3)])
    assert none.shape == (0, 128)
    np.testing.assert_allclose(found, TorchModel(CHECKPOINT).feed(OPENING, every=True)[-3:], atol=1e-4)


@pytest.mark.parametrize("temperature", [0, 0.3])
def test_users_who_share_pages_wait_and_guess_get_the_replies_that_they_would_get_alone(temperature):
    options = partial(solution("nucleus"), temperature=temperature, top_p=0.9)
    guessing = {"guess": solution("guess_ahead"), "verify": solution("verify_guess")}

    def requests(**settings):
        return [Request([*OPENING, 97 + n], 20, options=options, seed=n, **settings) for n in range(4)]

    alone, together = requests(), requests(**guessing)
    for request in alone:
        served([Arrival(request)])
    steps = served([Arrival(request, 2 * n) for n, request in enumerate(together)], pages=18)
    assert [request.reply for request in together] == [request.reply for request in alone]
    shares = [share for step in steps for share in step.shares]
    assert any(not share.table for share in shares) and any(len(share.gained) > 1 for share in shares)
    assert steps[-1].free_after == 18
    assert len(pace(steps)[1]) == 4 * 19


def test_a_guess_stops_at_an_end_token_and_stays_within_the_requests_pages():
    request = Request([1, 2], 4, ends={7}, guess=lambda *_: [7] * 9, verify=solution("verify_guess"))
    request.table = [0]
    request.receive(request.piece(8), np.eye(8)[[3]])
    assert (piece := request.piece(8)) == ([3, 7, 7], 2, [0], 3)
    request.receive(piece, np.eye(8)[[7, 7, 7]])
    assert request.reply == [3, 7] and request.is_done


@pytest.mark.parametrize(
    "exercise", ["nucleus", "guess_ahead", "verify_guess", "page_pool", "batching_server"]
)
def test_the_solutions_pass_on_secret_cases(exercise):
    report = judge(find(exercise), LocalAnswer(solution(exercise), find(exercise)), secret=14)
    assert report.passed and not report.faults, str(report)


@pytest.mark.parametrize(
    ("exercise", "edit", "advice"),
    [
        ("batching_server", ("first.length", "len(first.prompt)"), "The reply needs pages too"),
        ("batching_server", ("first.length", "first.length + 1"), "just `request.length`"),
        ("verify_guess", ("options(len(gained))", "options(0)"), "from `options(1)`"),
    ],
)
def test_a_slip_is_told_its_cause(exercise, edit, advice):
    assert advice in assess(exercise, solution(exercise, edit)).findings[0].advice


def test_names_on_a_steep_curve_do_not_overlap():
    html = figures.latency_curve({"one": (33, 0.03), "two": (33, 0.06), "many": (33, 1)}).html
    svg = b64decode(re.findall(r'base64,([^"]+)', html)[-1]).decode()
    assert re.findall(r">(one|two|many)<", svg) == ["one", "many"]


def test_a_class_with_a_placeholder_is_unanswered():
    class PagePool:
        def __init__(self, pages, page_size):
            self.pages = pages

        def take(self, prompt, length):
            return [0], 0

        def free(self): ...

    assert assess("page_pool", PagePool).status == "unanswered"


def test_the_pictures_name_what_happened_and_keep_users_text_as_text(capsys):
    trace = [Arrival(Request(OPENING, 3)), Arrival(Request(OPENING, 9), 1, 5), Arrival(Request([1], 999))]
    steps = figures.stream_chats(["<b>", "two", "three"], served(trace), CHECKPOINT.tokenizer)
    assert "is refused: This request needs 250 pages, and the cache has only 40." in capsys.readouterr().out
    view = figures.timeline(steps)
    assert (
        f"reads {len(OPENING)} rows of its prompt in steps 0 to 2, gains 3 tokens in steps 2 to 4."
        in view.text
    )
    assert "Request 1 waits in step 1," in view.text and "Request 2 is refused in step 0." in view.html
    assert "is cancelled" in view.html and "shared pages" in view.html
    assert "<b>" not in figures.block_tables({"<b>": [1]}, 2).html
