import threading

import pytest
from playwright.sync_api import expect

from course_utils.llm import checkpoint
from tests import llama_folder, model_hub
from tests.browser.jupyterlab import PATIENCE, open_lesson

LOAD, CHAT = "checkpoint = load_checkpoint()", "Chat(pytorch, tokenizer"
STALLS = (
    "import time; stream('Hi', Chat(pytorch, tokenizer, lambda *_: (time.sleep(wait) or 40 for wait in"
    " (0.1, 0.1, 600))).reply('Hi'))"
)


@pytest.mark.whole_lessons
@pytest.mark.timeout(600)
def test_the_first_download_and_a_reply_can_be_interrupted_and_reopened(need, tmp_path, monkeypatch):
    (tmp_path / "model").mkdir()
    llama_folder.write(tmp_path / "model", llama_folder.small(vocabulary=200_000))
    chromium, may_go_on = need("chromium", "chromium-browser", "google-chrome"), threading.Event()
    with model_hub.serving({n: (tmp_path / "model" / n).read_bytes() for n in checkpoint.FILES}) as hub:
        hub.half_way = lambda path: path.endswith(checkpoint.WEIGHTS) and may_go_on.wait()
        monkeypatch.delenv(checkpoint.VARIABLE)
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub" / "cache"))
        monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "600")
        with open_lesson("11-language-model", tmp_path, chromium) as notebook:

            def interrupt(text, once, typing=None):
                output = notebook.edit(text, typing).locator(".jp-OutputArea").first
                notebook.page.keyboard.press("ControlOrMeta+Enter")
                expect(output).to_contain_text(once, timeout=PATIENCE)
                notebook.command("notebook:interrupt-kernel")
                expect(output).to_contain_text("interrupted", timeout=PATIENCE)
                return output.inner_text().strip().splitlines()

            notebook.run('start("11-language-model")')
            progress, sentence = filter(None, interrupt(LOAD, "10 of 26 MB"))
            assert sentence.startswith("The download of model.safetensors was interrupted.")
            may_go_on.set()
            for text in (LOAD, "opening = ", "pytorch = TorchModel"):
                notebook.run(text)
            *_, rate, sentence = filter(None, interrupt(CHAT, "2 tokens", STALLS))
            assert rate.startswith("2 tokens") and sentence == "The reply was interrupted."

            notebook.reopen()
            loaded = notebook.cell(LOAD).locator(".jp-OutputArea").first
            expect(loaded).to_contain_text(f"This is {checkpoint.MODEL}.")
            assert loaded.inner_text().splitlines()[0] == "Downloading model.safetensors: 26 of 26 MB"
            expect(notebook.cell(CHAT)).to_contain_text("2 tokens")
            expect(notebook.page.get_by_text("Error displaying widget")).to_have_count(0)
