# shellcheck shell=bash disable=SC2154
# Steps that fill a test server's root file system. build.sh sets $home and $root.

# apt with its own package lists and no installed packages: it needs no root, and it resolves
# every dependency down to libc.
private_apt() {
    apt-get -qq -o "Dir::State::Lists=$home/apt/lists" -o "Dir::State::status=$home/apt/status" \
        -o "Dir::Cache=$home/apt/cache" -o "APT::Sandbox::User=$(id -un)" -o Acquire::Retries=3 \
        -o Acquire::Languages=none -o Debug::NoLocking=true "$@"
}

# Unpacks the given packages, their dependencies and BusyBox, and adds the accounts `server`
# (1000, which runs the server) and `sshd`.
unpack_packages() {
    local packages deb dir applet
    mkdir -p "$home"/apt/{lists/partial,cache/archives/partial,debs}
    : >"$home/apt/status"
    private_apt update
    # Perl is there only for installation scripts, which never run.
    packages=$(private_apt --simulate --no-install-recommends install busybox-static libc-bin "$@" |
        awk '$1 == "Inst" && $2 !~ /perl/ { print $2 }')
    # shellcheck disable=SC2086
    (cd "$home/apt/debs" && private_apt download $packages)

    for dir in bin sbin lib lib64; do
        mkdir -p "$root/usr/$dir"
        ln -s "usr/$dir" "$root/$dir"
    done
    for deb in "$home"/apt/debs/*.deb; do
        dpkg-deb --fsys-tarfile "$deb" |
            tar -C "$root" -x --keep-directory-symlink --exclude=./usr/share/{doc,man,locale}
    done
    for applet in $("$root/usr/bin/busybox" --list); do
        [[ -e $root/usr/bin/$applet || -e $root/usr/sbin/$applet ]] || ln -sf busybox "$root/usr/bin/$applet"
    done
    link_local_libraries
    rm -rf "$home/apt"

    mkdir -p "$root"/{opt,root,run/sshd}
    install -d -m 1777 "$root/tmp" "$root/data"
    printf '%s\n' root:x:0:0::/root:/bin/sh server:x:1000:1000::/data:/bin/sh \
        sshd:x:100:65534::/run/sshd:/bin/false >"$root/etc/passwd"
    printf '%s\n' root:x:0: server:x:1000: nogroup:x:65534: >"$root/etc/group"
    printf '%s:*:::::::\n' root server sshd >"$root/etc/shadow"
}

# Links into /opt/local-lib the libraries for a run without Docker. That run keeps the host's libc,
# which must match the host's loader.
link_local_libraries() {
    local libc library
    libc=$(dpkg-deb --fsys-tarfile "$home"/apt/debs/libc6_*.deb | tar -t)
    mkdir -p "$root/opt/local-lib"
    for library in "$root"/usr/lib/*-linux-*/*.so.*; do
        grep -qF "/${library##*/}" <<<"$libc" || ln -s "../..${library#"$root"}" "$root/opt/local-lib/"
    done
}

# Compiles the given locales (`de_DE`) in UTF-8. Needs the package `locales` unpacked.
compile_locales() {
    local locale
    for locale in "$@"; do
        I18NPATH=$root/usr/share/i18n localedef --no-archive -i "$locale" -f UTF-8 \
            "$root/usr/lib/locale/$locale.utf8"
    done
    rm -rf "$root/usr/share/i18n"
}

# Installs conda-forge packages as /opt/server.
install_conda() {
    if ! command -v micromamba >/dev/null; then
        echo "This version of the server comes from conda-forge: install micromamba first." >&2
        return 1
    fi
    micromamba create --quiet --yes --always-copy --prefix "$root/opt/server" --channel conda-forge "$@"
    # The programs have the path they were installed at compiled in.
    mkdir -p "$root$root/opt"
    ln -s /opt/server "$root$root/opt/server"
}
