#!/usr/bin/env bash
# Builds the wheel into python/dist, installs it in python/.venv, and runs its tests.
# Arguments go to maturin, in place of `--release`.
set -euo pipefail
cd "$(dirname "$0")/.."

python3 -m venv python/.venv
source python/.venv/bin/activate
pip install --quiet 'pip>=25.1'
pip install --quiet --group build --group test

rm -f python/dist/*.whl
maturin build "${@:---release}" --out python/dist
pip uninstall --quiet --yes datafusion-short-circuit
pip install --quiet python/dist/*.whl
pytest
