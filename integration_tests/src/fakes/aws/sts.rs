//! Hands out temporary keys: as STS does for a role, and as a container's credentials endpoint does.

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::json;

use super::signature::{TEMPORARY, is_signed};
use super::{secret_of, session_token_of};
use crate::Request;
use crate::fakes::http::{Reply, Service};

/// The one role that may be assumed.
pub const ROLE: &str = "arn:aws:iam::123456789012:role/reader";

/// So short that a run of a few seconds outlasts a key.
const KEY_LIFETIME: TimeDelta = TimeDelta::seconds(3);

/// Counts the keys that it has handed out.
pub struct Sts(Service<u32>);

impl Sts {
    pub fn start() -> Self {
        Self(Service::answering(answer))
    }

    pub fn url(&self) -> String {
        self.0.url()
    }

    pub fn issued_keys(&self) -> u32 {
        *self.0.state()
    }
}

fn answer(issued: &mut u32, request: &Request) -> Reply {
    let expiry = DateTime::from_timestamp((Utc::now() + KEY_LIFETIME).timestamp(), 0).unwrap_or_default();
    let id = format!("{TEMPORARY}{}", expiry.timestamp());
    let (secret, token, expiry) = (secret_of(&id), session_token_of(&id), expiry.to_rfc3339());
    if request.action == "GET /container" {
        *issued += 1;
        return Reply::json(
            200,
            json!({"AccessKeyId": id, "SecretAccessKey": secret, "Token": token, "Expiration": expiry}),
        );
    }
    let mut fields = form_urlencoded::parse(request.body.as_str().unwrap_or_default().as_bytes());
    let is_allowed = is_signed(request, "sts") == Some(true)
        && fields.any(|(name, value)| name == "RoleArn" && value == ROLE);
    *issued += u32::from(is_allowed);
    let (status, body) = if is_allowed {
        let key = format!(
            "<AccessKeyId>{id}</AccessKeyId><SecretAccessKey>{secret}</SecretAccessKey>
             <SessionToken>{token}</SessionToken><Expiration>{expiry}</Expiration>"
        );
        (
            200,
            format!(
                "<AssumeRoleResponse><AssumeRoleResult><Credentials>{key}</Credentials></AssumeRoleResult></AssumeRoleResponse>"
            ),
        )
    } else {
        (
            403,
            "<ErrorResponse><Error><Type>Sender</Type><Code>AccessDenied</Code></Error></ErrorResponse>"
                .to_owned(),
        )
    };
    Reply {
        status,
        header: None,
        body,
    }
}
