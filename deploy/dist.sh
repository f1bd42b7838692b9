#!/usr/bin/env bash
# Packs the runner and every connector with completions, the manual, the licences and checksums.
# Prints the archive's path.
#
# Usage: dist.sh VERSION BINARY_FOLDER OUTPUT_FOLDER
# The binaries must be static and able to run on this host. Needs binutils, and what notices.sh reads.
set -euo pipefail
repository=$(dirname "$0")/..
version=$1 binaries=$2 output=$3
package=tidemark-$version-linux-$(uname -m)

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
root=$stage/$package

umask 022
mkdir -p "$root"/{bin,completions/{bash,fish,zsh}}
install -m 644 "$repository"/{CHANGELOG.md,LICENSE,README.md} "$root/"
cp --recursive --no-preserve=mode "$repository"/{deploy,docs} "$root/"
rm "$root"/deploy/{dist,notices}.sh

for path in tidemark "$repository"/connectors/source-*; do
    name=$(basename "$path")
    binary=$root/bin/$name
    install --strip "$binaries/$name" "$binary"
    if [[ $(readelf --program-headers "$binary") == *INTERP* ]]; then
        echo "$binaries/$name is linked dynamically, so it may not run on another host. Build with \`make dist\`." >&2
        exit 1
    fi
    # Users copy bash's to ~/.local/share/bash-completion/completions/, fish's to ~/.config/fish/completions/
    # and zsh's to a folder in $fpath.
    "$binary" completions bash >"$root/completions/bash/$name"
    "$binary" completions fish >"$root/completions/fish/$name.fish"
    "$binary" completions zsh >"$root/completions/zsh/_$name"
done
"$repository/deploy/notices.sh" >"$root/THIRD-PARTY-NOTICES"
(cd "$root" && find . -type f -printf '%P\0' | sort --zero-terminated | xargs --null sha256sum) \
    >"$stage/SHA256SUMS"
mv "$stage/SHA256SUMS" "$root/"

tar --create --gzip --sort=name --owner=0 --group=0 --numeric-owner \
    --file "$stage/$package.tar.gz" --directory "$stage" "$package"
mkdir -p "$output"
mv "$stage/$package.tar.gz" "$output/"
echo "$output/$package.tar.gz"
