//! Where statements go.

use std::sync::Arc;

use async_trait::async_trait;

use crate::clock::Moment;
use crate::postgres::{Connection, Error, Pipeline, Pool, Pooled, Reply, Statement};

#[async_trait]
pub trait Database: Send + Sync {
    async fn connect(self: Arc<Self>) -> Result<Box<dyn DatabaseConnection>, Error>;

    /// Like [`Self::connect`], for a statement that must not wait behind the others.
    async fn connect_urgently(self: Arc<Self>) -> Result<Box<dyn DatabaseConnection>, Error>;

    /// Ends every session, and with them their locks and settings.
    fn retire_all(&self);

    /// The outage that those who are waiting for a connection have met, if any.
    fn silence(&self, now: Moment) -> Option<String>;
}

#[async_trait]
pub trait DatabaseConnection: Send + Sync {
    /// If the future is dropped, the connection is fit only to be finished.
    async fn run_in(&mut self, pipeline: Pipeline<'_>, statement: &Statement) -> Result<Reply, Error>;

    fn is_busy(&self) -> bool;

    fn in_transaction(&self) -> bool;

    /// Gives it back. It fails if a statement is running and cannot be cancelled.
    async fn finish(self: Box<Self>) -> Result<(), Error>;
}

#[async_trait]
impl Database for Pool {
    async fn connect(self: Arc<Self>) -> Result<Box<dyn DatabaseConnection>, Error> {
        Ok(Box::new(self.get().await?))
    }

    async fn connect_urgently(self: Arc<Self>) -> Result<Box<dyn DatabaseConnection>, Error> {
        Ok(Box::new(self.get_reserved().await?))
    }

    fn retire_all(&self) {
        Pool::retire_all(self);
    }

    fn silence(&self, now: Moment) -> Option<String> {
        Pool::silence(self, now)
    }
}

#[async_trait]
impl DatabaseConnection for Pooled {
    async fn run_in(&mut self, pipeline: Pipeline<'_>, statement: &Statement) -> Result<Reply, Error> {
        Connection::run_in(self, pipeline, statement).await
    }

    fn is_busy(&self) -> bool {
        Connection::is_busy(self)
    }

    fn in_transaction(&self) -> bool {
        Connection::in_transaction(self)
    }

    async fn finish(self: Box<Self>) -> Result<(), Error> {
        Pooled::finish(*self).await
    }
}
