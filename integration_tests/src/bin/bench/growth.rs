//! Work whose cost could grow faster than its size. Each job is timed against a tenth of itself.

use crate::Settings;
use crate::job::Job;
use crate::report::{Row, count};
use crate::sql_source::SqlSource;

/// `prepare` returns a job of a given size, and the data that the job needs. `work` has `{}` for the size.
pub(crate) fn measure<T>(
    settings: &Settings,
    work: &str,
    size: u64,
    prepare: impl Fn(u64) -> (T, Job),
) -> Row {
    let tenth = settings.scaled(size / 10);
    let [(_whole_data, whole), (_tenth_data, tenth_job)] = [tenth * 10, tenth].map(prepare);
    let work = work.replace("{}", &count(tenth * 10));
    Row::of_growth(work, &whole, tenth_job, settings.rounds)
}

/// Creates and fills the table `t` with `setup`, and returns its full refresh.
pub(crate) fn full_refresh<S: SqlSource>(rows: u64, setup: &str) -> (S, Job) {
    let source = S::empty();
    source.execute(setup);
    let connector = source.plain_connector();
    let job = source.read_with(
        &connector,
        &[connector.discover().full_refresh(&source.stream("t"))],
    );
    assert_eq!(job.sent().records, rows);
    (source, job)
}

/// Checks the records of a first read of small tables, and prints the size of its states.
pub(crate) fn check_first_read<S: SqlSource>(job: &Job, tables: u64) {
    let sent = job.sent();
    assert_eq!(sent.records, tables * S::SMALL_TABLE_ROWS);
    eprintln!("{tables} tables sent {} kB of STATE", sent.state_bytes / 1000);
}
