//! Keeps each key in a Redis hash, with its value and version as fields.
//!
//! One script checks the version and writes. A server that forgets its latest writes goes back to an earlier
//! state, which repeats records and skips none.

use std::collections::BTreeSet;

use redis::{Client, Cmd, Connection, ErrorKind, FromRedisValue, RedisError, cmd};
use tidemark_protocol::{Error, Result};
use url::Url;

use super::Version;
use super::remote::{self, Backend, CONNECT_TIMEOUT, Pool, TIMEOUT};

/// Compare-and-swap, which is atomic because Redis runs a script whole. The arguments are the expected
/// version, the new version and the value.
const SWAP: &str = "
local version = redis.call('HGET', KEYS[1], 'version') or ''
if version ~= ARGV[1] and version ~= ARGV[2] then return 0 end
redis.call('HSET', KEYS[1], 'version', ARGV[2], 'value', ARGV[3])
return 1";

pub(super) struct RedisBackend {
    client: Client,
    connections: Pool<Connection>,
    prefix: String,
}

impl RedisBackend {
    pub(super) fn new(url: Url) -> Result<Self> {
        remote::allow_options(&url, &["prefix"])?;
        let prefix = remote::option(&url, "prefix").unwrap_or_else(|| "tidemark".to_owned()) + ":";
        Ok(Self {
            client: Client::open(url).map_err(classify)?,
            connections: Pool::new(),
            prefix,
        })
    }

    fn connect(&self) -> Result<Connection, RedisError> {
        let connection = self.client.get_connection_with_timeout(CONNECT_TIMEOUT)?;
        connection.set_read_timeout(Some(TIMEOUT))?;
        connection.set_write_timeout(Some(TIMEOUT))?;
        Ok(connection)
    }

    fn run<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let connect = || self.connect().map_err(classify);
        self.connections
            .with(connect, |connection| command.query(connection).map_err(classify))
    }

    fn name(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }
}

fn classify(error: RedisError) -> Error {
    let remedy = match (error.kind(), error.code().unwrap_or_default()) {
        (ErrorKind::AuthenticationFailed, _) | (_, "NOAUTH" | "WRONGPASS") => {
            "Check the user and password in its URL."
        }
        (ErrorKind::Io | ErrorKind::Parse, _) => return remote::connection_error(&error.to_string()),
        (_, "LOADING" | "BUSY" | "TRYAGAIN" | "MASTERDOWN" | "NOREPLICAS" | "OOM" | "MISCONF") => {
            return Error::transient(format!("{error}. Run again when the server has recovered."));
        }
        (_, "NOPERM") => "Allow its user EVAL, HGET, HMGET, HSET, DEL and SCAN on the prefix.",
        (_, "READONLY") => "Point its URL at the primary.",
        (_, "MOVED" | "ASK" | "CLUSTERDOWN") => "Redis Cluster is not supported: use a single primary.",
        (_, "WRONGTYPE") => "Set `prefix` in its URL to one that nothing else uses.",
        _ => "Check its URL, which has the form redis://user:password@host:6379/0.",
    };
    Error::config(format!("{error}. {remedy}"))
}

impl Backend for RedisBackend {
    fn get(&self, key: &str) -> Result<Option<(Vec<u8>, Version)>> {
        let [value, version]: [Option<Vec<u8>>; 2] =
            self.run(cmd("HMGET").arg(self.name(key)).arg("value").arg("version"))?;
        if value.is_none() && version.is_none() {
            return Ok(None);
        }
        // A damaged version matches no write, but the key can still be deleted.
        let version = String::from_utf8(version.unwrap_or_default()).unwrap_or_default();
        Ok(Some((value.unwrap_or_default(), Version(version))))
    }

    fn put(&self, key: &str, text: &str, expected: Option<&Version>, token: &str) -> Result<Option<Version>> {
        let expected = expected.map_or("", |Version(version)| version);
        let is_written: bool = self.run(
            cmd("EVAL")
                .arg(SWAP)
                .arg(1)
                .arg(self.name(key))
                .arg(expected)
                .arg(token)
                .arg(text),
        )?;
        Ok(is_written.then(|| Version(token.to_owned())))
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.run(cmd("DEL").arg(self.name(key)))
    }

    fn keys(&self) -> Result<Vec<String>> {
        // Each character is escaped, so that the prefix is no glob.
        let pattern: String = self
            .prefix
            .chars()
            .flat_map(|character| ['\\', character])
            .chain(['*'])
            .collect();
        // A scan may return a key twice.
        let mut keys = BTreeSet::new();
        let mut cursor = 0_u64;
        loop {
            let names: Vec<String>;
            (cursor, names) = self.run(
                cmd("SCAN")
                    .arg(cursor)
                    .arg("MATCH")
                    .arg(&pattern)
                    .arg("COUNT")
                    .arg(1000),
            )?;
            keys.extend(
                names
                    .iter()
                    .filter_map(|name| name.strip_prefix(&self.prefix))
                    .map(str::to_owned),
            );
            if cursor == 0 {
                return Ok(keys.into_iter().collect());
            }
        }
    }
}
