#!/usr/bin/env bash
# Makes a virtual environment of Python 3.12 or later in the given folder.
set -euo pipefail

readonly FOLDER=$1

for python in python3 python3.12 python3.13 python3.14; do
    if "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null; then
        exec "$python" -m venv "$FOLDER"
    fi
done

if command -v micromamba >/dev/null; then
    # A conda environment has the same bin/python and bin/pip as a virtual one.
    exec micromamba create --quiet --yes --prefix "$PWD/$FOLDER" --channel conda-forge python=3.12 pip
fi

echo "The Python package's tests need Python 3.12 or later with its venv module, or else micromamba," \
    "and PATH has neither." >&2
exit 1
