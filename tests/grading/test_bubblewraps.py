"""The sandbox and `loopcraft doctor` on other machines, which stand-ins for bwrap imitate."""

import os
import sys
from contextlib import closing
from functools import cache

import pytest
from click.testing import CliRunner

from autograder.commands import doctor
from autograder.grading import isolation
from course_utils.processes import bubblewrap, launch
from course_utils.processes.launch import support as this_machine
from course_utils.processes.namespaces import SCRATCH, SCRATCH_BYTES
from course_utils.settings import Settings

#: These parts of a stand-in run before it hands over to the real bwrap.
OLD = 'case " $* " in *" --size "*) echo "bwrap: Unknown option --size" >&2; exit 1;; esac'
RESTRICTED = 'echo "bwrap: setting up uid map: Permission denied" >&2; exit 1'
NOT_NESTING = 'case " $* " in *" fork "*) echo "unshare: Operation not permitted" >&2; exit 1;; esac'


def spoiling(*options):
    """Adds these options after the sandbox's own."""
    return f"""words=()
for word; do [ "$word" = {sys.executable} ] && words+=({" ".join(map(str, options))}); words+=("$word"); done
set -- "${{words[@]}}" """


@pytest.fixture
def bwrap(need, tmp_path, monkeypatch):
    real = need("bwrap")
    if (machine := this_machine()) != launch.Support("", forks=True):
        stop = pytest.fail if machine.obstacle and os.environ.get("LOOPCRAFT_REQUIRE_TOOLS") else pytest.skip
        stop(machine.obstacle or "namespaces don't nest here")

    def install(*parts):
        (tmp_path / "bwrap").write_text("\n".join(["#!/bin/bash", *parts, f'exec {real} "$@"']))
        (tmp_path / "bwrap").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.setattr(launch, "support", cache(this_machine.__wrapped__))

    return install


def scratch_of(process):
    return f"/proc/{process._members[-1].pid}/root{SCRATCH}"


@pytest.mark.parametrize(("part", "forks"), [(OLD, True), (NOT_NESTING, False)], ids=["old", "not nesting"])
def test_the_scratch_folder_has_its_size(bwrap, part, forks):
    bwrap(part)
    assert launch.support() == launch.Support("", forks)
    if not forks and "--size" not in bubblewrap.bubblewrap(()):
        pytest.skip("this machine's own bubblewrap is old")
    sandbox = launch.Sandbox(Settings(), (), (), launch.support(), is_trial=True)
    with closing(sandbox), closing(sandbox.notebook()) as process:
        assert sandbox.walled and process.reader.readline() == b"\n" and process.usage()[1]
        folder = os.statvfs(scratch_of(process))
    assert folder.f_blocks * folder.f_frsize == SCRATCH_BYTES


def test_a_scratch_folder_without_a_size_counts_as_memory(bwrap):
    bwrap(OLD, NOT_NESTING)
    assert launch.support() == launch.Support("", forks=False)
    sandbox = launch.Sandbox(Settings(), (), (), launch.support(), is_trial=True)
    with closing(sandbox), closing(sandbox.notebook()) as process:
        process.reader.readline()
        before = process.usage()[1]
        with open(f"{scratch_of(process)}/large", "wb") as file:
            file.write(bytes(30 << 20))
        assert process.usage()[1] - before > 25 << 20


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--tmpfs", bubblewrap.packages()["torch"] / "torch"], "torch can't be seen"),
        (["--tmpfs", bubblewrap.packages()["psutil"] / "psutil"], "can't start here"),
    ],
    ids=["a job's package", "the limits' package"],
)
def test_a_sandbox_that_would_fail_jobs_is_none(bwrap, options, cause):
    bwrap(spoiling(*options))
    assert cause in launch.support().obstacle


@pytest.mark.parametrize(("switch", "remedy"), [("1", "apparmor_parser -r"), ("0", "ask the administrator")])
def test_doctor_gives_the_graders_obstacle_and_its_remedy(bwrap, monkeypatch, tmp_path, switch, remedy):
    bwrap(RESTRICTED)
    (tmp_path / "switch").write_text(f"{switch}\n")
    monkeypatch.setattr(isolation, "_APPARMOR_SWITCH", tmp_path / "switch")
    monkeypatch.setattr(doctor, "examine", list)
    result = CliRunner().invoke(doctor.command)
    assert launch.support().obstacle.endswith("(bwrap: setting up uid map: Permission denied)")
    assert result.exit_code == 0 and remedy in result.output
    assert launch.support().obstacle in result.output


def test_doctor_names_the_slower_kind(bwrap, monkeypatch):
    bwrap(NOT_NESTING)
    monkeypatch.setattr("course_utils.processes.launch.full_failure", str)  # It would import TVM twice.
    result = doctor.check_sandbox()
    assert result.state == "note" and "slower kind" in result.found


def test_doctor_fails_where_tvm_does_not_load_inside(bwrap):
    bwrap(spoiling("--ro-bind", os.devnull, bubblewrap.packages()["numpy"] / "numpy/version.py"))
    result = doctor.check_sandbox()
    assert result.state == "FAIL" and "numpy" in result.found


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has bubblewrap")
def test_doctor_says_how_to_get_bubblewrap(monkeypatch):
    monkeypatch.setattr(launch, "support", this_machine.__wrapped__)
    monkeypatch.setenv("PATH", "")
    assert "apt install bubblewrap" in doctor.check_sandbox().remedy
