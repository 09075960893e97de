from types import SimpleNamespace

import IPython
import IPython.display
import pytest

from course_utils import pictures
from course_utils.render import losses


@pytest.fixture
def frames(monkeypatch):
    """What a notebook's one output holds, each time that it is drawn."""
    shown = []

    def display(bundle, **_):
        shown.append(bundle)
        return SimpleNamespace(update=lambda bundle, **_: shown.append(bundle))

    monkeypatch.setattr(IPython, "get_ipython", lambda: SimpleNamespace(kernel=object()))
    monkeypatch.setattr(IPython.display, "display", display)
    monkeypatch.setattr(losses, "_SECONDS_A_FRAME", -1)
    return shown


def test_the_curves_grow_while_the_losses_arrive(frames):
    pictures.losses({"<b>": (float(len(frames)) for _ in range(9)), "other": [1, 2, 3.5, 9]}, 3)
    assert frames[1]["text/plain"].splitlines()[-1].startswith("Step 1 of 3.")
    assert "<b>: 1.0000 → 3.0000" in frames[-1]["text/plain"]
    assert "at most 5.0e-01 apart" in frames[-1]["text/html"]
    assert "<b>" not in frames[-1]["text/html"]


def test_an_interrupted_run_shows_how_far_it_came(capsys):
    def interrupted():
        yield 2.0
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pictures.losses({"TVM": interrupted()}, 100)
    assert "Step 1 of 100." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([1, 1e30, float("nan")], "finite number at step 3"),
        ([0, 0], "Step 2"),
        ([-3, -1], "-1.0"),
        ([], "not started"),
    ],
)
def test_odd_losses_are_drawn(values, words):
    assert words in losses.losses_view({"TVM": values}, 3).text


def test_there_must_be_something_to_draw():
    with pytest.raises(ValueError, match="at least one source"):
        pictures.losses({}, 10)
