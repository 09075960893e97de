#!/usr/bin/env bash
# Gradescope runs this once, as root, to build the image.
set -euo pipefail
cd "$(dirname "$0")"

export DEBIAN_FRONTEND=noninteractive
apt-get update
apt-get install -y --no-install-recommends bubblewrap python3 python3-pip python3-venv

if python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    python3 -m venv ../venv
else
    python3 -m pip install uv
    python3 -m uv venv --seed --python 3.11 ../venv
fi

if [ -f torch-index.txt ]; then
    ../venv/bin/python -m pip install --no-cache-dir --no-deps --index-url "$(cat torch-index.txt)" \
        "$(grep '^torch==' requirements.txt)"
fi
../venv/bin/python -m pip install --no-cache-dir -r requirements.txt

# Better a failed build now than a failure for the first student.
PYTHONPATH="$PWD/packages" ../venv/bin/python -P -c 'import tvm, autograder.grading.single'
