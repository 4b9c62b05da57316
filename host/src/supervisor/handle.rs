//! A loop before and after its start.

use std::sync::Arc;
use std::time::Duration;

use super::Handler;
use super::control::Control;
use super::driver::{self, Shared, Surroundings};
use super::subscription::{Broadcast, Events};
use crate::clock::Moment;
use crate::config::LoopSettings;
use crate::event::Emitter;
use crate::fleet::DatabaseLoad;
use crate::outcome::Failure;

/// A loop that is ready to start. A [`Host`](crate::Host) makes them.
#[must_use = "a loop does nothing until it is started"]
pub struct Loop(pub(crate) Running);

/// A loop that has been started. Clones steer the same loop, and dropping them all leaves it running.
#[derive(Clone)]
pub struct Running {
    pub(super) shared: Arc<Shared>,
    broadcast: Arc<Broadcast>,
    start: Arc<Start>,
}

/// Starts the lanes. It hides the handler's type, so that lanes call it directly and handles need no parameter.
type Start = dyn Fn(&Arc<Shared>) + Send + Sync;

/// How a loop ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// Every lane returned `done`, or `max-iterations` was reached with a success.
    Finished,
    /// It was asked to stop, and its running iterations finished.
    Stopped,
    /// It was asked to stop, and an iteration did not finish in time.
    CutOff,
    /// It reached `max-iterations`, and the last iteration to end had failed.
    LastFailed(Failure),
    /// It met a fatal failure or `max-failures`, as this says.
    GaveUp(String),
}

impl Loop {
    pub(crate) fn new<H: Handler>(
        surroundings: Arc<Surroundings>,
        events: Emitter,
        settings: Arc<LoopSettings>,
        handler: Arc<H>,
    ) -> Self {
        let broadcast = Arc::new(Broadcast::default());
        let control = Arc::new(Control::new(settings, events.with_sink(broadcast.clone())));
        let shared = Shared {
            surroundings,
            control,
            lanes: Default::default(),
            last: Default::default(),
            ending: Default::default(),
        };
        Self(Running {
            shared: Arc::new(shared),
            broadcast,
            start: Arc::new(move |shared| driver::start(shared, &handler)),
        })
    }

    /// Every event of the loop, from `started` on.
    pub fn subscribe(&self) -> Events {
        self.0.subscribe()
    }

    /// Starts the loop's lanes in the background.
    pub fn start(self) -> Running {
        (self.0.start)(&self.0.shared);
        self.0
    }
}

impl Running {
    /// The loop's events from now on.
    pub fn subscribe(&self) -> Events {
        self.broadcast.subscribe()
    }

    /// Starts no more iterations, and waits for those that are running.
    pub async fn stop(&self) -> Ending {
        self.drain(Moment::NEVER);
        self.ended().await
    }

    /// Like [`stop`](Self::stop), but cuts off what still runs after `timeout`.
    pub async fn stop_within(&self, timeout: Duration) -> Ending {
        self.drain(Moment::now() + timeout);
        self.ended().await
    }

    /// Waits for the loop to end.
    pub async fn ended(&self) -> Ending {
        let mut ending = self.shared.ending.subscribe();
        let ended = ending.wait_for(Option::is_some).await;
        ended.ok().and_then(|ending| ending.clone()).unwrap_or(Ending::Stopped)
    }

    /// Starts no more iterations on this host until [`resume`](Self::resume). Running ones finish.
    pub fn pause(&self) {
        self.set_paused(true);
    }

    /// Ends a pause, and restarts the loop if it has given up.
    pub fn resume(&self) {
        self.set_paused(false);
        self.revive();
    }

    /// Restarts the loop if it has given up.
    pub(crate) fn revive(&self) {
        let gave_up = |ending: &mut Option<Ending>| {
            ending.take_if(|ending| matches!(ending, Ending::GaveUp(_)) && self.shared.control.reopen()).is_some()
        };
        if self.shared.ending.send_if_modified(gave_up) {
            (self.start)(&self.shared);
        } else if self.has_given_up() && !self.is_draining() {
            // Its other lanes are still finishing.
            let this = self.clone();
            self.shared.surroundings.runtime.spawn(async move {
                this.ended().await;
                this.revive();
            });
        }
    }

    /// Runs one iteration as soon as a lane and a slot are free, even during a wait or a pause.
    pub fn trigger(&self) {
        self.shared.control.trigger();
    }

    /// Where to report the loop's use of its database, for throttling.
    pub fn database(&self) -> &DatabaseLoad {
        &self.shared.control.load
    }

    pub(crate) fn events(&self) -> &Emitter {
        &self.shared.control.events
    }

    pub(crate) fn settings(&self) -> Arc<LoopSettings> {
        self.shared.control.orders().0.settings
    }

    pub(crate) fn ending(&self) -> Option<Ending> {
        self.shared.ending.borrow().clone()
    }

    pub(crate) fn set_paused(&self, paused: bool) {
        if self.shared.control.orders().0.paused != paused {
            self.shared.control.amend(|orders| orders.paused = paused);
        }
    }

    pub(crate) fn drain(&self, cutoff: Moment) {
        self.shared.control.drain(cutoff);
    }

    /// Applies new settings from each lane's next iteration on.
    pub(crate) fn reconfigure(&self, settings: Arc<LoopSettings>) {
        self.shared.control.amend(|orders| {
            orders.settings = settings;
            if !orders.closed {
                self.shared.fit_gate(orders);
            }
        });
    }

    /// Completes as soon as the loop gives up or ends, which may be before its other lanes finish.
    pub(crate) async fn winding_down(&self) {
        let gave_up = async {
            while let (orders, version) = self.shared.control.orders()
                && orders.gave_up.is_none()
            {
                drop(orders);
                self.shared.control.changed_since(version).await;
            }
        };
        tokio::select! {
            () = gave_up => {}
            _ = self.ended() => {}
        }
    }

    /// Completes when an ended loop is started again.
    pub(crate) async fn restarted(&self) {
        drop(self.shared.ending.subscribe().wait_for(Option::is_none).await);
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.shared.control.orders().0.draining
    }

    pub(crate) fn has_given_up(&self) -> bool {
        self.shared.control.orders().0.gave_up.is_some()
    }
}
