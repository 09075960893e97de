import sys

import pytest
from click.testing import CliRunner

from course_utils.launcher import doctor


def pretend(monkeypatch, **versions):
    real = doctor._version
    monkeypatch.setattr(doctor, "_version", lambda pin: versions.get(pin.name.replace("-", "_"), real(pin)))


def test_this_machine_is_ready():
    result = CliRunner().invoke(doctor.command)
    assert result.exit_code == 0, result.output
    assert "a kernel compiles" in result.output and "sandbox " not in result.output


def test_a_newer_ffi_and_its_crash_are_reported_with_the_remedy(monkeypatch):
    pretend(monkeypatch, apache_tvm_ffi="0.1.16")
    monkeypatch.setattr(doctor, "_PROBE", [sys.executable, "-c", "import os; os._exit(139)"])
    result = CliRunner().invoke(doctor.command)
    assert result.exit_code == 1
    assert "pip install apache-tvm-ffi==0.1.14.post1" in result.output
    assert "crashed with exit code 139" in result.output


@pytest.mark.parametrize(
    ("versions", "expected"),
    [
        ({"onnxruntime": None}, ("note", "extra: peers")),
        ({"rich": "1.0"}, ("note", "rich")),
        ({"torch": None}, ("FAIL", "torch")),
    ],
)
def test_only_what_stops_the_course_fails(monkeypatch, versions, expected):
    pretend(monkeypatch, **versions)
    (result,) = [result for result in doctor.check_packages() if result[:2] == expected]
    assert f"{next(iter(versions))}==" in result.remedy


def test_missing_tools_come_with_how_to_get_them(monkeypatch):
    monkeypatch.setattr(doctor.shutil, "which", lambda name: None)
    monkeypatch.setattr(doctor.platform, "system", lambda: "Linux")
    assert "apt install g++" in doctor.check_compiler().remedy
