"""Drives the real JupyterLab, started by `lab` on a copy of the students' notebooks."""

import os
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.handed_out import hand_out

NOTEBOOK = "jupyterapp.shell.currentWidget.content"
PATIENCE = 180_000


class Notebook:
    def __init__(self, page):
        self.page = page

    def command(self, name, **arguments):
        self.page.evaluate(
            "([name, args]) => jupyterapp.commands.execute(name, args).then(() => {})", [name, arguments]
        )

    def cell(self, text):
        """Selects the first code cell that holds this text, and gives its element."""
        self.page.evaluate(
            f"""async text => {{
                const notebook = {NOTEBOOK};
                const index = notebook.widgets.findIndex(
                    cell => cell.model.type == 'code' && cell.model.sharedModel.getSource().includes(text));
                if (index < 0) throw new Error('no cell holds ' + text);
                notebook.deselectAll();
                notebook.activeCellIndex = index;
                await notebook.scrollToItem(index, 'center');
            }}""",
            text,
        )
        return self.page.locator(".jp-Notebook .jp-Cell.jp-mod-active")

    def edit(self, text, typing=None):
        cell = self.cell(text)
        cell.locator(".cm-content").click()
        if typing is not None:
            self.page.keyboard.press("ControlOrMeta+A")
            self.page.keyboard.insert_text(typing)
        return cell

    def run(self, text, typing=None):
        """Runs a cell as a student would, after typing over it if asked to, and gives its output's
        element."""
        cell = self.edit(text, typing)
        before = cell.locator(".jp-InputPrompt").inner_text()
        self.page.keyboard.press("ControlOrMeta+Enter")
        finished = re.compile(rf"^(?!{re.escape(before)})\[\d+\]")
        expect(cell.locator(".jp-InputPrompt")).to_have_text(finished, timeout=PATIENCE)
        return cell.locator(".jp-OutputArea").first

    def reopen(self):
        """Saves it, shuts its kernel down, and loads the page again."""
        self.command("docmanager:save")
        self.page.evaluate("() => jupyterapp.shell.currentWidget.sessionContext.shutdown()")
        self.page.reload()
        self.wait_for_kernel()

    def restart(self):
        self.page.evaluate("() => jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        self.command("notebook:clear-all-cell-outputs")  # `run` waits for a new number.
        self.wait_for_kernel()

    def wait_for_kernel(self):
        kernel = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
        self.page.wait_for_function(f"() => {kernel}?.status == 'idle'")


@contextmanager
def open_lesson(name, folder, chromium, **page_options):
    hand_out(name, folder / "assignments" / name)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--no-browser", "--ip=127.0.0.1", f"--port={port}", "--expose-app-in-browser"]
    options += ["--LabApp.extension_manager=readonly"]  # The default one asks the network for a list.
    private = {
        f"JUPYTER{key}_DIR": str(folder / key)
        for key in ("_RUNTIME", "_DATA", "LAB_WORKSPACES", "LAB_SETTINGS")
    }
    command = [sys.executable, "-m", "course_utils.launcher", "lab", *options]
    with subprocess.Popen(
        command, cwd=folder, env=os.environ | private, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            links = (re.search(r"http://127.0.0.1:\d+/\S*\?token=\w+", line) for line in server.stderr)
            url = next(filter(None, links))[0]
            threading.Thread(target=server.stderr.read, daemon=True).start()
            while server.poll() is None and not _is_listening(port):
                time.sleep(0.1)
            with sync_playwright() as playwright:
                page = playwright.chromium.launch(executable_path=chromium).new_page(**page_options)
                page.set_default_timeout(PATIENCE)
                page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
                page.goto(url)
                notebook = Notebook(page)
                notebook.wait_for_kernel()
                yield notebook
        finally:
            server.terminate()


def _is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
