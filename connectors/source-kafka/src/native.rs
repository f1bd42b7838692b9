//! The calls into librdkafka that the `rdkafka` crate lacks a safe form of.
#![expect(unsafe_code)]

use std::ffi::{CStr, CString};
use std::time::Duration;
use std::{ptr, slice};

use rdkafka::ClientContext;
use rdkafka::bindings as c;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;

const NO_ERROR: c::rd_kafka_resp_err_t = c::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;

/// A message's headers, in order. The crate's own iterator panics on a name that is not UTF-8.
pub(crate) fn headers<'a>(
    message: &'a BorrowedMessage<'_>,
) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> {
    let mut headers = ptr::null_mut();
    // SAFETY: the message is alive, and owns the list that this points to.
    let has_headers = unsafe { c::rd_kafka_message_headers(message.ptr(), &mut headers) } == NO_ERROR;
    (0..if has_headers { usize::MAX } else { 0 }).map_while(move |index| {
        let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
        // SAFETY: on success `name` is a C string, and `value` is null or `size` bytes. The message owns both.
        unsafe {
            (c::rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut size) == NO_ERROR).then(
                || {
                    (
                        CStr::from_ptr(name).to_bytes(),
                        (!value.is_null()).then(|| slice::from_raw_parts(value.cast(), size)),
                    )
                },
            )
        }
    })
}

/// A partition's high watermark in the latest reply to a fetch, if there was one. It makes no request.
pub(crate) fn high_watermark(
    client: &Client<impl ClientContext>,
    topic: &str,
    partition: i32,
) -> Option<u64> {
    let topic = CString::new(topic).ok()?;
    let (mut low, mut high) = (-1, -1);
    // SAFETY: the client and the name outlive the call, which only writes the two numbers.
    unsafe {
        c::rd_kafka_get_watermark_offsets(
            client.native_ptr(),
            topic.as_ptr(),
            partition,
            &mut low,
            &mut high,
        );
    }
    high.try_into().ok()
}

/// An offset that a consumer group has committed.
pub(crate) struct Committed {
    pub(crate) topic: String,
    pub(crate) partition: i32,
    pub(crate) offset: i64,
}

/// Every offset of a group. The crate can ask only as a member of the group, and only for listed partitions.
pub(crate) fn group_offsets(
    client: &Client<impl ClientContext>,
    group: &str,
    timeout: Duration,
) -> KafkaResult<Vec<Committed>> {
    let group = CString::new(group)?;
    // SAFETY: each object is made here and destroyed once, after its last use. The call copies its request.
    unsafe {
        let queue = c::rd_kafka_queue_new(client.native_ptr());
        let mut request = c::rd_kafka_ListConsumerGroupOffsets_new(group.as_ptr(), ptr::null());
        c::rd_kafka_ListConsumerGroupOffsets(client.native_ptr(), &mut request, 1, ptr::null(), queue);
        c::rd_kafka_ListConsumerGroupOffsets_destroy(request);
        let event = c::rd_kafka_queue_poll(queue, timeout.as_millis().try_into().unwrap_or(i32::MAX));
        let offsets = if event.is_null() {
            Err(RDKafkaErrorCode::OperationTimedOut)
        } else {
            offsets_in(event)
        };
        if !event.is_null() {
            c::rd_kafka_event_destroy(event);
        }
        c::rd_kafka_queue_destroy(queue);
        offsets.map_err(KafkaError::AdminOp)
    }
}

/// # Safety
/// `event` must be a live reply to `ListConsumerGroupOffsets`. It owns all that is read here.
unsafe fn offsets_in(event: *mut c::rd_kafka_event_t) -> Result<Vec<Committed>, RDKafkaErrorCode> {
    let check = |code: c::rd_kafka_resp_err_t| {
        if code == NO_ERROR {
            Ok(())
        } else {
            Err(RDKafkaErrorCode::from(code))
        }
    };
    let (mut offsets, mut count) = (Vec::new(), 0);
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
                if entry.offset >= 0 {
                    let topic = CStr::from_ptr(entry.topic).to_string_lossy().into_owned();
                    offsets.push(Committed {
                        topic,
                        partition: entry.partition,
                        offset: entry.offset,
                    });
                }
            }
        }
    }
    Ok(offsets)
}
