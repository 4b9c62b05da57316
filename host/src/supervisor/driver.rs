//! The life of a loop: it keeps as many lanes going as the settings ask for, and says how they ended.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::Handler;
use super::control::{Control, Orders};
use super::handle::Ending;
use super::iteration::Watch;
use super::lane::{Lane, LaneEnd};
use super::record::{Activity, LaneRecord, Last};
use crate::config::HostSettings;
use crate::event::{EventKind, Started};
use crate::fleet::{Fleet, Member, Terms};
use crate::outcome::Reason;

/// What all the loops of a host have in common.
pub struct Surroundings {
    pub host: HostSettings,
    pub fleet: Arc<dyn Fleet>,
    /// Runs lanes.
    pub runtime: Handle,
}

/// Everything about a loop that does not depend on its handler's type.
pub struct Shared {
    pub surroundings: Arc<Surroundings>,
    pub control: Arc<Control>,
    /// Every lane that the loop has had, so that counts never go down.
    pub lanes: Mutex<Vec<Arc<LaneRecord>>>,
    pub last: Last,
    pub ending: watch::Sender<Option<Ending>>,
}

impl Shared {
    /// Joins, amends or leaves the fleet, as the settings in `orders` require.
    pub fn fit_gate(&self, orders: &mut Orders) {
        let terms = Terms::of(&orders.settings, &self.surroundings.host);
        match (&orders.gate, terms) {
            (Some(gate), Some(terms)) => gate.amend(terms),
            (None, Some(terms)) => {
                let member = Member {
                    name: orders.settings.name.clone(),
                    events: self.control.events.clone(),
                    load: self.control.load.clone(),
                };
                orders.gate = Some(self.surroundings.fleet.join(member, terms));
            }
            (_, None) => leave_fleet(orders),
        }
    }

    fn record_of(&self, lane: u32) -> Arc<LaneRecord> {
        let mut lanes = self.lanes.lock();
        for lane in lanes.len() as u32..=lane {
            lanes.push(Arc::new(LaneRecord::new(Watch::new(self.control.clone(), lane))));
        }
        lanes[lane as usize].clone()
    }
}

/// Reports the start, and runs the loop in the background.
pub fn start<H: Handler>(shared: &Arc<Shared>, handler: &Arc<H>) {
    let (Orders { settings, .. }, _) = shared.control.orders();
    shared.control.events.emit(EventKind::Started(Box::new(Started {
        digest: handler.digest(),
        concurrency: settings.lanes(),
        max_failures: settings.max_failures,
        watchdog: settings.watchdog.unwrap_or_else(|| handler.prepare(&mut H::Lane::default())),
        max_iteration_time: settings.max_iteration_time,
        min_iteration_time: settings.min_iteration_time,
        wait_time: settings.wait_time,
        wait_time_after_fail: settings.pacing().first_wait_after_failure(),
        max_backoff: settings.max_backoff,
        schedule: settings.schedule.as_ref().map(ToString::to_string),
    })));
    shared.control.amend(|orders| shared.fit_gate(orders));
    shared.surroundings.runtime.spawn(drive(shared.clone(), handler.clone()));
}

async fn drive<H: Handler>(shared: Arc<Shared>, handler: Arc<H>) {
    let control = &shared.control;
    let mut tasks = JoinSet::new();
    let (mut vacant, mut known) = (Vec::new(), 0);
    loop {
        let (orders, version) = control.orders();
        let lanes = orders.settings.lanes();
        vacant.extend(known..lanes);
        known = known.max(lanes);
        if !orders.closed {
            for number in vacant.extract_if(.., |number| *number < lanes) {
                let record = shared.record_of(number);
                record.set_activity(Activity::Busy);
                let (shared, handler) = (shared.clone(), handler.clone());
                tasks.spawn(async move {
                    let end = Lane::new(shared, handler, record.clone()).run().await;
                    record.set_activity(Activity::Ended);
                    (number, end)
                });
            }
        }
        drop(orders);
        tokio::select! {
            ended = tasks.join_next() => match ended {
                Some(Ok((number, LaneEnd::Dismissed))) if !control.orders().0.closed => vacant.push(number),
                Some(Ok(_)) => {}
                Some(Err(error)) => control.give_up(format!("a lane broke down: {error}"), shared.surroundings.host.graceful_shutdown_timeout),
                None => break,
            },
            () = control.changed_since(version) => {}
        }
    }

    let orders = control.amend(|orders| {
        orders.closed = true;
        leave_fleet(orders);
        orders.clone()
    });
    let ending = ending(&shared, &orders);
    if let Ending::GaveUp(why) = &ending {
        control.events.emit(EventKind::GaveUp { message: why.clone() });
    }
    control.events.emit(EventKind::Stopped { iterations: control.iterations() });
    shared.ending.send_replace(Some(ending));
}

fn leave_fleet(orders: &mut Orders) {
    if let Some(gate) = orders.gate.take() {
        gate.leave();
    }
}

fn ending(shared: &Shared, orders: &Orders) -> Ending {
    let most = orders.settings.max_iterations;
    let exhausted = most > 0 && shared.control.iterations() >= most;
    let last_failure =
        shared.last.failure().filter(|last| shared.last.latest_failed() && last.failure.reason != Reason::Shutdown);
    let cut_off = shared.last.take_cut_off();
    match (&orders.gave_up, last_failure) {
        (Some(why), _) => Ending::GaveUp(why.to_string()),
        (None, Some(last)) if exhausted => Ending::LastFailed(last.failure.clone()),
        _ if cut_off => Ending::CutOff,
        _ if orders.draining => Ending::Stopped,
        _ => Ending::Finished,
    }
}
