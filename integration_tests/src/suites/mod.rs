//! Seeded suites that compare a copy with its source after random writes, faults and kills.

pub mod differential;
pub mod torture;
