#!/usr/bin/env bash
# Gradescope runs this once, as root, to build the image.
set -euo pipefail
cd "$(dirname "$0")"

# The pinned packages have wheels for these versions only.
python3_suits() {
    python3 -c 'import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 14))'
}

if command -v apt-get > /dev/null; then
    export DEBIAN_FRONTEND=noninteractive
    apt-get update
    apt-get install -y --no-install-recommends bubblewrap python3 python3-venv
    if python3_suits; then
        python3 -m venv ../venv
    else
        # Ubuntu 22.04 has 3.10, and its package of 3.11 is a release candidate.
        python3 -m venv ../uv
        ../uv/bin/python -m pip install --no-cache-dir uv
        # Not in root's home, which is closed to the users that students' code may run as.
        export UV_PYTHON_INSTALL_DIR="$PWD/../python"
        ../uv/bin/python -m uv venv --seed --python 3.11 ../venv
    fi
elif command -v dnf > /dev/null; then
    dnf install -y bubblewrap python3
    if python3_suits; then
        python3 -m venv ../venv
    else
        # Rocky 8 and 9 have 3.6 and 3.9. This goes beside the system's own, and includes venv.
        dnf install -y python3.11
        python3.11 -m venv ../venv
    fi
else
    echo "This image has neither apt-get nor dnf. Choose Ubuntu, Fedora or Rocky as the base image." >&2
    exit 1
fi

if [ -f torch-index.txt ]; then
    ../venv/bin/python -m pip install --no-cache-dir --no-deps --index-url "$(cat torch-index.txt)" \
        "$(grep '^torch==' requirements.txt)"
fi
../venv/bin/python -m pip install --no-cache-dir -r requirements.txt

# Better a failed build now than a failure for the first student.
export PYTHONPATH="$PWD/packages"
../venv/bin/python -P -c 'import tvm, autograder.grading.grader'

# No sandbox is no reason to fail: submissions run in another container, which may allow more, or less.
../venv/bin/python -P -c '
import pathlib
from autograder.export.gradescope.container import check_sandbox
print("The sandbox, in this build:", check_sandbox(pathlib.Path.cwd().parent))'
