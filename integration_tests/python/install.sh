#!/usr/bin/env bash
# Makes a virtual environment that holds exactly the packages in a pinned requirements file.
#
# Usage: install.sh VENV REQUIREMENTS
set -euo pipefail
venv=$1 requirements=$2

# `make test` runs this in the background, where it can outlive an interrupted run.
mkdir -p "$(dirname "$venv")"
exec 9>"$venv.lock"
flock 9

cmp -s "$requirements" "$venv/requirements.txt" && "$venv/bin/python" -c '' 2>/dev/null && exit

# uv installs hundreds of packages in seconds, where pip takes minutes.
bootstrap=$(mktemp -d)
trap 'rm -rf "$bootstrap"' EXIT
python3 -m venv "$bootstrap"
"$bootstrap/bin/pip" install --quiet "$(grep '^uv==' "$requirements")"

echo "Installing Python tools into $venv"
# PyAirbyte needs one of these versions. uv downloads one only if the system has none.
"$bootstrap/bin/uv" venv --quiet --clear --python '>=3.10,<3.13' "$venv"
"$bootstrap/bin/uv" pip sync --quiet --python "$venv" "$requirements"
cp "$requirements" "$venv/requirements.txt"
