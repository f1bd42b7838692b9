//! Certificates for the tests of TLS, made once by OpenSSL.

use std::collections::HashMap;
use std::process::Command;
use std::sync::LazyLock;

/// Opens `encrypted.key` and `legacy.key`.
pub const KEY_PASSWORD: &str = "key-s3cret";

const SCRIPT: &str = r#"
make() {
    name=$1 subject=$2; shift 2
    openssl req -config /dev/null -x509 -nodes -days 2 -keyout $name.key -out $name.crt -subj /CN=$subject "$@"
}
ec='-newkey ec -pkeyopt ec_paramgen_curve:P-256'
signed='-CA ca.crt -CAkey ca.key'
leaf='-addext basicConstraints=CA:FALSE'
make ca authority $ec -addext basicConstraints=CA:TRUE
make other-ca stranger $ec -addext basicConstraints=CA:TRUE
make server localhost $ec $signed $leaf -addext subjectAltName=DNS:localhost
make no-san localhost $ec $signed $leaf
make self-signed localhost $ec -addext basicConstraints=CA:TRUE -addext subjectAltName=DNS:localhost
make client reader -newkey rsa:2048 $signed $leaf
make ec-client reader $ec $signed $leaf
make stray-client reader $ec -CA other-ca.crt -CAkey other-ca.key $leaf
# OpenSSL before 3.2 has no such flag, and needs none.
make v1 localhost $ec $signed -x509v1 || make v1 localhost $ec $signed
openssl rsa -in client.key -traditional -out pkcs1.key
openssl ec -in ec-client.key -out sec1.key
openssl pkcs8 -topk8 -in client.key -passout pass:$password -out encrypted.key
openssl rsa -in client.key -traditional -aes256 -passout pass:$password -out legacy.key
for file in *; do echo "@$file"; cat $file; done
"#;

/// The text of a file that the script made, such as `ca.crt`, `client.crt` or `client.key`.
pub fn pem(file: &str) -> &'static str {
    static FILES: LazyLock<HashMap<String, String>> = LazyLock::new(|| {
        let folder = tempfile::tempdir().expect("create a folder");
        let mut shell = Command::new("sh");
        shell
            .args(["-ec", SCRIPT])
            .env("password", KEY_PASSWORD)
            .current_dir(&folder);
        let output = shell.output().expect("start a shell");
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        let printed = String::from_utf8_lossy(&output.stdout);
        let files = printed.split('@').filter_map(|file| file.split_once('\n'));
        files.map(|(name, text)| (name.into(), text.into())).collect()
    });
    &FILES[file]
}
