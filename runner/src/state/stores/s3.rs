//! Keeps each key in an S3 object, which is replaced by conditional writes.
//!
//! The condition is an ETag, most often a hash of the content. So a last line with the write's token
//! follows the value: it tells equal values apart, and shows whether a write whose reply was lost arrived.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use object_store::aws::{AmazonS3, AmazonS3ConfigKey as Key};
use object_store::path::{Path, PathPart};
use object_store::{ClientConfigKey, ObjectStore, ObjectStoreExt, PutMode, RetryConfig, UpdateVersion};
use tidemark_files::s3::{self, is_absent, status};
use tidemark_protocol::{Error, Failure, Result};
use url::Url;

use super::escapes::decode;
use super::remote::{Backend, TIMEOUT, block_on};
use super::{Version, unique_token};
use crate::common::{files, logger};

const EXTENSION: &str = ".jsonl";
const TOKEN_START: &str = "\n{\"write\":\"";

pub(super) struct S3Backend {
    client: AmazonS3,
    prefix: Path,
    honours_conditions: AtomicBool,
}

impl S3Backend {
    pub(super) fn new(url: Url) -> Result<Self> {
        let (builder, prefix) = s3::builder(&url)?;
        for key in [Key::SecretAccessKey, Key::Token] {
            if let Some(secret) = builder.get_config_value(&key) {
                logger::hide(&secret, "***");
            }
        }
        let builder = builder
            .with_retry(RetryConfig {
                max_retries: 0,
                ..RetryConfig::default()
            })
            // MinIO hangs up unannounced after refusing a write, which would fail the next request.
            .with_config(Key::Client(ClientConfigKey::PoolMaxIdlePerHost), "0");
        Ok(Self {
            client: s3::build(builder)?,
            prefix,
            honours_conditions: AtomicBool::new(false),
        })
    }

    fn path(&self, key: &str) -> Result<Path> {
        let name = files::safe_name(key) + EXTENSION;
        Ok(self
            .prefix
            .clone()
            .join(PathPart::parse(&name).map_err(Error::system)?))
    }

    fn read(&self, key: &str) -> Result<Option<(Vec<u8>, Version)>> {
        let path = self.path(key)?;
        let download = async {
            let object = self.client.get(&path).await?;
            Ok((object.meta.e_tag.clone(), object.bytes().await?))
        };
        match block_on(TIMEOUT, download)? {
            Ok((tag, bytes)) => Ok(Some((bytes.to_vec(), version(tag)?))),
            Err(error) if is_absent(&error) => Ok(None),
            Err(error) => Err(classify(error)),
        }
    }

    fn write(&self, key: &str, body: String, expected: Option<&Version>) -> Result<Option<Version>> {
        use object_store::Error::{AlreadyExists, Precondition};
        let mode = expected.map_or(PutMode::Create, |Version(tag)| {
            PutMode::Update(UpdateVersion {
                e_tag: Some(tag.clone()),
                version: None,
            })
        });
        match block_on(
            TIMEOUT,
            self.client.put_opts(&self.path(key)?, body.into(), mode.into()),
        )? {
            Ok(written) => version(written.e_tag).map(Some),
            // A 409 only says that another write was under way, which may yet fail.
            Err(error @ (AlreadyExists { .. } | Precondition { .. })) if status(&error) != Some(409) => {
                Ok(None)
            }
            Err(error) => Err(classify(error)),
        }
    }

    /// Whether the server refuses both to create `key` twice and to replace a version of it that is gone.
    fn refuses_stale_writes(&self, key: &str) -> Result<bool> {
        let write = |expected: Option<&Version>| self.write(key, unique_token(), expected);
        let first = write(None)?;
        Ok(write(None)?.is_none() && write(first.as_ref())?.is_some() && write(first.as_ref())?.is_none())
    }

    /// Some servers accept the conditions and ignore them, which no later write would reveal.
    fn check_conditional_writes(&self) -> Result<()> {
        if self.honours_conditions.load(Ordering::Relaxed) {
            return Ok(());
        }
        let key = format!("probe.{}", unique_token());
        let is_honoured = self.refuses_stale_writes(&key);
        self.delete(&key)?;
        if !is_honoured? {
            return Err(no_conditional_writes());
        }
        self.honours_conditions.store(true, Ordering::Relaxed);
        Ok(())
    }
}

fn version(tag: Option<String>) -> Result<Version> {
    tag.map(Version).ok_or_else(no_conditional_writes)
}

fn no_conditional_writes() -> Error {
    Error::config(
        "it does not honour conditional writes (If-Match, If-None-Match), so two runs could overwrite each other's \
         state. Upgrade the server, or use postgres:// or redis://.",
    )
}

fn classify(error: object_store::Error) -> Error {
    if status(&error) == Some(501) {
        return no_conditional_writes();
    }
    s3::classify(error)
}

impl Backend for S3Backend {
    fn get(&self, key: &str) -> Result<Option<(Vec<u8>, Version)>> {
        Ok(self.read(key)?.map(|(mut body, version)| {
            if let Some(token_line) = memchr::memmem::rfind(&body, TOKEN_START.as_bytes()) {
                body.truncate(token_line);
            }
            (body, version)
        }))
    }

    fn put(&self, key: &str, text: &str, expected: Option<&Version>, token: &str) -> Result<Option<Version>> {
        self.check_conditional_writes()?;
        let last_line = format!("{TOKEN_START}{token}\"}}\n");
        let start = Instant::now();
        let outcome = self.write(key, format!("{text}{last_line}"), expected);
        // An earlier attempt may have been applied. This one is then refused, which for a large write may
        // show only as a broken connection. A timeout is left to the retry.
        let may_be_repeat = match &outcome {
            Ok(version) => version.is_none(),
            Err(error) => error.failure() == Failure::Transient,
        };
        if may_be_repeat
            && start.elapsed() < TIMEOUT
            && let Some((body, version)) = self.read(key)?
            && body.ends_with(last_line.as_bytes())
        {
            return Ok(Some(version));
        }
        outcome
    }

    fn delete(&self, key: &str) -> Result<()> {
        match block_on(TIMEOUT, self.client.delete(&self.path(key)?))? {
            Err(error) if !is_absent(&error) => Err(classify(error)),
            _ => Ok(()),
        }
    }

    fn keys(&self) -> Result<Vec<String>> {
        let listing =
            block_on(TIMEOUT, self.client.list_with_delimiter(Some(&self.prefix)))?.map_err(classify)?;
        let names = listing
            .objects
            .iter()
            .filter_map(|object| object.location.filename()?.strip_suffix(EXTENSION));
        Ok(names.map(decode).collect())
    }
}
