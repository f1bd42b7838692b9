#!/usr/bin/env bash
# Builds the image of a test server with no container registry, unless it is already current.
#
#   docker/servers/build.sh postgres
#   POSTGRES_VERSION=18 docker/servers/build.sh postgres
#
# Prints two lines: the image's name, and the folder that holds its root file system. With no
# Docker engine only the folder is built, and the tests run its programs as local processes.
#
# Needs Debian or Ubuntu with its base tools (apt, dpkg, tar, gzip, libc-bin, util-linux) and, for
# the image, docker.io. It needs no root and installs nothing: packages from the host's apt sources
# are unpacked under $SERVERS_DIR (default: target/servers). POSTGRES_VERSION also needs micromamba.
#
# A server is a file NAME.sh beside this one. It sets `version` and defines `populate`, which fills
# $root and leaves the server's programs in $root/opt/server/bin.
set -euo pipefail
umask 022

here=$(cd "$(dirname "$0")" && pwd)
server=${1:-}
if [[ ! -f $here/$server.sh || $server == build || $server == rootfs ]]; then
    echo "usage: $0 SERVER, where $here/SERVER.sh describes the server (such as postgres)" >&2
    exit 2
fi

version=
# shellcheck source=/dev/null
source "$here/rootfs.sh"
# shellcheck source=/dev/null
source "$here/$server.sh"

digest=$(cat "$here"/{build,rootfs,"$server"}.sh /etc/os-release | sha256sum)
image=tidemark-test-$server:$version-${digest:0:12}
servers=$(realpath -m "${SERVERS_DIR:-$here/../../target/servers}")
home=$servers/$server-$version
root=$home/root

mkdir -p "$servers"
exec 9>"$home.lock"
flock 9

if [[ ! -f $home/image || $(<"$home/image") != "$image" ]]; then
    echo "Unpacking $server into $root" >&2
    rm -rf "$home"
    mkdir -p "$root"
    populate >&2
    echo "$image" >"$home/image"
fi

if docker version >/dev/null 2>&1 && ! docker image inspect "$image" >/dev/null 2>&1; then
    echo "Importing $image" >&2
    tar -C "$root" --owner=0 --group=0 -c . |
        docker import --change 'ENV PATH=/opt/server/bin:/usr/sbin:/usr/bin' - "$image" >&2
fi

printf '%s\n' "$image" "$root"
