//! Reads every row, with a checkpoint after each chunk.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidemark_protocol::{Result, StreamWriter};

use super::State;
use super::chunks::{Remainder, Selection};
use super::relation::Relation;
use super::scan::Scan;

/// A full refresh that has yet to end.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Unfinished {
    remainder: Remainder,
}

pub(super) async fn read(relation: Arc<Relation>, stream: &mut StreamWriter<State>) -> Result<()> {
    let remainder = match stream.state()? {
        Some(State::Scan(saved)) if saved.remainder.can_resume(&relation).await? => saved.remainder,
        _ => {
            relation.estimate(stream).await?;
            Remainder::table(&relation).await?
        }
    };
    let mut scan = Scan::start(&relation, Selection::of("true".to_owned()), None, remainder);
    while let Some(piece) = scan.next().await? {
        stream.send(piece.batch).await?;
        if let Some(remainder) = piece.remainder
            && scan.checkpoint_due(stream.is_ahead_of_checkpoint())
        {
            stream.checkpoint(&State::Scan(Unfinished { remainder }))?;
        }
    }
    Ok(())
}
