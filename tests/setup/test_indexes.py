"""The real pip and uv, against indexes of made-up packages that these tests serve on this machine."""

import os
import socket
import subprocess
import sys
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import distributions
from pathlib import Path
from shutil import rmtree

import pytest
from uv import find_uv_bin

from course_utils.installer import InstallError
from course_utils.installer.environment import Environment
from course_utils.installer.tools import UV, Progress, Tools, fetch_pytorch, for_uv, read_pip_settings

slow = pytest.mark.whole_lessons


def wheel(folder, name, version, script=""):
    folder.mkdir(parents=True, exist_ok=True)
    record = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        archive.writestr(f"{record}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        archive.writestr(f"{record}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{record}/RECORD", "")
        if script:
            member = zipfile.ZipInfo(f"{name}-{version}.data/scripts/{name}")
            member.external_attr = 0o100755 << 16
            archive.writestr(member, script)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its address. Each top folder is an index, and a few other names misbehave."""
    top, over = tmp_path_factory.mktemp("indexes"), threading.Event()
    wheel(top / "ordinary/uv", *UV.split("=="), f'#!/bin/sh\nexec "{find_uv_bin()}" "$@"\n')
    for index, name, version in [
        *[("ordinary", "torch", "1.0"), ("cpu", "torch", "1.0+cpu"), ("no-files", "torch", "1.0+cpu")],
        *[("behind", "torch", "0.9+cpu"), ("ordinary", "first", "2"), ("further", "first", "1")],
        *[("further", "second", "1"), ("ordinary", "third", "1"), ("ordinary", "third", "2")],
    ]:
        wheel(top / index / name, name, version)

    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=top)

        def send_head(self):
            if self.path.startswith("/hangs"):
                over.wait(60)
            elif self.path.startswith("/forbidden") or self.path.startswith("/no-files/torch/torch"):
                self.send_error(403)
            else:
                return super().send_head()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        over.set()
        running.shutdown()


@pytest.fixture
def config(tmp_path, monkeypatch):
    """Sets variables, in a world where nothing else configures pip or uv."""
    for name in list(os.environ):
        if name.startswith(("PIP_", "UV_")) or name.lower().endswith("_proxy") or name == "PYTHONPATH":
            monkeypatch.delenv(name)
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_CACHE_DIR", str(tmp_path / "pip-cache"))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    return monkeypatch


@pytest.fixture(scope="module")
def shared_environment(tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("venv"))
    environment.make()
    return environment


@pytest.fixture
def environment(shared_environment, config, server):
    config.setenv("PIP_INDEX_URL", f"{server}/ordinary")
    for record in Path(shared_environment.site()[0]).glob("torch-*"):
        rmtree(record)
    return shared_environment


def start(environment):
    progress = Progress(environment.log)
    tools = Tools(environment, environment.folder, progress, compile=False)
    tools.fetch_uv()
    return tools, progress


def installed(environment, *names):
    return [found.version for name in names for found in distributions(name=name, path=environment.site())]


@slow
@pytest.mark.skipif(sys.platform != "linux", reason="the default index is for Linux")
@pytest.mark.parametrize("index", ["cpu", "closed", "hangs", "forbidden", "absent", "behind", "no-files"])
def test_the_cpu_build_comes_or_the_ordinary_index_takes_over(environment, server, config, capsys, index):
    config.setenv("PIP_EXTRA_INDEX_URL", f"{server}/ordinary")  # It must not pass for the CPU index.
    if index == "hangs":
        config.setattr("course_utils.installer.tools.PATIENCE_SECONDS", 2)
    tools, progress = start(environment)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{closed.getsockname()[1]}" if index == "closed" else f"{server}/{index}"
        fetch_pytorch(tools, progress, "1.0", None, address)
    said = capsys.readouterr().err
    assert ("Going on with the ordinary index" in said) == (index != "cpu")
    tools.install(["torch==1.0"])
    assert installed(environment, "torch") == ["1.0+cpu" if index == "cpu" else "1.0"]
    assert ("slower" in said + capsys.readouterr().err) == (index == "no-files")


@slow
def test_an_index_that_the_user_names_has_no_stand_in(environment, server):
    tools, progress = start(environment)
    with pytest.raises(InstallError, match="the index lacks it"):
        fetch_pytorch(tools, progress, "1.0", f"{server}/absent", f"{server}/cpu")
    fetch_pytorch(tools, progress, "1.0", f"{server}/cpu", f"{server}/absent")
    assert installed(environment, "torch") == ["1.0+cpu"]


@slow
def test_uv_takes_what_pip_would(environment, server, config, tmp_path, capsys):
    wheel(tmp_path / "links", "torch", "1.0+cpu")
    (tmp_path / "most.txt").write_text("third<2")
    config.setenv("PIP_EXTRA_INDEX_URL", f"{server}/further {server}/absent")
    config.setenv("PIP_FIND_LINKS", str(tmp_path / "links"))
    config.setenv("PIP_CONSTRAINT", str(tmp_path / "most.txt"))
    config.setenv("UV_INDEX_URL", f"{server}/forbidden")
    wanted = ["first", "second", "third", "torch==1.0"]
    by_pip = subprocess.check_output([environment.python, "-m", "pip", "install", "--dry-run", *wanted])
    assert b"Would install first-2 second-1 third-1 torch-1.0+cpu" in by_pip
    start(environment)[0].install(wanted)
    assert installed(environment, "first", "second", "third", "torch") == ["2", "1", "1", "1.0+cpu"]
    assert "slower" not in capsys.readouterr().err


def test_pips_settings_override_one_another_as_in_pip(config, tmp_path):
    (tmp_path / "pip.conf").write_text(
        "[install]\nindex-url = file:///b\ntimeout = 2\n[download]\nindex-url = file:///c\n"
        "[global]\nindex-url = file:///a\nquiet = 1\nfind-links =\n  /one\n  /twö\ncert = /ours.pem\n",
        encoding="utf-8",
    )
    config.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    config.setenv("PIP_DEFAULT_TIMEOUT", "3")
    arguments, variables = for_uv(read_pip_settings(sys.executable, tmp_path))
    ours = [variables[f"UV_{name}"] for name in ("DEFAULT_INDEX", "FIND_LINKS", "HTTP_TIMEOUT")]
    assert ours == ["file:///b", "/one,/twö", "3"]
    assert arguments[-2:] == ["--cert", "/ours.pem"]


def test_what_a_tool_prints_is_shown_and_logged(tmp_path, capsys):
    command = [sys.executable, "-uc", "import sys; print('Downloading a'); sys.exit('It broke')"]
    done = Progress(tmp_path / "log").run(command, tmp_path, os.environ)
    assert (done.returncode, capsys.readouterr().err) == (1, "  Downloading a\n  It broke\n")
    assert (tmp_path / "log").read_text() == f"{done.stdout}\n" == "Downloading a\nIt broke\n"
