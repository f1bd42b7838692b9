//! Plays runs of many streams against a platform that keeps the last state of each. The limits are a 16th of
//! the real ones.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::json;

use super::*;
use crate::cursor::PackedU64s;
use crate::state::unpack_state;

/// A stream whose state needs so many hashes, and would keep so many more as fingerprints.
#[derive(Clone, Copy)]
struct Needs {
    required: usize,
    optional: usize,
}

/// About 3 kB, and 21 kB of fingerprints.
const BUSY: Needs = Needs {
    required: 280,
    optional: 2000,
};

fn id(number: usize) -> StreamId {
    StreamId {
        name: format!("table_{number:05}"),
        namespace: Some("public".into()),
    }
}

fn state(needs: Needs, max_hashes: usize) -> Value {
    let mut random = Rng::with_seed(1);
    let mut words = |count: usize| PackedU64s((0..count).map(|_| random.u64(..)).collect());
    let (required, optional) = (words(needs.required), words(needs.optional.min(max_hashes)));
    json!({"format": 1, "progress": {"incremental": {"required": required, "optional": optional}}})
}

#[derive(Default)]
struct Platform(BTreeMap<StreamId, Value>);

impl Platform {
    /// Gives the number of streams that failed after reading, and before.
    fn run(&mut self, streams: &[Needs]) -> (usize, usize) {
        let saved: Vec<_> = (0..streams.len())
            .map(|number| (id(number), self.0.get(&id(number))))
            .collect();
        let budget = Budget::new(&saved, None);
        let (mut late, mut early) = (0, 0);
        for (number, needs) in streams.iter().enumerate() {
            if budget.check_room_for(&id(number)).is_err() {
                early += 1;
                continue;
            }
            let shrink = |hashes| Ok(Some(state(*needs, hashes)));
            let Ok(fitted) = budget.fit(Some(&id(number)), state(*needs, usize::MAX), &shrink) else {
                late += 1;
                continue;
            };
            let plain = unpack_state(&fitted).unwrap().unwrap_or_else(|| fitted.clone());
            let required = "/progress/incremental/required";
            assert_eq!(plain.pointer(required), state(*needs, 0).pointer(required));
            self.0.insert(id(number), fitted);
        }
        (late, early)
    }

    fn request_size(&self) -> usize {
        let entry = |(id, state)| json!({"streamDescriptor": id, "streamState": state});
        json!({"streamState": self.0.iter().map(entry).collect::<Vec<_>>()})
            .to_string()
            .len()
    }
}

#[test]
fn a_few_streams_keep_their_state_as_it_is() {
    let mut platform = Platform::default();
    assert_eq!(platform.run(&[BUSY; 6]), (0, 0));
    assert!(platform.0.values().all(|saved| *saved == state(BUSY, usize::MAX)));
}

#[test]
fn busy_streams_share_the_room_and_make_way_for_streams_that_are_added() {
    let mut platform = Platform::default();
    for streams in [38, 156, 156] {
        assert_eq!(platform.run(&vec![BUSY; streams]), (0, 0));
        assert!(
            (7 * MIB..=TARGET).contains(&platform.request_size()),
            "{}",
            platform.request_size()
        );
    }
}

#[test]
fn one_stream_may_take_the_room_that_the_others_leave() {
    let (quiet, large) = (
        Needs { optional: 0, ..BUSY },
        Needs {
            optional: 31_250,
            ..BUSY
        },
    );
    let mut platform = Platform::default();
    assert_eq!(platform.run(&[large, quiet, quiet]), (0, 0));
    assert_eq!(platform.0[&id(0)], state(large, usize::MAX));
}

#[test]
fn streams_that_cannot_fit_fail_and_only_the_first_of_them_is_read() {
    let mut platform = Platform::default();
    let streams = [Needs { optional: 0, ..BUSY }; 250];
    for _ in 0..2 {
        let (late, early) = platform.run(&streams);
        assert_eq!((late, late + early + platform.0.len()), (1, 250));
        assert!((TARGET..=LIMIT_FOR_NEW_STREAMS).contains(&platform.request_size()));
    }
}

#[test]
fn a_saved_state_above_the_limit_shrinks() {
    let mut platform = Platform(
        (0..38)
            .map(|number| (id(number), state(BUSY, usize::MAX)))
            .collect(),
    );
    assert!(platform.request_size() > 10 * MIB);
    assert_eq!(platform.run(&[BUSY; 38]), (0, 0));
    assert!(platform.request_size() <= TARGET);
}

#[test]
fn a_shared_state_is_compressed_and_refused_only_if_that_is_not_enough() {
    let streams: Vec<_> = (0..312).map(|number| (id(number), None)).collect();
    let columns: Vec<_> = (0..80)
        .map(|number| json!([format!("column_{number}"), "text", 0, "", ""]))
        .collect();
    let shared = json!({"progress": {"incremental": vec![columns; 312]}});
    assert!(shared.to_string().len() > 10 * MIB);
    let budget = Budget::new(&streams, None);
    let fitted = budget.fit(None, shared.clone(), &|_| Ok(None)).unwrap();
    assert!(fitted.to_string().len() < MIB);
    assert_eq!(unpack_state(&fitted).unwrap(), Some(shared));

    let dense = state(
        Needs {
            required: 62_500,
            optional: 0,
        },
        0,
    );
    let error = budget.fit(None, dense, &|_| Ok(None)).unwrap_err();
    assert!(error.to_string().contains("several connections"), "{error}");
}

#[test]
fn a_damaged_compressed_state_is_refused() {
    let error = unpack_state(&json!({"progress": {"packed": "AAAA"}})).unwrap_err();
    assert!(error.to_string().contains("damaged"), "{error}");
}
