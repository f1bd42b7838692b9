# shellcheck shell=bash disable=SC2034,SC2154
# The distribution's Redis, with OpenSSL to make its certificate.

version=distro

populate() {
    unpack_packages redis-server openssl
    mkdir -p "$root/opt/server/bin"
    ln -s ../../../usr/bin/{redis-server,redis-cli,openssl} "$root/opt/server/bin/"
}
