# shellcheck shell=bash disable=SC2034,SC2154
# The distribution's MariaDB with its client and an SSH server, laid out as in mysql.sh.

version=distro

populate() {
    local server=$root/opt/server
    unpack_packages mariadb-server-core mariadb-client-core openssh-server openssl tzdata
    mkdir -p "$server/bin"
    ln -sr "$root/usr/sbin/mariadbd" "$server/bin/mysqld"
    ln -sr "$root/usr/bin/mariadb" "$server/bin/mysql"
    ln -sr "$(dirname "$root"/usr/share/m*/english)" "$server/share"
    LD_LIBRARY_PATH=$root/opt/local-lib "$root/usr/bin/mariadb-install-db" --no-defaults \
        --basedir="$root/usr" --datadir="$server/data" --auth-root-authentication-method=normal \
        --skip-test-db --skip-name-resolve --innodb-log-file-size=8M >/dev/null
    chmod -R a+rX "$server/data"
}
