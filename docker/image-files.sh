#!/usr/bin/env bash
# Lays out the files of one image for docker/Dockerfile to copy.
#
# Usage: image-files.sh FOLDER BINARY [OTHER_BINARY...]
# The first binary is the entrypoint. Needs Debian's busybox-static, ca-certificates and binutils.
set -euo pipefail
folder=$1
shift
root=$folder/root

require_static() {
    if [[ $(readelf --program-headers "$1") == *INTERP* ]]; then
        echo "$1 is linked dynamically, and the image has no C library. Build with \`make images\`." >&2
        exit 1
    fi
}

umask 022
rm -rf "${folder:?}"/{root,home}
mkdir -p "$root"/{bin,etc/ssl/certs,usr/local/bin} "$folder/home"
mkdir -m 1777 "$root/tmp"

for binary in "$@"; do
    require_static "$binary"
    install --strip "$binary" "$root/usr/local/bin/"
done
# ENTRYPOINT cannot expand a build argument, so every image starts through this one name.
ln -s "$(basename "$1")" "$root/usr/local/bin/entrypoint"

# Airbyte starts a connector with a shell script that calls `mv` and `sleep`.
require_static /bin/busybox
install /bin/busybox "$root/bin/"
for applet in sh mv sleep; do
    ln -s busybox "$root/bin/$applet"
done

# Mozilla's roots alone: the host's bundle may also hold private authorities.
awk 1 /usr/share/ca-certificates/mozilla/*.crt >"$root/etc/ssl/certs/ca-certificates.crt"

printf '%s\n' root:x:0:0::/:/bin/sh airbyte:x:1000:1000::/airbyte:/bin/sh >"$root/etc/passwd"
printf '%s\n' root:x:0: airbyte:x:1000: >"$root/etc/group"
# A static glibc has only these lookups built in.
printf '%s\n' 'passwd: files' 'group: files' 'hosts: files dns' >"$root/etc/nsswitch.conf"
