# shellcheck shell=bash disable=SC2034,SC2154
# PostgreSQL with its contrib modules, PgBouncer and an SSH server. The version is the
# distribution's, or conda-forge's POSTGRES_VERSION (13 to 18).

version=${POSTGRES_VERSION:-distro}

populate() {
    local common=(pgbouncer openssh-server openssl locales tzdata)
    if [[ $version == distro ]]; then
        # apt matches the pattern to the one major version that the distribution has.
        unpack_packages "${common[@]}" postgresql '^postgresql-[0-9]+-repack$'
        ln -sr "$root"/usr/lib/postgresql/[0-9]* "$root/opt/server"
    else
        unpack_packages "${common[@]}"
        install_conda "postgresql=$version"
    fi
    # Money has two, no and three decimals in these.
    compile_locales en_US de_DE ja_JP ar_KW
}
