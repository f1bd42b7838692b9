# shellcheck shell=bash disable=SC2034,SC2154
# The distribution's promtool, which checks the runner's metrics and the alert rules.

version=distro

populate() {
    unpack_packages prometheus
    rm -rf "$root/usr/bin/prometheus" "$root"/usr/share/{javascript,nodejs,prometheus}
    mkdir -p "$root/opt/server/bin"
    ln -s ../../../usr/bin/promtool "$root/opt/server/bin/"
}
