#!/usr/bin/env bash
# Builds an image from static binaries, with no registry, and tags it `latest` and VERSION.
#
# Usage: build-image.sh VERSION BINARY [OTHER_BINARY...]
# The first binary is the entrypoint and names the image.
set -euo pipefail
here=$(dirname "$0")
version=$1 name=$(basename "$2")
shift

context=$(mktemp -d)
trap 'rm -rf "$context"' EXIT
"$here/image-files.sh" "$context" "$@"
docker build --quiet --file "$here/Dockerfile" --target prebuilt \
    --build-arg "NAME=$name" --build-arg "VERSION=$version" \
    --tag "$name:latest" --tag "$name:$version" "$context"
