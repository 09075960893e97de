"""run.py with real environments, and in place of pip and uv a program that records what it is asked."""

import ast
import importlib.util
import json
import os
import re
import subprocess
import sys
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from course_utils.installer import InstallError, steps, tools
from course_utils.installer.environment import Environment

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PINS = [
    Requirement(line)
    for group in (PROJECT["dependencies"], *PROJECT["optional-dependencies"].values())
    for line in group
]

FAKE = """
import os, sys
tool, words = os.path.basename(sys.argv[0]).removesuffix(".py"), sys.argv[1:]
if words == ["--version"]:
    sys.exit()
if words[0] == "config":
    sys.exit(print(os.environ.get("CONFIG", "")))
asked = [word for word in words if "==" in word or word[0] == "."]
index = os.environ.get("PIP_INDEX_URL" if tool == "pip" else "UV_DEFAULT_INDEX")
notes = [f"from {index}"] * bool(index) + ["compiled"] * any(word.startswith("--compile") for word in words)
if asked != [os.environ["UV"]]:
    with open("calls", "a") as calls:
        print(tool, *asked or ["asks"], *notes, file=calls)
if words[0] == "index":
    sys.exit(print("Available versions: 2.0+cpu, 1.0+cpu"))
fail = os.environ["FAIL"]
if asked == [os.environ["UV"]]:
    if fail == "no uv":
        sys.exit("ERROR: No matching distribution found for uv")
    with open(program := os.path.join(sys.prefix, "bin", "uv"), "w") as file:
        file.write(f"#!/bin/sh\\nexec '{sys.executable}' -S '{os.path.dirname(__file__)}/uv.py' \\"$@\\"")
    os.chmod(program, 0o755)
elif fail in ("early", tool):
    sys.exit("ERROR: No matching distribution found for torch")
if asked[0][0] == ".":
    extras = asked[0].strip(".[]").split(",")
    asked = ["loopcraft==1", os.environ["TORCH"], *(f"{extra}_package==1" for extra in extras if extra)]
prefix = os.path.dirname(os.path.dirname(sys.executable))
site = f"{prefix}/lib/python3.{sys.version_info[1]}/site-packages"
for name, version in (pin.split("==") for pin in asked):
    os.makedirs(f"{site}/{name}-{version}.dist-info", exist_ok=True)
    with open(f"{site}/{name}-{version}.dist-info/METADATA", "w") as file:
        file.write(f"Name: {name}\\nVersion: {version}\\n")
if fail == "late" and name != "uv":
    sys.exit("OSError: [Errno 28] No space left on device")
"""


def load(folder):
    (folder / "run.py").write_bytes((ROOT / "run.py").read_bytes())
    spec = importlib.util.spec_from_file_location("run", folder / "run.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.TORCH_INDEX = "file:///default"
    return module


class Kit:
    def __init__(self, folder, monkeypatch):
        self.folder, self.monkeypatch, self.background = folder, monkeypatch, []
        (folder / "autograder").mkdir(parents=True)
        for tool in ("pip", "uv"):
            (folder.parent / f"{tool}.py").write_text(FAKE)
        for name in ("PIP_INDEX_URL", "PYTHONDONTWRITEBYTECODE"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("PYTHONPATH", str(folder.parent))
        monkeypatch.setenv("LOOPCRAFT_TORCH_INDEX", "none")
        monkeypatch.setenv("UV", tools.UV)
        monkeypatch.setattr(sys, "path", list(sys.path))
        monkeypatch.chdir(folder.parent)
        # Putting the real pip into an environment takes seconds.
        monkeypatch.setattr(subprocess, "call", lambda command: venv.create(command[3], symlinks=True))
        monkeypatch.setattr(steps, "add_later_in_background", self.background.append)
        self.pin("1.0")

    @property
    def venv(self):
        return Environment(self.folder / ".venv")

    def pin(self, version, extras=("peers", "tune", "dev")):
        (self.folder / "pyproject.toml").write_text(
            f'[project]\nname = "loopcraft"\nversion = "1"\ndependencies = ["torch=={version}"]\n'
            "[project.optional-dependencies]\n"
            + "".join(f'{name} = ["{name}_package==1"]\n' for name in extras)
        )
        self.monkeypatch.setenv("TORCH", f"torch=={version}+cpu")

    def calls(self, action, fail=""):
        self.monkeypatch.setenv("FAIL", fail)
        (self.folder / "calls").write_text("")
        action()
        return (self.folder / "calls").read_text().splitlines()

    def run(self, *arguments, fail=""):
        """What pip and uv were asked for, besides uv itself."""
        self.monkeypatch.setattr(sys, "argv", ["run.py", *arguments])
        run = load(self.folder)
        run.hand_over = self._hand_over
        return self.calls(lambda: pytest.raises(StopIteration, run.main), fail)

    def add_later(self, *names, fail=""):
        return self.calls(lambda: steps.add_later(self.venv, names), fail)

    def _hand_over(self, python, arguments):
        self.python, self.command = python, arguments
        raise StopIteration


@pytest.fixture
def kit(tmp_path, monkeypatch):
    return Kit(tmp_path / "my course [1]", monkeypatch)


@pytest.fixture
def student(kit):
    (kit.folder / "autograder").rmdir()
    return kit


def test_it_installs_once_and_again_when_a_pin_changes(kit):
    assert kit.run("lab", "--port", "9000") == ["uv .[peers,tune] compiled"]
    assert kit.command == ["autograder", "lab", "--port", "9000"]
    assert kit.run("lab") == []
    kit.pin("2.0")
    assert len(kit.run("lab")) == 1


def test_a_package_changed_by_hand_is_put_back(kit):
    kit.run("lab")
    next(kit.folder.glob(".venv/**/torch-*/METADATA")).write_text("Name: torch\nVersion: 7\n")
    assert len(kit.run("lab")) == 1


def test_tests_get_every_extra(kit):
    kit.run("lab")
    assert kit.run("test", "-k", "x") == ["uv .[dev,peers,tune] compiled"]
    assert kit.command[0] == "pytest" and kit.command[-3:] == ["--dist=loadfile", "-k", "x"]
    assert kit.run("lab") == kit.run("test") == []


@pytest.mark.parametrize(("fail", "advice"), [("early", "no build"), ("late", "disk is full")])
def test_a_failed_install_is_not_trusted_and_spoils_nothing(kit, fail, advice):
    kit.run("lab")
    (kit.folder / ".venv" / "witness").touch()
    with pytest.raises(SystemExit, match=advice):
        kit.run("test", fail=fail)
    assert kit.run("lab") == []
    assert len(kit.run("test")) == 1
    assert (kit.folder / ".venv" / "witness").exists()


def test_an_install_that_was_stopped_while_replacing_a_package_is_repeated(kit):
    kit.run("lab")
    record = Path(kit.venv.site()[0], "indirect-1.dist-info")
    record.mkdir()
    with pytest.raises(KeyboardInterrupt), kit.venv.changing():
        record.rmdir()
        raise KeyboardInterrupt
    assert len(kit.run("lab")) == 1


def test_an_environment_that_was_never_finished_is_made_afresh(kit):
    kit.run("lab")
    for name in ("witness", "install.unfinished"):
        (kit.folder / ".venv" / name).touch()
    assert len(kit.run("lab")) == 1
    assert not (kit.folder / ".venv" / "witness").exists()


def test_a_moved_folder_is_installed_again(kit):
    kit.run("lab")
    kit.folder = kit.folder.rename(kit.folder.with_name("moved"))
    assert len(kit.run("lab")) == 1


def test_options_are_remembered_even_when_the_install_fails(kit):
    with pytest.raises(SystemExit):
        kit.run("--extras", "none", "--torch-index", "file:///cpu", "lab", fail="late")
    assert kit.run("lab") == ["uv torch==1.0 from file:///cpu compiled", "uv . compiled"]
    assert kit.run("lab") == []


@pytest.mark.parametrize(
    ("fail", "config", "calls", "said"),
    [
        ("no uv", "", ["pip .[peers,tune] compiled"], "uv can't be installed"),
        ("uv", "", ["uv .[peers,tune] compiled", "pip .[peers,tune] compiled"], "uv did not finish"),
        ("", "global.proxy='localhost:1'", ["pip .[peers,tune] compiled"], "for pip's setting proxy"),
    ],
)
def test_pip_stands_in_for_uv(kit, monkeypatch, capsys, fail, config, calls, said):
    monkeypatch.setenv("CONFIG", config)
    assert kit.run("lab", fail=fail) == calls
    assert said in capsys.readouterr().err


CPU_BUILD = ["pip asks from file:///default", "uv torch==1.0+cpu from file:///default", "uv ."]


@pytest.mark.parametrize(
    ("system", "options", "config", "calls"),
    [
        ("Linux", [], "", CPU_BUILD),
        ("Linux", [], "global.find-links='elsewhere'", CPU_BUILD),
        ("Linux", [], "global.find-links='elsewhere file://{folder}'", ["uv ."]),
        ("Linux", [], "global.no-index='true'", ["pip ."]),
        ("Linux", ["--torch-index", "none"], "", ["uv ."]),
        ("Darwin", [], "", ["uv ."]),
    ],
)
def test_when_the_default_index_is_asked(student, monkeypatch, tmp_path, system, options, config, calls):
    monkeypatch.delenv("LOOPCRAFT_TORCH_INDEX")
    monkeypatch.setattr("platform.system", lambda: system)
    monkeypatch.setattr("platform.machine", lambda: "arm64" if system == "Darwin" else "x86_64")
    monkeypatch.setenv("CONFIG", config.format(folder=tmp_path))
    python = f"cp3{sys.version_info[1]}"
    (tmp_path / f"torch-1.0+cpu-{python}-{python}-manylinux_2_28_x86_64.whl").touch()
    assert student.run(*options, "doctor") == calls
    assert student.command == ["course_utils.launcher", "doctor"] and not student.background


def test_a_student_starts_without_the_extras_and_gets_each_once(student):
    assert student.run("lab") == ["uv ."]
    assert len(student.background) == 1
    with pytest.raises(InstallError):
        student.add_later("tune", fail="late")
    assert student.run("check", "x") == []
    assert student.add_later("tune") == ["uv torch==1.0 tune_package==1"]
    assert student.add_later("tune") == []
    assert student.add_later() == ["uv torch==1.0 peers_package==1"]
    assert student.add_later() == student.run("lab") == []


def test_a_command_does_not_wait_for_the_extras(student):
    student.run("lab")
    with student.venv.locked() as is_ours:
        assert is_ours and student.run("check", "x") == []


def test_new_pins_are_not_installed_under_a_running_kernel(student):
    student.run("lab")
    student.pin("2.0")
    with pytest.raises(InstallError, match="Stop JupyterLab"):
        student.add_later()


@pytest.mark.parametrize(("chosen", "installed"), [("tune", ".[tune]"), ("none", ".")])
def test_extras_that_are_named_come_at_once_and_no_others_later(student, chosen, installed):
    student.run("lab")
    assert student.run("--extras", chosen, "lab") == [f"uv {installed}"]
    assert student.add_later() == []


def test_a_python_that_saves_no_bytecode_gets_it_made(student, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    assert student.run("lab") == ["uv . compiled"]


def test_an_environment_of_the_earlier_run_py_is_kept_with_its_extras(student):
    student.run("--extras", "peers,tune", "lab")
    (student.folder / ".venv" / "witness").touch()
    student.venv.write_stamp(
        {"root": str(student.folder), "project": "x", "chosen": None, "torch_index": None}
    )
    assert student.run("lab") == ["uv .[peers,tune]"]
    assert (student.folder / ".venv" / "witness").exists()


@pytest.mark.parametrize(
    ("remembered", "installed"), [(["peers", "tune"], "gpu,peers,tune"), (["tune"], "tune")]
)
def test_an_older_environment_gains_a_new_default_extra_and_keeps_a_choice(kit, remembered, installed):
    kit.run("lab")
    (kit.folder / ".venv/install.json").write_text(json.dumps({"extras": remembered}))
    kit.pin("1.0", ["peers", "tune", "gpu"])
    assert kit.run("lab") == [f"uv .[{installed}] compiled"]


def test_on_a_hub_nothing_is_installed(student, tmp_path):
    (record := tmp_path / "image" / "loopcraft-0.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text("Name: loopcraft\nVersion: 0.1.0+students.1.a\n")
    sys.path.append(str(record.parent))
    assert student.run("doctor") == []
    assert student.python == sys.executable and not student.venv.folder.exists()


def test_update_borrows_the_environment_of_the_folder_that_it_is_run_in(student, tmp_path):
    (tmp_path / "old" / "assignments").mkdir(parents=True)
    (tmp_path / "old" / "run.py").touch()
    venv.create(tmp_path / "old" / ".venv", symlinks=True)
    os.chdir(tmp_path / "old")
    assert student.run("update", "new") == []
    assert student.python == str(tmp_path / "old/.venv/bin/python") and Path.cwd() == tmp_path / "old"
    assert os.environ["PYTHONPATH"] == str(student.folder)


def test_an_update_that_was_stopped_between_its_renames_is_finished(student):
    (student.folder / ".loopcraft" / "incoming").mkdir(parents=True)
    student.run("update", "next.zip")
    assert (student.folder / "course_utils").is_dir() and Path.cwd() == student.folder.parent


def test_the_installer_needs_only_the_standard_library():
    subprocess.run([sys.executable, "-ESc", "import course_utils.installer.steps"], cwd=ROOT, check=True)


@pytest.mark.parametrize(
    ("system", "machine", "version", "reason"),
    [
        ("Darwin", "x86_64", "15.1", "Intel Macs"),
        ("Windows", "ARM64", "", "no build for Windows on ARM64"),
        ("Linux", "x86_64", "", "Alpine"),
        ("Linux", "x86_64", "2.17", "glibc 2.28"),
        ("Linux", "aarch64", "2.28", None),
        ("Darwin", "arm64", "13.7.8", "macOS 14 or later, and this is macOS 13.7.8"),
        ("Darwin", "arm64", "14.0", None),
        ("Darwin", "arm64", "26.1", None),
        ("Windows", "AMD64", "", None),
    ],
)
def test_platforms(tmp_path, monkeypatch, system, machine, version, reason):
    run = load(tmp_path)
    facts = {"system": system, "machine": machine, "mac_ver": [version]}
    for name, value in (facts | {"libc_ver": ("glibc" if version else "", version)}).items():
        monkeypatch.setattr(run.platform, name, lambda value=value: value)
    assert reason in run.unsupported() if reason else run.unsupported() is None


def test_a_mac_that_reports_10_16_is_asked_again(tmp_path, monkeypatch):
    (tmp_path / "platform.py").write_text(
        "import os\nmac_ver = lambda: ['15.2' if os.environ['SYSTEM_VERSION_COMPAT'] == '0' else '10.16']"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("platform.mac_ver", lambda: ["10.16"])
    assert load(tmp_path).macos_version() == "15.2"


@pytest.mark.parametrize("minor", range(10, 17))
def test_run_py_takes_the_pythons_that_the_package_does(tmp_path, monkeypatch, minor):
    run = load(tmp_path)
    monkeypatch.setattr(sys, "version_info", (3, minor, 2))
    reason = run.unsupported()
    assert (
        (reason is None) == (f"3.{minor}.2" in SpecifierSet(PROJECT["requires-python"])) == (10 < minor < 15)
    )
    assert reason is None or "3.11 to 3.14" in reason and "python3.14 run.py" in reason


def test_a_free_threaded_python_is_refused_before_anything_is_made(kit, monkeypatch):
    monkeypatch.setattr("sysconfig.get_config_var", {"Py_GIL_DISABLED": 1}.get)
    with pytest.raises(SystemExit, match="free-threaded"):
        kit.run("lab")
    assert not kit.venv.folder.exists()


def test_an_old_python_can_read_run_py():
    tree = ast.parse((ROOT / "run.py").read_text(), feature_version=(3, 4))
    assert not [node for node in ast.walk(tree) if isinstance(node, ast.JoinedStr | ast.Starred)]


def test_every_pin_is_exact_and_the_conda_file_agrees():
    assert all(re.fullmatch(r"==[\w.]+", str(pin.specifier)) for pin in PINS)
    versions = {pin.name: str(pin.specifier)[2:] for pin in PINS}
    *conda, pip = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
    *pinned, project = pip["pip"]
    assert project == "-e .[gpu,llm,peers,tune,web]"
    named = dict(re.split("=+", line) for line in conda + pinned if line != "pip")
    assert named.pop("python") in SpecifierSet(PROJECT["requires-python"])
    assert f"uv=={versions['uv']}" == tools.UV
    named["torch"] = named.pop("pytorch-cpu")
    assert named == {name: versions[name] for name in ("torch", "numpy", "apache-tvm", "apache-tvm-ffi")}


def test_every_library_that_we_import_is_pinned():
    imported = set()
    for path in (*ROOT.glob("autograder/**/*.py"), *ROOT.glob("course_utils/**/*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.split(".")[0])
    pinned = {canonicalize_name(pin.name) for pin in PINS} | {"loopcraft"}
    owners = metadata.packages_distributions()
    libraries = imported - sys.stdlib_module_names - {"autograder", "course_utils"}
    assert [
        m for m in sorted(libraries) if not pinned & set(map(canonicalize_name, owners.get(m, [m])))
    ] == []
