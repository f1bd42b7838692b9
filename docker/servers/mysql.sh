# shellcheck shell=bash disable=SC2034,SC2154
# MySQL with its client and an SSH server. Debian has no MySQL, so it is conda-forge's
# MYSQL_VERSION (8.0, 8.4 or 9).

version=${MYSQL_VERSION:-8.4}

populate() {
    local server=$root/opt/server
    unpack_packages openssh-server openssl tzdata
    install_conda "mysql-server=$version" "mysql-client=$version"
    # Each test server starts from a copy, which saves it five seconds.
    "$server/bin/mysqld" --no-defaults --initialize-insecure --user="$(id -un)" --datadir="$server/data" \
        --innodb-redo-log-capacity=8M --skip-innodb-doublewrite --skip-log-bin --log-error-verbosity=1
    rm "$server/data/auto.cnf"
    chmod -R a+rX "$server/data"
}
