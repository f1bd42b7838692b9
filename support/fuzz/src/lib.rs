//! Feeds a decoder damaged copies of sound samples. It must not panic, nor allocate by a length that it has not checked.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use fastrand::Rng;

const ROUNDS: u32 = 100_000;

/// Samples are small, so only a length from the input could call for more. Inflating needs about 50 kB.
const LARGEST_ALLOCATION: usize = 256 << 10;

thread_local!(static LARGEST: Cell<usize> = const { Cell::new(0) });

struct Watched;

#[global_allocator]
static ALLOCATOR: Watched = Watched;

// SAFETY: every call goes to the system's allocator unchanged.
#[expect(unsafe_code)]
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// `decode` says whether it took its input. Some inputs must be taken and some not, or the samples reach nothing.
#[track_caller]
pub fn run(samples: &[impl AsRef<[u8]>], mut decode: impl FnMut(&[u8], &mut Rng) -> bool) {
    let (mut random, mut taken) = (Rng::with_seed(1), 0);
    for _ in 0..ROUNDS {
        let mut input = samples[random.usize(..samples.len())].as_ref().to_vec();
        for _ in 0..random.usize(..4) {
            damage(&mut input, &mut random);
        }
        LARGEST.set(0);
        taken += u32::from(decode(&input, &mut random));
        assert!(
            LARGEST.get() <= LARGEST_ALLOCATION,
            "{} bytes were allocated for {input:?}",
            LARGEST.get()
        );
    }
    assert!(
        (ROUNDS / 50..ROUNDS).contains(&taken),
        "{taken} of {ROUNDS} inputs were taken"
    );
}

/// Whether `encode` succeeds, in which case it must have written one JSON value.
#[track_caller]
pub fn writes_json<T, E>(encode: impl FnOnce(&mut Vec<u8>) -> Result<T, E>) -> bool {
    let mut out = Vec::new();
    let is_taken = encode(&mut out).is_ok();
    let is_json = || serde_json::from_slice::<serde::de::IgnoredAny>(&out).is_ok();
    assert!(
        !is_taken || is_json(),
        "not JSON: {}",
        String::from_utf8_lossy(&out)
    );
    is_taken
}

fn damage(input: &mut Vec<u8>, random: &mut Rng) {
    let (at, other) = (random.usize(..=input.len()), random.usize(..=input.len()));
    let end = input.len().min(at + random.usize(1..=8));
    match random.u8(..6) {
        0 => input.truncate(at),
        1 => drop(input.drain(at..end)),
        2 => drop(input.splice(other..other, input[at..end].to_vec())),
        // These make the lengths that matter: zero, the largest, and the largest that is positive.
        3 => input[at..end].fill([0, 0x7f, 0x80, 0xfe, 0xff][random.usize(..5)]),
        _ => input
            .get_mut(at)
            .into_iter()
            .for_each(|byte| *byte = random.u8(..)),
    }
}
