//! Safe wrappers for the librdkafka calls that the `rdkafka` crate does not offer.
#![expect(unsafe_code)]

use std::ffi::{CStr, CString};
use std::time::Duration;
use std::{ptr, slice};

use rdkafka::bindings as c;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientContext, Message};
use tidemark_protocol::{Error, Result};

use crate::client::Client;
use crate::token::Token;

const NO_ERROR: c::rd_kafka_resp_err_t = c::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;

/// A message whose headers can be read as bytes. The `rdkafka` crate panics on a name that is not UTF-8.
pub(crate) trait MessageWithHeaders: Message {
    /// The name and the value of each header, in order.
    fn raw_headers(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)>;
}

impl MessageWithHeaders for BorrowedMessage<'_> {
    fn raw_headers(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let mut headers = ptr::null_mut();
        // SAFETY: the message is alive, and owns the list that `headers` then points to.
        let has_headers = unsafe { c::rd_kafka_message_headers(self.ptr(), &mut headers) } == NO_ERROR;
        (0..).map_while(move |index| {
            if !has_headers {
                return None;
            }
            let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
            // SAFETY: on success `name` is a C string, and `value` is null or points to `size` bytes. The
            // message owns both.
            unsafe {
                if c::rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut size) != NO_ERROR {
                    return None;
                }
                let value = (!value.is_null()).then(|| slice::from_raw_parts(value.cast(), size));
                Some((CStr::from_ptr(name).to_bytes(), value))
            }
        })
    }
}

/// A partition's high watermark in the latest reply to a fetch, if there was one. It makes no request.
pub(crate) fn high_watermark(consumer: &Client, topic: &str, partition: i32) -> Option<u64> {
    let topic = CString::new(topic).ok()?;
    let (mut low, mut high) = (-1, -1);
    // SAFETY: the client and the name outlive the call, which only writes the two numbers.
    unsafe {
        c::rd_kafka_get_watermark_offsets(
            consumer.client().native_ptr(),
            topic.as_ptr(),
            partition,
            &mut low,
            &mut high,
        );
    }
    high.try_into().ok()
}

/// An offset that a consumer group has committed.
pub(crate) struct CommittedOffset {
    pub(crate) topic: String,
    pub(crate) partition: i32,
    pub(crate) offset: u64,
}

/// Every committed offset of a group. The `rdkafka` crate can ask only as a member of the group, and only
/// for listed partitions.
pub(crate) fn group_offsets(
    consumer: &Client,
    group: &str,
    timeout: Duration,
) -> KafkaResult<Vec<CommittedOffset>> {
    let group = CString::new(group)?;
    let client = consumer.client();
    // SAFETY: each object is made here and destroyed once, after its last use. The call copies its request.
    unsafe {
        let queue = c::rd_kafka_queue_new(client.native_ptr());
        let mut request = c::rd_kafka_ListConsumerGroupOffsets_new(group.as_ptr(), ptr::null());
        c::rd_kafka_ListConsumerGroupOffsets(client.native_ptr(), &mut request, 1, ptr::null(), queue);
        c::rd_kafka_ListConsumerGroupOffsets_destroy(request);
        let event = c::rd_kafka_queue_poll(queue, timeout.as_millis().try_into().unwrap_or(i32::MAX));
        let mut offsets = Err(RDKafkaErrorCode::OperationTimedOut);
        if !event.is_null() {
            offsets = parse_group_offsets(event);
            c::rd_kafka_event_destroy(event);
        }
        c::rd_kafka_queue_destroy(queue);
        offsets.map_err(KafkaError::AdminOp)
    }
}

/// # Safety
/// `event` must be a live reply to `ListConsumerGroupOffsets`. It owns all that is read here.
unsafe fn parse_group_offsets(
    event: *mut c::rd_kafka_event_t,
) -> Result<Vec<CommittedOffset>, RDKafkaErrorCode> {
    let check = |code: c::rd_kafka_resp_err_t| {
        if code == NO_ERROR {
            Ok(())
        } else {
            Err(RDKafkaErrorCode::from(code))
        }
    };
    let mut offsets = Vec::new();
    let mut count = 0;
    unsafe {
        check(c::rd_kafka_event_error(event))?;
        let result = c::rd_kafka_event_ListConsumerGroupOffsets_result(event);
        let groups = c::rd_kafka_ListConsumerGroupOffsets_result_groups(result, &mut count);
        for group in (0..count).map(|index| *groups.add(index)) {
            check(c::rd_kafka_error_code(c::rd_kafka_group_result_error(group)))?;
            let Some(list) = c::rd_kafka_group_result_partitions(group).as_ref() else {
                continue;
            };
            for entry in (0..list.cnt as usize).map(|index| &*list.elems.add(index)) {
                check(entry.err)?;
                // A negative offset means that none is committed.
                if let Ok(offset) = u64::try_from(entry.offset) {
                    let topic = CStr::from_ptr(entry.topic).to_string_lossy().into_owned();
                    offsets.push(CommittedOffset {
                        topic,
                        partition: entry.partition,
                        offset,
                    });
                }
            }
        }
    }
    Ok(offsets)
}

/// Gives a client the token for its next OAUTHBEARER logins.
pub(crate) fn set_token(client: &rdkafka::client::Client<impl ClientContext>, token: &Token) -> Result<()> {
    // librdkafka's own reason is left out, since it may quote a part of the token.
    let refused = || {
        Error::config(
            "The token has already expired, or it or a SASL extension has characters that OAUTHBEARER does not \
             allow. Check the identity provider, the clock, and the options in `sasl_jaas_config`.",
        )
    };
    let value = CString::new(token.value.expose()).map_err(|_| refused())?;
    let texts = token.extensions.iter().flat_map(|(name, value)| [name, value]);
    let texts: Vec<_> = texts
        .map(|text| CString::new(text.as_str()).map_err(|_| refused()))
        .collect::<Result<_>>()?;
    let mut extensions: Vec<_> = texts.iter().map(|text| text.as_ptr()).collect();
    let mut reason = [0; 256];
    // SAFETY: every pointer is to a buffer that outlives the call, and librdkafka copies what it keeps.
    let code = unsafe {
        c::rd_kafka_oauthbearer_set_token(
            client.native_ptr(),
            value.as_ptr(),
            token.expires.timestamp_millis(),
            c"tidemark".as_ptr(),
            extensions.as_mut_ptr(),
            extensions.len(),
            reason.as_mut_ptr(),
            reason.len(),
        )
    };
    if code == NO_ERROR { Ok(()) } else { Err(refused()) }
}
