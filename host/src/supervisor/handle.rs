//! A loop before and after its start.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::driver::{AnyDriver, Driver};
use super::handler::Handler;
use super::status::{self, RecentIteration, Status};
use super::subscription::Events;
use crate::clock::{Moment, Now};
use crate::event::Emitter;
use crate::fleet::DatabaseLoad;
use crate::lifecycle::{Command, Ending, SavedLoopState, View};
use crate::notified;

/// A loop that is ready to start. A [`Host`](crate::Host) makes them.
#[derive(Debug)]
#[must_use = "a loop does nothing until it is started"]
pub struct Loop(Running);

/// A loop that has been started. Clones steer the same loop, and dropping them all leaves it running.
#[derive(Clone)]
pub struct Running {
    driver: Arc<dyn AnyDriver>,
    /// Shared by the handles that a program was given, and not by the host's own.
    _owner: Option<Arc<Owner>>,
}

/// Lets the host forget the loop, once it has ended and the program can no longer resume it.
struct Owner(Arc<dyn AnyDriver>);

impl Loop {
    pub(crate) fn new(Running { driver, .. }: &Running) -> Self {
        Self(Running { driver: driver.clone(), _owner: Some(Arc::new(Owner(driver.clone()))) })
    }

    /// Every event of the loop, from `started` on.
    pub fn subscribe(&self) -> Events {
        self.0.subscribe()
    }

    /// Starts the loop's lanes in the background.
    pub fn start(self) -> Running {
        self.0.command(Command::Start);
        self.0
    }
}

impl Running {
    /// The loop's events from now on.
    pub fn subscribe(&self) -> Events {
        self.driver.channels().broadcast.subscribe()
    }

    /// What the loop is doing now, and why.
    pub fn status(&self) -> Status {
        Status::new(Now::read(), self.driver.snapshot(), self.driver.channels().context.iterations.started())
    }

    /// Starts no more iterations, and waits for those that are running.
    pub async fn stop(&self) -> Ending {
        self.command(Command::Drain(Moment::NEVER));
        self.ended().await
    }

    /// Like [`stop`](Self::stop), but cuts off what still runs after `timeout`.
    pub async fn stop_within(&self, timeout: Duration) -> Ending {
        self.command(Command::Drain(Moment::now() + timeout));
        self.ended().await
    }

    /// Waits for the loop to end.
    pub async fn ended(&self) -> Ending {
        let channels = self.driver.channels();
        notified::until(&channels.stage_changed, || channels.ending.lock().clone()).await
    }

    /// Starts no more iterations on this host until [`resume`](Self::resume). Running ones finish.
    pub fn pause(&self) {
        self.command(Command::SetPaused(true));
    }

    /// Ends a pause, and restarts the loop if it has given up.
    pub fn resume(&self) {
        self.command(Command::Resume);
    }

    /// Runs one iteration as soon as a lane and a slot are free, even during a wait or a pause.
    pub fn trigger(&self) {
        self.command(Command::Trigger);
    }

    /// Says that there may be new work. It ends a wait for `wait-time`, or the one that a running iteration leads to.
    /// Unlike [`Self::trigger`], it passes no pause, backoff or `Next::After`, and a scheduled loop ignores it.
    pub fn wake(&self) {
        self.command(Command::Wake);
    }

    /// Where to report the loop's use of its database, for throttling.
    pub fn database(&self) -> &DatabaseLoad {
        &self.driver.channels().context.load
    }

    pub(crate) fn of<H: Handler>(driver: &Arc<Driver<H>>) -> Self {
        Self { driver: driver.clone(), _owner: None }
    }

    pub(crate) fn command(&self, command: Command) {
        self.driver.clone().command(command);
    }

    pub(crate) fn recall(&self, memory: SavedLoopState) {
        self.driver.clone().recall(memory);
    }

    pub(crate) fn events(&self) -> &Emitter {
        &self.driver.channels().context.events
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.driver.channels().ending.lock().is_some()
    }

    pub(crate) fn view(&self) -> View {
        self.driver.snapshot().view
    }

    /// The latest iterations over all lanes, oldest first.
    pub(crate) fn recent(&self) -> Vec<RecentIteration> {
        status::recent(Now::read(), &self.driver.snapshot().records)
    }

    /// Whether a handler is still running this long after it should have been stopped.
    pub(crate) fn is_overdue_by(&self, margin: Duration) -> bool {
        self.driver.earliest_deadline() + margin < Moment::now()
    }
}

impl fmt::Debug for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Running").field("name", &self.events().loop_name()).finish_non_exhaustive()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.clone().command(Command::Disown);
    }
}
