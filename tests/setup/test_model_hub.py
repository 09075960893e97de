"""Downloads, with the hub's real client and a hub of our own."""

import _thread
import threading

import pytest

from course_utils import hub, resnet
from course_utils.llm import checkpoint
from tests.model_hub import serving

client = pytest.importorskip("huggingface_hub")
WEIGHTS, CONTENT = "model.safetensors", bytes(12_000_000)


@pytest.fixture
def server(tmp_path, monkeypatch):
    for name in (checkpoint.VARIABLE, resnet.VARIABLE):
        monkeypatch.delenv(name, raising=False)
    with serving({WEIGHTS: CONTENT, "config.json": b"{}"}) as server:
        settings = {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        # In 0.36 the module that downloads has a copy of this one.
        name = "HUGGINGFACE_CO_URL_TEMPLATE"
        monkeypatch.setattr(f"huggingface_hub.file_download.{name}", settings[name], raising=False)
        yield server


def download(name=WEIGHTS):
    return hub.download("made-up/model", name, "llm")


def test_a_download_leaves_one_finished_line_and_is_kept(server, capsys):
    assert download("config.json").read_bytes() == b"{}"
    assert download().read_bytes() == CONTENT
    out, err = capsys.readouterr()
    assert out.split("\r")[-1] == "Downloading model.safetensors: 12 of 12 MB\n" and out.count("\n") == 1
    assert err == "" and not client.utils.are_progress_bars_disabled()
    server.status = 500
    assert download().read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("status", "says"),
    [
        (401, "refused the login; if HF_TOKEN"),
        (403, "forbids"),
        (404, "does not have model.safetensors of made-up/model"),
        (429, "too many requests"),
        (503, "out of order"),
    ],
)
def test_a_refusal_is_told_as_what_it_is(server, status, says):
    server.status = status
    with pytest.raises(hub.Unavailable, match=rf"{says}.*\(HTTP {status}\)"):
        download()


def test_both_lessons_go_on_with_random_weights_and_give_the_cause(server, capsys):
    pytest.importorskip("tokenizers")
    server.status = 429
    assert not checkpoint.load_checkpoint().is_trained and not resnet.load_resnet18().pretrained
    assert capsys.readouterr().out.count("random weights, because the model hub has had too many") == 2


def test_a_slow_hub_gets_the_clients_own_timeout(server, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 0.05)
    server.is_awake.clear()
    with pytest.raises(hub.Unavailable, match="did not answer in time; HF_HUB_ETAG_TIMEOUT"):
        download()


@pytest.mark.whole_lessons
def test_a_hub_that_takes_six_seconds_is_waited_for(server, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 600)
    server.is_awake.clear()
    threading.Timer(6, server.is_awake.set).start()
    assert download().read_bytes() == CONTENT


def test_no_hub_a_login_page_and_offline_mode_are_told_apart(server, monkeypatch):
    server.is_a_hub = False
    with pytest.raises(hub.Unavailable, match="login page"):
        download()
    server.shutdown()
    server.socket.close()
    with pytest.raises(hub.Unavailable, match="can't be reached"):
        download()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(hub.Unavailable, match="HF_HUB_OFFLINE is set"):
        download()


def test_a_cache_that_cannot_be_written_is_not_blamed_on_the_network(server, tmp_path):
    (tmp_path / "cache").write_text("a file in the folder's place")
    with pytest.raises(hub.Unavailable, match="can't be saved in the hub's cache"):
        download()


def test_an_interrupted_download_is_one_sentence_and_can_be_run_again(server):
    server.half_way = lambda path: _thread.interrupt_main()
    with pytest.raises(KeyboardInterrupt) as raised:
        download()
    (line,) = raised.value._render_traceback_()
    assert line.startswith("The download of model.safetensors was interrupted.")
    server.half_way = lambda path: None
    assert download().read_bytes() == CONTENT


def test_a_client_that_is_too_old_or_absent_is_named(server, monkeypatch):
    monkeypatch.setattr(client, "__version__", "0.20.3")
    with pytest.raises(hub.Unavailable, match="huggingface_hub is 0.20.3, and 0.36 is the lowest"):
        download()
    monkeypatch.setattr(hub, "find_spec", lambda name: None)
    with pytest.raises(hub.Unavailable, match="not installed .it comes with the `llm` extra"):
        download()
