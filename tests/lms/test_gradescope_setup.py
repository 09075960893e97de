"""Gradescope's setup.sh, on images that stand-in programs imitate."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from autograder.export import gradescope
from course_utils.processes import other_user

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Gradescope runs Linux")

#: It installs Pythons under the names that it is asked for, if the image's repositories have them.
MANAGER = """#!/bin/bash
echo "${0##*/} $*" >> "$IMAGE/log"
for name; do
    case $name in
        python3) make-python "$IMAGE/bin/python3" "$DEFAULT";;
        python3.*) make-python "$IMAGE/bin/$name" "${name#python}";;
    esac
done
"""
MAKE_PYTHON = """#!/bin/bash
mkdir -p "${1%/*}"
printf '#!/bin/bash\\nexec any-python %s "$@"\\n' "$2" > "$1"
chmod +x "$1"
"""
#: Versions are compared, and the sandbox is tried, by a real Python.
PYTHON = """#!/bin/bash
version=$1; shift
echo "python $version $*" >> "$IMAGE/log"
case $* in
    "-m venv "*) make-python "$3/bin/python" "$version";;
    "-m uv venv --seed --python "*) make-python "$7/bin/python" "$6";;
    "-c "*) exec "$REAL" -S -c "import sys; sys.version_info = (${version/./, }, 1); $2";;
    *check_sandbox*) [ -z "$TRY_SANDBOX" ] || exec "$REAL" "$@";;
esac
"""


def build(image, manager, default, try_sandbox=""):
    (image / "source").mkdir()
    (image / "bin").mkdir()
    shutil.copy(Path(gradescope.__file__).with_name("setup.sh"), image / "source")
    (image / "source/packages").symlink_to(Path(gradescope.__file__).parents[3])
    for name in ("dirname", "mkdir", "chmod"):
        (image / "bin" / name).symlink_to(shutil.which(name))
    for name, text in {manager: MANAGER, "make-python": MAKE_PYTHON, "any-python": PYTHON}.items():
        (image / "bin" / name).write_text(text)
        (image / "bin" / name).chmod(0o755)
    variables = {"IMAGE": image, "DEFAULT": default, "REAL": sys.executable, "TRY_SANDBOX": try_sandbox}
    command = [shutil.which("bash"), image / "source/setup.sh"]
    return subprocess.run(command, env=variables | {"PATH": image / "bin"}, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("manager", "default", "used"),
    [
        pytest.param("apt-get", "3.10", "3.11", id="Ubuntu 22.04"),
        pytest.param("apt-get", "3.12", "3.12", id="Ubuntu 24.04"),
        pytest.param("dnf", "3.9", "3.11", id="Rocky 9"),
        pytest.param("dnf", "3.14", "3.14", id="Fedora"),
        pytest.param("dnf", "3.15", "3.11", id="a Python without wheels"),
    ],
)
def test_each_image_gets_bubblewrap_and_a_python_that_suits(tmp_path, manager, default, used):
    done = build(tmp_path, manager, default)
    assert done.returncode == 0, done.stderr
    log = (tmp_path / "log").read_text().splitlines()
    assert any(line.startswith(f"{manager} install -y") and "bubblewrap" in line for line in log)
    assert f"python {used} -m pip install --no-cache-dir -r requirements.txt" in log


def test_the_build_ends_with_the_state_of_the_sandbox(tmp_path):
    done = build(tmp_path, "dnf", "3.12", try_sandbox="yes")
    assert done.returncode == 0, done.stderr
    found = "none: bubblewrap (bwrap) is not installed" if other_user.obstacle() else "a user of its own"
    assert done.stdout.splitlines()[-1].startswith(f"The sandbox, in this build: {found}")


def test_another_image_is_refused_with_the_remedy(tmp_path):
    done = build(tmp_path, "apk", "3.12")
    assert done.returncode == 1 and "Choose Ubuntu, Fedora or Rocky" in done.stderr
