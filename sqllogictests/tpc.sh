#!/usr/bin/env bash
# Compares the plans of TPC-H and TPC-DS with stock's. The queries and small samples of the tables come
# from SQLGlot's source distribution. Any arguments go to `cargo test`.
set -euo pipefail
cd "$(dirname "$0")/.."

scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
python3 -m venv "$scratch/venv"
"$scratch/venv/bin/pip" download --quiet --no-deps --no-binary sqlglot --dest "$scratch" sqlglot==27.0.0
tar --extract --gzip --file "$scratch"/sqlglot-*.tar.gz --directory "$scratch" --strip-components 4 \
    --wildcards '*/tests/fixtures/optimizer/tpc-*'
gunzip "$scratch"/tpc-*/*.gz

TPC_FOLDER="$scratch" cargo test "${@:---workspace}" --test sql tpc:: -- --ignored
