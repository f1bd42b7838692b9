# shellcheck shell=bash disable=SC2034,SC2154
# MinIO, with curl as its client. Debian and Ubuntu have no small S3 server, so it comes from
# conda-forge. Without micromamba the image has no server, and its tests say that they did not run.

version=absent
if command -v micromamba >/dev/null; then
    version=2025.01.20
fi

populate() {
    if [[ $version == absent ]]; then
        return
    fi
    unpack_packages curl
    install_conda --no-deps "minio-server=$version"
    ln -s ../../../usr/bin/curl "$root/opt/server/bin/"
}
