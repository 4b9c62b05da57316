//! A lane's wait for its next iteration: pause, time or schedule, then a slot.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::control::{Control, Orders};
use super::record::{Activity, LaneRecord};
use crate::clock::Moment;
use crate::fleet::{Gate, Run, Slot};
use crate::policy::schedule::{Advice, MAX_LATENESS, Timetable};

/// When a lane wants its next iteration.
#[derive(Clone, Copy, Debug)]
pub enum Due {
    /// At once, or at the first scheduled time.
    First,
    /// `wait-time` after this moment, or at the next scheduled time.
    Rest(Moment),
    /// At this moment, as part of the same run.
    At(Moment),
    Now,
}

pub struct Turns {
    pub orders: Orders,
    pub due: Due,
    control: Arc<Control>,
    record: Arc<LaneRecord>,
    version: Option<u64>,
    triggered: bool,
    timetable: Timetable,
    /// A scheduled time that has come, and has not been claimed from the fleet yet.
    unclaimed: Option<Timestamp>,
    run: Option<Run>,
    /// How long after its time a run may still be claimed.
    claim_patience: Duration,
    slotless: Option<TaskTrackerToken>,
}

/// The lane is to end, because the loop has, or because it now has fewer lanes.
pub struct Dismissed;

impl Turns {
    pub fn new(control: Arc<Control>, record: Arc<LaneRecord>, lease: Duration) -> Self {
        let (orders, _) = control.orders();
        Self {
            orders,
            due: Due::First,
            control,
            record,
            version: None,
            triggered: false,
            timetable: Timetable::default(),
            unclaimed: None,
            run: None,
            claim_patience: MAX_LATENESS.unsigned_abs() + lease,
            slotless: None,
        }
    }

    /// Whether the next iteration may start with no waiting and no slot.
    #[inline]
    pub fn is_clear(&self) -> bool {
        self.is_due() && self.orders.gate.is_none()
    }

    /// Whether nothing but a slot stands before the next iteration.
    #[inline]
    fn is_due(&self) -> bool {
        matches!(self.due, Due::Now)
            && self.version == Some(self.control.version())
            && !self.orders.paused
            && self.run.is_none()
    }

    pub async fn next(&mut self) -> Result<Option<Slot>, Dismissed> {
        loop {
            let version = self.follow_orders()?;
            if !self.is_due() {
                let control = self.control.clone();
                tokio::select! {
                    biased;
                    () = Box::pin(self.wait()) => {}
                    () = control.changed_since(version) => continue,
                }
            }
            let slot = match &self.orders.gate {
                None => None,
                Some(gate) => tokio::select! {
                    biased;
                    slot = self.slot(gate) => Some(slot),
                    () = self.control.changed_since(version) => continue,
                },
            };
            if self.run.as_ref().is_some_and(Run::is_lost) {
                self.rest(Moment::now());
            } else if self.control.version() == version {
                self.triggered = false;
                return Ok(slot);
            }
        }
    }

    /// Ends the run. The next begins after `wait-time`, or at the next scheduled time.
    #[inline]
    pub fn rest(&mut self, since: Moment) {
        let settings = &self.orders.settings;
        self.run = None;
        self.due =
            if settings.wait_time.is_zero() && settings.schedule.is_none() { Due::Now } else { Due::Rest(since) };
    }

    async fn slot(&self, gate: &Arc<dyn Gate>) -> Slot {
        let deferred = || self.record.set_activity(Activity::Deferred);
        if !self.control.slotless.is_empty() {
            deferred();
            self.control.slotless.wait().await;
        }
        Slot::acquire(gate, deferred).await
    }

    fn follow_orders(&mut self) -> Result<u64, Dismissed> {
        if let Some(version) = self.version.filter(|seen| *seen == self.control.version()) {
            return Ok(version);
        }
        let (orders, version) = self.control.orders();
        let (old, new) = (&self.orders.settings, &orders.settings);
        if orders.closed || self.record.watch.lane >= new.lanes() {
            return Err(Dismissed);
        }
        let rescheduled = old.schedule != new.schedule || old.timezone != new.timezone;
        let ends_run = new.schedule.is_some() && (old.schedule.is_none() || orders.paused);
        self.slotless = orders.gate.is_none().then(|| self.control.slotless.token());
        (self.orders, self.version) = (orders, Some(version));
        if rescheduled || ends_run {
            self.timetable.skip();
            self.unclaimed = None;
        }
        if ends_run {
            self.rest(Moment::now());
        }
        self.triggered |= self.control.take_trigger();
        Ok(version)
    }

    /// Waits until the lane is due. Dropping the future loses nothing.
    async fn wait(&mut self) {
        loop {
            if self.orders.paused && !self.triggered {
                self.record.set_activity(Activity::Paused);
                std::future::pending().await
            }
            let until = match self.due {
                Due::First | Due::Rest(_) if self.orders.settings.schedule.is_some() => {
                    if !self.claim_next_run().await {
                        continue;
                    }
                    Moment::ZERO
                }
                Due::First | Due::Now => Moment::ZERO,
                Due::Rest(since) => since + self.orders.settings.wait_time,
                Due::At(moment) => moment,
            };
            if !self.triggered {
                self.record.set_activity(Activity::Waiting(until));
                until.reached().await;
            }
            self.due = Due::Now;
            return;
        }
    }

    /// Takes one step toward a scheduled run, and says whether this lane now has one.
    async fn claim_next_run(&mut self) -> bool {
        let settings = self.orders.settings.clone();
        let Some(schedule) = &settings.schedule else { return true };
        let now = Timestamp::now();
        let time = match self.unclaimed.or(self.triggered.then_some(now)) {
            Some(time) => time,
            None => match self.timetable.advise(schedule, &settings.timezone, now) {
                Advice::Run(time) => time,
                Advice::Sleep { nap, until } => {
                    self.record.set_activity(Activity::Scheduled(until));
                    tokio::time::sleep(nap).await;
                    return false;
                }
            },
        };
        self.timetable.skip();
        let Some(gate) = &self.orders.gate else { return true };

        // With Redis away, a claim may wait. It is worth making until the time is missed, or the next comes.
        self.unclaimed = Some(time);
        self.record.set_activity(Activity::Deferred);
        let next = schedule.next_after(time, &settings.timezone).unwrap_or(Timestamp::MAX);
        let give_up = time.checked_add(self.claim_patience).map_or(next, |missed| missed.min(next));
        let patience = give_up.duration_since(now).try_into().unwrap_or_default();
        let claim = tokio::time::timeout(patience, Run::claim(gate, time)).await;
        self.unclaimed = (claim.is_err() && give_up == next).then_some(next);
        self.run = claim.ok().flatten();
        self.triggered &= self.run.is_some();
        self.run.is_some()
    }
}
