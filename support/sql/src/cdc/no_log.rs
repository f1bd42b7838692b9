//! A placeholder [`Log`] for a database without change data capture.

use std::convert::Infallible;
use std::marker::PhantomData;

use serde_json::Value;
use tidemark_protocol::{ConfiguredStream, Result, change_fields};
use tidemark_table::basis::Basis;
use tidemark_table::cursor::NotUsed;

use super::{
    ChangeFields, ChangeWriter, CursorUnit, FollowedTable, LocationFields, Log, LogError, ServerClock,
};
use crate::backend::Backend;

/// Stands for [`Connector::Log`](crate::Connector::Log) where there is no change data capture. It has no
/// values.
pub struct NoLog<B>(Infallible, PhantomData<B>);

impl LocationFields for NotUsed {}

impl<B: Backend> Log for NoLog<B> {
    type Backend = B;
    type Position = NotUsed;
    type Table = ();
    type SavedTable = ();

    const FIELDS: ChangeFields = ChangeFields {
        cursor: change_fields::CURSOR,
        cursor_unit: CursorUnit::Nanoseconds,
        location: &[],
    };

    fn clock(&self) -> ServerClock {
        match self.0 {}
    }

    async fn tables(&self, _: &[&ConfiguredStream]) -> Result<Vec<Result<FollowedTable<()>>>> {
        match self.0 {}
    }

    fn saved_table((): &()) {}

    async fn basis(&self, _: &FollowedTable<()>, _: Option<&Basis>) -> Result<Basis> {
        match self.0 {}
    }

    async fn end(&self) -> Result<NotUsed> {
        match self.0 {}
    }

    async fn start(&self, _: Option<&str>) -> Result<NotUsed> {
        match self.0 {}
    }

    fn cursor(position: &NotUsed) -> i64 {
        match *position {}
    }

    async fn read(
        &mut self,
        _: NotUsed,
        _: &[&FollowedTable<()>],
        _: &mut ChangeWriter<'_, Self>,
    ) -> Result<(), LogError> {
        match self.0 {}
    }

    async fn wait_until_visible(&mut self) -> Result<()> {
        match self.0 {}
    }

    fn migration(_: &Value) -> String {
        String::new()
    }
}
