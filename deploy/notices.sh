#!/usr/bin/env bash
# Prints the third-party notices of the static binaries: a list of what they link, then each licence text once.
#
# Usage: notices.sh
# Run it where the binaries were built: it reads Cargo's downloads, the toolchain and the Debian packages.
set -euo pipefail
shopt -s inherit_errexit
export LC_ALL=C
cd "$(dirname "$0")/.."

rust_docs=$(rustc --print sysroot)/share/doc/rust
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
declare -A text_numbers=()

# cite LABEL FILE: lists the file by the number of its text. Texts that differ only in spacing share a number.
cite() {
    local checksum
    checksum=$(tr -d '[:space:]' <"$2" | sha256sum)
    if [[ ! ${text_numbers[$checksum]:-} ]]; then
        text_numbers[$checksum]=$((${#text_numbers[@]} + 1))
        printf '\n\n======== Text %s ========\n\n' "${text_numbers[$checksum]}" >>"$scratch/texts"
        tr -d '\r' <"$2" >>"$scratch/texts"
    fi
    echo "    $1: text ${text_numbers[$checksum]}"
}

# The toolchain has the standard texts of the common licences, by SPDX name.
cite_standard_texts() {
    local licence
    for licence in "$@"; do
        cite "standard $licence" "$rust_docs/licenses/$licence.txt"
    done
}

# system_library TITLE ARCHIVE COMMON_LICENCE...: a Debian copyright file only refers to the common licences.
system_library() {
    local title=$1 archive=$2 package licence
    shift 2
    package=$(dpkg-query --search "$(realpath "$(cc -print-file-name="$archive")")")
    package=${package%%: *}
    printf '\n%s\n' "$title"
    dpkg-query --show --showformat \
        "    Linked from \${Package} \${Version}, of source package \${source:Package}\n" "$package"
    cite copyright "/usr/share/doc/${package%:*}/copyright"
    for licence in "$@"; do
        cite "$licence" "/usr/share/common-licenses/$licence"
    done
}

html_to_text() {
    sed "s/<[^>]*>//g; s/&#34;/\"/g; s/&#39;/'/g; s/&#60;/</g; s/&#62;/>/g; s/&#38;/\&/g"
}

standard_library() {
    printf '\nThe standard library of %s\n' "$(rustc --version)"
    sed -n '/id="out-of-tree-dependencies"/q; /id="longer-version"/,$p' "$rust_docs/COPYRIGHT-library.html" |
        html_to_text | sed 's/^ *//' | cat --squeeze-blank >"$scratch/std-copyright"
    cite copyright "$scratch/std-copyright"
    cite_standard_texts Apache-2.0 BSD-2-Clause LLVM-exception MIT Unicode-3.0

    # COPYRIGHT-library.html omits some crates that std links, so their texts come from the whole toolchain's list.
    local file
    mkdir "$scratch/std"
    awk -v folder="$scratch/std" -v libraries="$(ls "$(rustc --print target-libdir)")" '
        /<h3>/ { crate = $2; sub(/-[0-9]+\..*/, "", crate); gsub(/-/, "_", crate) }
        /<summary>/ { split($0, parts, /[<>]/); file = folder "/" crate " " parts[5] }
        /<\/pre>/ { copying = 0; close(file) }
        copying { print >file }
        /<pre>/ { copying = index(libraries, "lib" crate "-") }
    ' "$rust_docs/COPYRIGHT.html"
    for file in "$scratch"/std/*; do
        html_to_text <"$file" >"$scratch/std-crate"
        cite "${file##*/}" "$scratch/std-crate"
    done
}

# Prints NAME|VERSION|LICENCE|REPOSITORY for each third-party crate in the shipped binaries.
# Like the Makefile, it names the whole workspace: one member's features can add crates to another's binary.
linked_crates() {
    cargo tree --locked --color never --workspace --edges normal,no-proc-macro --no-dedupe --prefix depth \
        --format '|{p}|{l}|{r}' |
        awk -F '|' -v OFS='|' '
            { split($2, package, " ") }
            $1 == "0" { shipped = package[1] == "tidemark" || $2 ~ /\/connectors\/source-[^\/]*$/ }
            # Only the crates of this repository have a path after their version.
            shipped && NF && package[3] !~ /^\(\// { print package[1], substr(package[2], 2), $3, $4 }
        ' | sort --field-separator '|' --key 1,1 --key 2 --unique
}

crate() {
    local name=$1 version=$2 licence=$3 repository=$4 files file authors
    # `cargo metadata` knows this folder, but would download the tests' dependencies too.
    local folders=("${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$name-$version")
    local folder=${folders[0]}
    printf '\n%s %s (%s)\n' "$name" "$version" "$licence"
    # Subfolders hold the licences of bundled code. What is under contrib, debian and packaging is not compiled.
    files=$(find "$folder" -regextype posix-extended -regex '.*/(contrib|debian|packaging)' -prune -o -type f \
        -iregex '.*/((un)?licen[cs]e|licenses/|copying|copyright|notice)[^/]*' ! -name '*.rs' -printf '%P\n' | sort)
    if [[ $files ]]; then
        while read -r file; do
            cite "$file" "$folder/$file"
        done <<<"$files"
    fi
    # The crate's own licence is at its top level, or in LICENSES/.
    if grep --quiet --extended-regexp '^(LICENSES/)?[^/]+$' <<<"$files"; then
        return
    fi
    authors=$(awk '/^authors = /, /\]$/' "$folder/Cargo.toml" | cut -s -d '"' -f 2- | tr -d '"]' | paste -s -d ' ')
    authors=${authors%,}
    echo "    This crate ships no licence file of its own."
    echo "    Authors: ${authors:-not stated}"
    echo "    Repository: ${repository:-not stated}"
    # A licence that the toolchain has no text for stops the script, so that someone looks at it.
    # shellcheck disable=SC2046 # One argument for each licence in the expression.
    cite_standard_texts $(sed -E 's/ (AND|OR|WITH) |[()/]/ /g' <<<"${licence:?$name states no licence}")
}

cat <<'END'
Third-party notices

Tidemark's own licence is in LICENSE. Its binaries are linked statically, so each contains some of the software
listed here. The numbered texts follow the list. Where a choice of licences is offered, all are reproduced.

The binaries contain the GNU C Library, under the GNU Lesser General Public License 2.1 or later. You may modify
that library and relink: Tidemark's source is under the MIT licence, and `make dist` links it with the glibc of
the machine that runs it. `apt-get source PACKAGE=VERSION` fetches the source of a system library.

C code that a crate bundles is listed under that crate: librdkafka and what it bundles under rdkafka-sys, zlib
under libz-sys, Zstandard (used under its BSD licence) under zstd-sys, and parts of BoringSSL under ring.

END
# shellcheck source=/dev/null
echo "======== System libraries, from $(source /etc/os-release && echo "$PRETTY_NAME") ========"
system_library 'glibc (LGPL-2.1-or-later)' libc.a LGPL-2.1
system_library 'libgcc (GPL-3.0-or-later WITH GCC-exception-3.1)' libgcc_eh.a GPL-3
system_library 'OpenSSL (Apache-2.0), in source-kafka only' libssl.a Apache-2.0

printf '\n======== Rust ========\n'
standard_library

printf '\n======== Crates ========\n'
linked_crates >"$scratch/crates"
while IFS='|' read -r name version licence repository; do
    crate "$name" "$version" "$licence" "$repository"
done <"$scratch/crates"

cat "$scratch/texts"
