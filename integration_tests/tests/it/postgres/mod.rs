//! source-postgres against real servers. Ids such as P1 name the failure mode that a test covers.

mod check;
mod discover;
mod drift;
mod faults;
pub(crate) mod fixtures;
mod load;
mod privileges;
mod relations;
mod resume;
mod type_cases;
mod types;
mod values;
