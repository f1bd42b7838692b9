//! Keeps each key in an S3 object, which is replaced by conditional writes.
//!
//! The condition is an ETag, most often a hash of the content. So a last line with the write's token
//! follows the value: it tells equal values apart, and shows whether a write whose reply was lost arrived.

use std::error::Error as _;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::client::HttpError;
use object_store::path::{Path, PathPart};
use object_store::{ClientConfigKey, ObjectStore, ObjectStoreExt, PutMode, RetryConfig, UpdateVersion};
use tidemark_protocol::{Error, Failure, Result};
use url::Url;

use super::escapes::decode;
use super::remote::{self, Backend, CONNECT_TIMEOUT, TIMEOUT, block_on};
use super::{Version, unique_token};
use crate::common::{console, files};

const EXTENSION: &str = ".jsonl";
const TOKEN_START: &str = "\n{\"write\":\"";
const COMMON_OPTIONS: &[&str] = &[
    "endpoint",
    "region",
    "access_key_id",
    "secret_access_key",
    "session_token",
];

pub(super) struct S3Backend {
    client: AmazonS3,
    prefix: Path,
    honours_conditions: AtomicBool,
}

impl S3Backend {
    pub(super) fn new(url: Url) -> Result<Self> {
        let malformed = || Error::config("its URL must have the form s3://bucket/prefix?option=value.");
        if remote::host(&url).is_empty() || url.authority() != remote::host(&url) {
            return Err(malformed());
        }
        let prefix = Path::from_url_path(url.path()).map_err(|_| malformed())?;
        let client = builder(&url)?.build().map_err(|error| {
            Error::config(format!(
                "{error}. Check the AWS_* variables and the options in its URL."
            ))
        })?;
        Ok(Self {
            client,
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

fn builder(url: &Url) -> Result<AmazonS3Builder> {
    let mut builder = AmazonS3Builder::from_env()
        .with_bucket_name(remote::host(url))
        .with_retry(RetryConfig {
            max_retries: 0,
            ..RetryConfig::default()
        })
        .with_disable_bulk_delete(true)
        // MinIO hangs up unannounced after refusing a write, which would fail the next request.
        .with_config(Key::Client(ClientConfigKey::PoolMaxIdlePerHost), "0")
        .with_config(
            Key::Client(ClientConfigKey::Timeout),
            format!("{}s", TIMEOUT.as_secs()),
        )
        .with_config(
            Key::Client(ClientConfigKey::ConnectTimeout),
            format!("{}s", CONNECT_TIMEOUT.as_secs()),
        );
    for (name, value) in url.query_pairs() {
        builder = match name
            .parse()
            .map_err(|_| remote::unknown_option(&name, COMMON_OPTIONS))?
        {
            // Or AWS_ENDPOINT_URL_S3 would outrank the URL.
            Key::Endpoint => builder.with_config(Key::S3Endpoint, value),
            key => builder.with_config(key, value),
        };
    }
    for secret in [Key::SecretAccessKey, Key::Token]
        .iter()
        .filter_map(|key| builder.get_config_value(key))
    {
        console::hide(&secret, "***");
    }
    let Some(endpoint) = [Key::S3Endpoint, Key::Endpoint]
        .iter()
        .find_map(|key| builder.get_config_value(key))
    else {
        return Ok(builder);
    };
    match Url::parse(&endpoint).as_ref().map(Url::scheme) {
        Ok(scheme @ ("http" | "https")) => Ok(builder.with_allow_http(scheme == "http")),
        _ => Err(Error::config(
            "its endpoint is no URL. Write it as https://host:port.",
        )),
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

fn is_absent(error: &object_store::Error) -> bool {
    matches!(error, object_store::Error::NotFound { .. }) && !error.to_string().contains("NoSuchBucket")
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}

/// The HTTP status. object_store has no public type that holds it or S3's error code, so its text is
/// searched.
fn status(error: &object_store::Error) -> Option<u16> {
    between(&error.to_string(), "status code: ", " ")?.parse().ok()
}

fn classify(error: object_store::Error) -> Error {
    let causes: Vec<_> = std::iter::successors(error.source(), |&cause| cause.source()).collect();
    let text = error.to_string();
    if let Some(root) = causes.last()
        && causes.iter().any(|cause| cause.is::<HttpError>())
    {
        let request = between(&text, "Error performing ", " in ").unwrap_or("a request");
        return remote::connection_error(&format!("{request}: {root}"));
    }
    // The rest of a reply may repeat the request's headers, with a session token among them.
    let reply = between(&text, "<Code>", "<").zip(between(&text, "<Message>", "<"));
    let cause = reply.map_or(text.clone(), |(code, message)| {
        format!("{code}: {}", message.trim_end_matches('.'))
    });
    let remedy = match status(&error) {
        Some(501) => return no_conditional_writes(),
        status if matches!(status, Some(408 | 409 | 429 | 500..)) || cause.starts_with("RequestTimeout") => {
            return Error::transient(format!("{cause}. Run again when the server has recovered."));
        }
        Some(401 | 403) => {
            "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and that they may list, get, put and delete objects there."
        }
        Some(404) => "Create the bucket, or correct its name.",
        _ => "Check the region, endpoint and credentials, in the AWS_* variables or in its URL.",
    };
    Error::config(format!("{cause}. {remedy}"))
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
