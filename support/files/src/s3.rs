//! Makes an S3 client from a URL, and explains its errors.

use std::error::Error as _;
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::client::HttpError;
use object_store::path::Path;
use object_store::{ClientConfigKey, RetryConfig};
use tidemark_protocol::{Error, Result, closest_match};
use url::Url;

/// How long a server may take to accept a connection.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long one request may take: enough for several megabytes on a slow link.
pub const TIMEOUT: Duration = Duration::from_secs(35);

const RETRIES: usize = 6;

const COMMON_OPTIONS: &[&str] = &[
    "endpoint",
    "region",
    "access_key_id",
    "secret_access_key",
    "session_token",
];

/// A client that retries, and the URL's prefix.
pub(crate) fn connect(url: &Url) -> Result<(AmazonS3, Path)> {
    let (builder, prefix) = builder(url)?;
    let retries = RetryConfig {
        max_retries: RETRIES,
        retry_timeout: TIMEOUT,
        ..RetryConfig::default()
    };
    Ok((build(builder.with_retry(retries))?, prefix))
}

/// The settings in the `AWS_*` variables and in `s3://bucket/prefix?option=value`, and that prefix.
pub fn builder(url: &Url) -> Result<(AmazonS3Builder, Path)> {
    let malformed = || Error::config("its URL must have the form s3://bucket/prefix?option=value.");
    let bucket = url.host_str().unwrap_or_default();
    if bucket.is_empty() || url.authority() != bucket {
        return Err(malformed());
    }
    let prefix = Path::from_url_path(url.path()).map_err(|_| malformed())?;
    let seconds = |limit: Duration| format!("{}s", limit.as_secs());
    let mut builder = AmazonS3Builder::from_env()
        .with_bucket_name(bucket)
        .with_disable_bulk_delete(true)
        .with_config(Key::Client(ClientConfigKey::Timeout), seconds(TIMEOUT))
        .with_config(
            Key::Client(ClientConfigKey::ConnectTimeout),
            seconds(CONNECT_TIMEOUT),
        );
    for (name, value) in url.query_pairs() {
        builder = match name.parse().map_err(|_| unknown_option(&name, COMMON_OPTIONS))? {
            // Or AWS_ENDPOINT_URL_S3 would outrank the URL.
            Key::Endpoint => builder.with_config(Key::S3Endpoint, value),
            key => builder.with_config(key, value),
        };
    }
    let Some(endpoint) = [Key::S3Endpoint, Key::Endpoint]
        .iter()
        .find_map(|key| builder.get_config_value(key))
    else {
        return Ok((builder, prefix));
    };
    match Url::parse(&endpoint).as_ref().map(Url::scheme) {
        Ok(scheme @ ("http" | "https")) => Ok((builder.with_allow_http(scheme == "http"), prefix)),
        _ => Err(Error::config(
            "its endpoint is no URL. Write it as https://host:port.",
        )),
    }
}

/// The client that `builder` describes.
pub fn build(builder: AmazonS3Builder) -> Result<AmazonS3> {
    // This fails only if a provider is already installed.
    #[allow(deprecated, reason = "the workspace builds no other provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    builder.build().map_err(|error| {
        Error::config(format!(
            "{error}. Check the AWS_* variables and the options in its URL."
        ))
    })
}

/// The error for an option in a URL that is not among those `known`.
pub fn unknown_option(name: &str, known: &[&str]) -> Error {
    let choices = closest_match(name, known.iter().copied()).map_or_else(|| known.join(", "), str::to_owned);
    // The name is not shown: it may be the rest of a password that holds a `&`.
    Error::config(format!(
        "its URL has an unknown option. Use {choices}. In a value, write & as %26."
    ))
}

/// The error for a failed connection. The clients have no type for a bad certificate, so their text is
/// matched.
pub fn connection_error(cause: &str) -> Error {
    if cause.contains("certificate") {
        return Error::config(format!(
            "TLS failed ({cause}). Check the host's name, and give your authority's certificate in SSL_CERT_FILE."
        ));
    }
    Error::transient(format!(
        "it does not answer ({cause}). Check its address and that it is up, then run again."
    ))
}

/// Whether the bucket exists and lacks the object.
pub fn is_absent(error: &object_store::Error) -> bool {
    matches!(error, object_store::Error::NotFound { .. }) && !error.to_string().contains("NoSuchBucket")
}

/// The HTTP status. object_store has no public type that holds it or S3's error code, so its text is
/// searched.
pub fn status(error: &object_store::Error) -> Option<u16> {
    between(&error.to_string(), "status code: ", " ")?.parse().ok()
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}

/// Gives a failed request its class and its remedy.
pub fn classify(error: object_store::Error) -> Error {
    let causes: Vec<_> = std::iter::successors(error.source(), |&cause| cause.source()).collect();
    let text = error.to_string();
    if let Some(root) = causes.last()
        && causes.iter().any(|cause| cause.is::<HttpError>())
    {
        let request = between(&text, "Error performing ", " in ").unwrap_or("a request");
        return connection_error(&format!("{request}: {root}"));
    }
    // The rest of a reply may repeat the request's headers, with a session token among them.
    let reply = between(&text, "<Code>", "<").zip(between(&text, "<Message>", "<"));
    let cause = reply.map_or(text.clone(), |(code, message)| {
        format!("{code}: {}", message.trim_end_matches('.'))
    });
    let remedy = match status(&error) {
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
