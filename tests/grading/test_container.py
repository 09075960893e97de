"""Gradescope's autograder in a container that forbids namespaces."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from autograder.export.gradescope import container, packing, run
from course_utils.processes import launch, other_user
from course_utils.processes.launch import Sandbox
from course_utils.settings import Settings
from tests.grading.classroom import CLIP, NAME, solved
from tests.grading.submissions import FILE

as_root = pytest.mark.skipif(bool(other_user.obstacle()), reason="only root can become another user")
FORBIDDEN = launch.Support("bubblewrap can't start here (no namespaces)", forks=True)

LOOK = """import ctypes, json, socket, time

def can(action):
    try:
        return bool(action() or True)
    except OSError:
        return False

def leave_a_process():
    if not os.fork():
        can(os.setsid), can(lambda: os.setpgid(0, 0))
        if not os.fork():
            time.sleep(300)
        os._exit(0)
    os.wait()

leave_a_process()
os.chdir(os.environ["HOME"]), open("note", "w").write("Its own folder works.")
import this, xml.dom.minidom, torch.utils.benchmark.utils.common
grader = {grader}
seen = {{
    "seed": can(lambda: open("{root}/source/course/.loopcraft/seed").read()),
    "results": can(lambda: open("{root}/results/results.json", "a")),
    "their folder": can(lambda: os.rename("{root}/results", "{root}/gone")),
    "metadata": can(lambda: open("{root}/submission_metadata.json").read()),
    "the grader's code": can(lambda: open("{root}/source/packages/autograder/store.py", "a")),
    "signal": can(lambda: os.kill(grader, 0)) or can(lambda: os.kill(os.getppid(), 0)),
    "trace": can(lambda: open(f"/proc/{{grader}}/mem", "rb")),
    "variables": can(lambda: open(f"/proc/{{grader}}/environ").read()),
    "root": can(lambda: os.setuid(0)),
    "network": can(lambda: socket.create_connection(("127.0.0.1", {port}), 2)),
}}"""
TELL = """def clip_in_place(*_):
    raise ValueError(f"user {os.getuid()} can: {[name for name in seen if seen[name]]}")"""


@pytest.fixture
def root(course):
    """As careless an image as may be: everybody can reach and write everything."""
    with tempfile.TemporaryDirectory(dir="/tmp" if os.name == "posix" else None) as top:
        root = Path(top, "autograder")
        packing.write(course, NAME, Path(top, "a.zip"))
        shutil.unpack_archive(Path(top, "a.zip"), root / "source")
        (root / "submission").mkdir()
        (root / "results").mkdir()
        (root / "submission_metadata.json").write_text("{}")
        for path in (root, *root.rglob("*")):
            path.chmod(0o777)
        os.chmod(top, 0o755)
        yield root


def results_of(root):
    return json.loads((root / "results/results.json").read_text())


def processes_of(user):
    return [p for p in psutil.process_iter(["uids"]) if p.info["uids"] and p.info["uids"].real == user]


@as_root
@pytest.mark.whole_lessons
def test_students_code_runs_as_a_user_who_reaches_nothing(course, root, tmp_path):
    (tmp_path / "bwrap").write_text(
        "#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2; exit 1"
    )
    (tmp_path / "bwrap").chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.defpath])
    settings = root / "source/course/loopcraft.toml"
    settings.write_text(settings.read_text().replace("cell_seconds = 0.5", "cell_seconds = 5"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        look = LOOK.format(root=root, grader=os.getpid(), port=listener.getsockname()[1])
        notebook = solved(course).set("share_memory", TELL).add("start(", look)
        (root / "submission" / FILE).write_text(notebook.text())
        subprocess.run(["bash", root / "source/run_autograder"], env={"PATH": path}, check=True, cwd=root)
    results = results_of(root)
    assert (results["score"], results["extra_data"]["sandboxed"]) == (2, True), results
    assert results["output"].splitlines()[1].startswith("Written"), results["output"]
    user, _, can = results["tests"][0]["output"].partition("user ")[2].partition(" can: ")
    assert can.startswith("[]"), results["tests"][0]["output"]
    assert int(user) >= 50_000 and not processes_of(int(user))


@as_root
def test_each_process_has_its_own_user_and_ends_with_its_sandbox():
    sandbox = Sandbox(Settings(), (), (), launch.Support("", forks=True, by_user=True), is_trial=True)
    try:
        processes = [sandbox.notebook(), sandbox.notebook()]
        assert [process.reader.readline() for process in processes] == [b"\n", b"\n"]
        members = [member for process in processes for member in process._list()]
        assert len({0, *(member.uids().real for member in members)}) == 3
    finally:
        sandbox.close()
    assert not any(member.is_running() for member in members)


@as_root
def test_results_that_anybody_could_replace_are_no_isolation(root, monkeypatch):
    monkeypatch.setattr(launch, "support", lambda: FORBIDDEN)
    assert container.isolate(root).by_user
    root.parent.chmod(0o777)
    assert "it could reach" in container.isolate(root).obstacle


def test_where_there_is_no_other_user_nothing_runs(course, root, monkeypatch):
    monkeypatch.setattr(launch, "support", lambda: FORBIDDEN)
    monkeypatch.setattr(other_user, "obstacle", lambda: "that needs root's rights")
    notebook = solved(course).set("share_memory", f"open({str(root / 'ran')!r}, 'w')\n{CLIP}")
    (root / "submission" / FILE).write_text(notebook.text())
    run.main(root)
    results = results_of(root)
    assert "score" not in results and not (root / "ran").exists()
    assert all(text in results["output"] for text in ("no namespaces", "root's rights", "require_sandbox"))
