//! Feeds a decoder mutated copies of valid samples. The decoder must not panic, and must not allocate by a
//! length that it has not checked.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use fastrand::Rng;

const ROUNDS: u32 = 100_000;

/// Samples are small, so only a length from the input could cause a larger one. Inflating needs about 50 kB.
const MAX_ALLOCATION: usize = 256 << 10;

thread_local!(static LARGEST: Cell<usize> = const { Cell::new(0) });

/// Records each thread's largest allocation in [`LARGEST`].
struct TrackingAllocator;

#[global_allocator]
static ALLOCATOR: TrackingAllocator = TrackingAllocator;

// SAFETY: every call goes to the system's allocator unchanged.
#[expect(unsafe_code)]
unsafe impl GlobalAlloc for TrackingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// `decode` returns whether it accepted its input. Some inputs must be accepted and some rejected, or else
/// the samples do not exercise the decoder.
#[track_caller]
pub fn run(samples: &[impl AsRef<[u8]>], mut decode: impl FnMut(&[u8], &mut Rng) -> bool) {
    let mut random = Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..ROUNDS {
        let mut input = samples[random.usize(..samples.len())].as_ref().to_vec();
        for _ in 0..random.usize(..4) {
            mutate(&mut input, &mut random);
        }
        LARGEST.set(0);
        accepted += u32::from(decode(&input, &mut random));
        assert!(
            LARGEST.get() <= MAX_ALLOCATION,
            "{} bytes were allocated for {input:?}",
            LARGEST.get()
        );
    }
    assert!(
        (ROUNDS / 50..ROUNDS).contains(&accepted),
        "{accepted} of {ROUNDS} inputs were accepted"
    );
}

/// Whether `encode` succeeds, in which case it must have written one JSON value.
#[track_caller]
pub fn writes_json<T, E>(encode: impl FnOnce(&mut Vec<u8>) -> Result<T, E>) -> bool {
    let mut out = Vec::new();
    if encode(&mut out).is_err() {
        return false;
    }
    let is_json = serde_json::from_slice::<serde::de::IgnoredAny>(&out).is_ok();
    assert!(is_json, "not JSON: {}", String::from_utf8_lossy(&out));
    true
}

fn mutate(input: &mut Vec<u8>, random: &mut Rng) {
    let at = random.usize(..=input.len());
    let other = random.usize(..=input.len());
    let end = input.len().min(at + random.usize(1..=8));
    match random.u8(..6) {
        0 => input.truncate(at),
        1 => {
            input.drain(at..end);
        }
        2 => {
            input.splice(other..other, input[at..end].to_vec());
        }
        // These make the lengths that matter: zero, the largest, and the largest that is positive.
        3 => input[at..end].fill([0, 0x7f, 0x80, 0xfe, 0xff][random.usize(..5)]),
        _ => {
            if let Some(byte) = input.get_mut(at) {
                *byte = random.u8(..);
            }
        }
    }
}
