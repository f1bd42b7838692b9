# shellcheck shell=bash disable=SC2034,SC2154
# PostgreSQL 17 with TimescaleDB, from Debian 13. That is the Apache-licensed edition, which has
# hypertables and cannot compress them. The packages come from the Debian mirror in the host's apt
# sources, so the host must be Debian. They need a newer libc than Debian 12 has, so they run only
# in Docker.

version=trixie

populate() {
    local mirror keyring=/usr/share/keyrings/debian-archive-keyring.gpg
    mkdir -p "$home"/apt/{lists/partial,cache/archives/partial}
    : >"$home/apt/status"
    private_apt update
    # shellcheck disable=SC2016
    mirror=$(private_apt indextargets --format '$(REPO_URI)' 'Label: Debian' | sort -u | sed -n 1p)
    if [[ -z $mirror ]]; then
        echo "TimescaleDB comes from Debian 13, and the host's apt sources name no Debian mirror." >&2
        return 1
    fi

    echo "deb [signed-by=$keyring] $mirror $version main" >"$home/apt/sources.list"
    printf '%s\n' "Dir::Etc::SourceList \"$home/apt/sources.list\";" \
        'Dir::Etc::SourceParts "/dev/null";' >"$home/apt/apt.conf"
    APT_CONFIG=$home/apt/apt.conf unpack_packages postgresql-17-timescaledb
    ln -sr "$root/usr/lib/postgresql/17" "$root/opt/server"
}
