//! Plays a script, and checks each sync.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::copy::{FoldedCopy, Leftovers};
use super::database::{Database, Server};
use super::mode::{Method, Mode};
use super::pipeline::{self, ErrorClass, Outcome, Pipeline};
use super::report::Counts;
use super::script::{Effect, Script, Step};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FaultKind {
    /// A sync succeeded, and the copy differs from the table.
    WrongCopy,
    /// A sync sent records although no row had changed.
    Resent,
    /// A sync failed although nothing had happened that could excuse it.
    NeedlessFailure,
    /// A sync failed with an error that is neither config nor transient.
    SystemError,
    /// A sync still failed after every remedy.
    NoRemedy,
    /// The connector broke the protocol, or the harness failed.
    Panic,
    /// The server refused a statement, which is a mistake in the script.
    BadScript,
}

pub(super) struct Fault {
    /// The index of the action that showed the fault.
    pub(super) action: usize,
    pub(super) kind: FaultKind,
    pub(super) detail: String,
}

type StepResult = Result<(), (FaultKind, String)>;

/// Plays a script in a new database, up to its first fault.
pub(super) fn play(server: &Server, mode: Mode, script: &Script, counts: &mut Counts) -> Result<(), Fault> {
    counts.scripts += 1;
    let mut player = Player {
        database: server.database(mode),
        mode,
        counts,
        pipeline: None,
        since_sync: History::default(),
        since_refresh: History::default(),
    };
    for (index, action) in script.actions.iter().enumerate() {
        let played = catch_unwind(AssertUnwindSafe(|| {
            action.steps.iter().try_for_each(|step| player.step(step))
        }));
        let result =
            played.unwrap_or_else(|_| Err((FaultKind::Panic, "see the panic's message above".into())));
        if let Err((kind, detail)) = result {
            return Err(Fault {
                action: index,
                kind,
                detail,
            });
        }
    }
    Ok(())
}

/// What has happened since the last sync, or since the last refresh of the catalog.
#[derive(Clone, Copy, Default)]
struct History {
    has_writes: bool,
    harmless_events: usize,
    has_other_ddl: bool,
    has_kills: bool,
}

impl History {
    fn add(&mut self, effect: Effect) {
        match effect {
            Effect::Write => self.has_writes = true,
            Effect::Harmless => self.harmless_events += 1,
            Effect::Ddl => self.has_other_ddl = true,
        }
    }

    /// Two harmless events may look like a harmful one: a wider type and VACUUM FULL leave the same
    /// traces as `ALTER TYPE … USING`.
    fn is_quiet(self) -> bool {
        !self.has_writes && !self.has_other_ddl && !self.has_kills && self.harmless_events <= 1
    }

    fn excuses(self, class: ErrorClass, method: Method) -> bool {
        let has_ddl = self.has_other_ddl || (self.harmless_events > 0 && self.has_writes);
        // A killed sync may still hold its slot, and an overwrite cannot take back the rows that it sent.
        let is_after_kill =
            class == ErrorClass::Transient || (method == Method::Overwrite && self.has_writes);
        has_ddl || (self.has_kills && is_after_kill)
    }
}

struct Player<'a> {
    database: Database,
    mode: Mode,
    counts: &'a mut Counts,
    /// Set up on first use, when the table exists.
    pipeline: Option<Box<dyn Pipeline>>,
    since_sync: History,
    since_refresh: History,
}

impl Player<'_> {
    fn pipeline(&mut self) -> &mut dyn Pipeline {
        self.pipeline
            .get_or_insert_with(|| pipeline::new(&self.database, self.mode))
            .as_mut()
    }

    fn step(&mut self, step: &Step) -> StepResult {
        match step {
            Step::Sql(effect, statements) => return self.execute(*effect, statements),
            Step::Sync { is_full } => return self.sync(*is_full),
            Step::Kill(kill) => {
                self.counts.kills += usize::from(self.pipeline().kill(*kill));
                self.since_sync.has_kills = true;
            }
            Step::RefreshCatalog => {
                self.refresh_catalog();
            }
            Step::Clear => self.clear(),
        }
        Ok(())
    }

    fn execute(&mut self, effect: Effect, statements: &[String]) -> StepResult {
        for sql in statements {
            self.database
                .try_rows(sql)
                .map_err(|error| (FaultKind::BadScript, format!("{sql}: {error}")))?;
        }
        self.counts.writes += usize::from(effect == Effect::Write);
        self.counts.ddl += usize::from(effect != Effect::Write);
        self.since_sync.add(effect);
        self.since_refresh.add(effect);
        Ok(())
    }

    fn refresh_catalog(&mut self) -> bool {
        let has_changed = self.pipeline().refresh_catalog();
        // The new catalog may select values that earlier syncs left out.
        if has_changed && !self.since_refresh.is_quiet() {
            self.since_sync.has_other_ddl = true;
        }
        self.since_refresh = History::default();
        has_changed
    }

    fn clear(&mut self) {
        self.pipeline().clear();
        self.since_sync.has_writes = true;
    }

    /// Syncs. After a failure, tries the remedies in order of cost until a sync succeeds.
    fn sync(&mut self, is_full: bool) -> StepResult {
        let mut has_retried = false;
        let mut has_cleared = false;
        loop {
            let (class, message) = match self.pipeline().sync(is_full) {
                Outcome::Succeeded { records } => return self.check_copy(records, is_full),
                Outcome::Failed { class, message } => (class, message),
            };
            if class == ErrorClass::System {
                return Err((FaultKind::SystemError, message));
            }
            let has_retry = class == ErrorClass::Transient && !has_retried;
            // A catalog can be out of date since before the last sync.
            if !has_retry && self.refresh_catalog() && self.since_sync.has_other_ddl {
                self.counts.refreshes += 1;
            } else if !self.since_sync.excuses(class, self.mode.method) {
                return Err((FaultKind::NeedlessFailure, message));
            } else if has_retry {
                has_retried = true;
                self.counts.retries += 1;
            } else if !has_cleared {
                has_cleared = true;
                self.counts.clears += 1;
                self.clear();
            } else {
                return Err((FaultKind::NoRemedy, message));
            }
        }
    }

    fn check_copy(&mut self, records_sent: usize, is_full: bool) -> StepResult {
        let table = self.database.table();
        let leftovers = match self.mode.method {
            Method::Overwrite | Method::Compare | Method::Cdc => Leftovers::Forbidden,
            Method::Append | Method::Timestamp | Method::Serial | Method::Xmin => Leftovers::Allowed,
        };
        let pipeline = self.pipeline.as_mut().expect("a sync has run");
        let selection = pipeline.selection();
        // A destination folds by the key in its catalog, but does not fold a full refresh at all.
        let key = match &selection {
            Some(selection) if !self.mode.method.is_full_refresh() => &selection.key,
            _ => &table.key,
        };
        let columns = selection.as_ref().map(|selection| &selection.columns[..]);
        let differences = FoldedCopy::fold(pipeline.records(), key, columns).differences(&table, leftovers);
        self.counts.syncs += 1;
        self.counts.rows += table.rows.len();
        if let Some(first) = differences.first() {
            let wrong = differences.len();
            let rows = table.rows.len();
            return Err((
                FaultKind::WrongCopy,
                format!("{wrong} rows are wrong, in a table of {rows}: {first:.300}"),
            ));
        }

        let history = std::mem::take(&mut self.since_sync);
        if history.is_quiet() && !is_full && !self.mode.method.is_full_refresh() {
            self.counts.quiet_syncs += 1;
            if records_sent > 0 {
                return Err((
                    FaultKind::Resent,
                    format!("{records_sent} records were sent, and no row had changed"),
                ));
            }
        }
        Ok(())
    }
}
