"""A notebook's side of the extras that run.py leaves for later."""

import json
import sys
from unittest import mock

import pytest

from course_utils import extras
from course_utils.interrupts import Interrupted
from course_utils.speed import peers


@pytest.fixture
def installer(tmp_path, monkeypatch):
    """Takes the code that stands in for the installer. `tune` has been left for later."""
    (tmp_path / "install.json").write_text(json.dumps({"later": ["tune"]}))
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setattr(extras, "_tried", set())
    monkeypatch.setattr(extras, "_in_kernel", lambda: True)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    yield lambda code: monkeypatch.setattr(extras, "_INSTALL", [sys.executable, "-Sc", code])
    sys.modules.pop("made_up_tune", None)


def test_a_cell_gets_the_extra_that_it_needs(installer, capsys):
    installer("import sys; open(f'made_up_{sys.argv[1]}.py', 'w')")
    assert "Not installed: made_up_peers" in peers.missing("peers", "made_up_peers")
    assert peers.missing("tune", "made_up_tune") == ""
    assert capsys.readouterr().out.count("needs the extra") == 1


def test_a_failure_is_told_once_and_stops_nothing(installer, capsys):
    installer(r"import sys; sys.exit('noise\n\nThe network failed.\nThe whole log: x')")
    for _ in range(2):
        assert "Not installed" in peers.missing("tune", "made_up_tune")
    assert capsys.readouterr().out.splitlines()[1:] == [
        "The network failed. A new try needs a restart of the kernel."
    ]


def test_an_interrupted_install_is_one_sentence_and_is_tried_again(installer):
    installer("open('made_up_tune.py', 'w')")
    with mock.patch("subprocess.Popen", side_effect=KeyboardInterrupt), pytest.raises(Interrupted) as raised:
        extras.fetch("tune")
    assert str(raised.value).startswith("Installing the extra `tune` was interrupted.")
    assert peers.missing("tune", "made_up_tune") == ""


def test_marking_installs_nothing(installer, monkeypatch):
    installer("open('made_up_tune.py', 'w')")
    monkeypatch.setattr(extras, "_in_kernel", lambda: False)
    assert "Not installed" in peers.missing("tune", "made_up_tune")


@pytest.mark.parametrize(
    ("system", "words"), [("darwin", "brew install libomp"), ("linux", "can't load: no")]
)
def test_a_module_that_does_not_load_gives_advice_and_no_traceback(tmp_path, monkeypatch, system, words):
    (tmp_path / "made_up_broken.py").write_text("raise ValueError('no libomp.dylib')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "platform", system)
    assert words in peers.missing("tune", "made_up_broken")
