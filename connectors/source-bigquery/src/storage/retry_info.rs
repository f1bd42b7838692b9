//! The wait that a gRPC error asks for, in a `google.rpc.RetryInfo`.

use std::time::Duration;

use prost::Message;
use tonic::Status;

/// The `details` field of `google.rpc.Status`.
#[derive(Message)]
struct Details {
    #[prost(message, repeated, tag = "3")]
    details: Vec<prost_types::Any>,
}

#[derive(Message)]
struct RetryInfo {
    #[prost(message, optional, tag = "1")]
    retry_delay: Option<prost_types::Duration>,
}

/// The delay in a status. Google sends `RetryInfo` either among the status's details or in a separate
/// trailer.
pub(super) fn delay(status: &Status) -> Option<Duration> {
    let details = Details::decode(status.details()).unwrap_or_default().details;
    let encoded = match details
        .into_iter()
        .find(|detail| detail.type_url.ends_with("/google.rpc.RetryInfo"))
    {
        Some(detail) => detail.value,
        None => status
            .metadata()
            .get_bin("google.rpc.retryinfo-bin")?
            .to_bytes()
            .ok()?
            .to_vec(),
    };
    let delay = RetryInfo::decode(encoded.as_slice()).ok()?.retry_delay?;
    Some(delay.try_into().unwrap_or_default())
}
