//! Iterations that start and end as a lane would have them.

use std::time::Duration;

use super::{RunningIteration, World};
use crate::lifecycle::simulation::invariants::FleetActivity;
use crate::lifecycle::simulation::versions::FakeVersion;
use crate::lifecycle::{EndedIteration, Input, Permit};
use crate::outcome::{Failure, Next, Reason};

impl World {
    pub(super) fn end_iteration(&mut self, index: usize, place: usize) {
        let host = &mut self.hosts[index];
        let RunningIteration { mut permit, .. } = host.iterations.swap_remove(place);
        let outcome = match host.deadline(&permit) {
            (deadline, reason) if self.now >= deadline => Err(Failure::new(reason, "stopped")),
            _ if self.is_calm => Ok(Next::Wait),
            _ => permit.version.outcome(&mut self.random),
        };
        host.load.time += Duration::from_millis(self.random.u64(..600));
        host.has_succeeded |= outcome.is_ok();
        host.expected.ended(self.now, &permit, &outcome);
        if outcome.as_ref().is_err_and(|failure| failure.reason == Reason::LeaseLost) {
            self.milestones.insert("lease lost");
        }
        if outcome.as_ref().is_ok_and(|next| permit.may_repeat(*next, host.machine.signals().revision))
            && let Some(number) = host.machine.iterations().next(permit.version.settings.max_iterations)
        {
            self.milestones.insert("repeated without a report");
            permit.number = number;
            return self.start_iteration(index, permit);
        }
        let was_told_to_stop = host.machine.signals().stop_requested && self.random.bool();
        self.give(
            index,
            Input::Ended(EndedIteration {
                permit,
                outcome,
                end: self.now,
                retry_after: Duration::ZERO,
                was_told_to_stop,
            }),
        );
    }

    pub(super) fn start_iteration(&mut self, index: usize, permit: Permit<FakeVersion>) {
        self.print(index, &permit);
        let all =
            || self.hosts.iter().enumerate().flat_map(|(at, host)| host.iterations.iter().map(move |one| (at, one)));
        let counted_iterations = all().filter(|(at, one)| one.permit.has_slot || *at == index).count();
        let is_in_a_run_elsewhere = all().any(|(at, one)| at != index && one.permit.scheduled_for.is_some());
        let rate = permit.version.settings.rate;
        self.rated_starts.retain(|start| rate.is_some_and(|rate| *start + rate.span > self.now));
        let starts_in_span = self.rated_starts.len();
        if self.now >= self.ledger_opens && self.hosts.iter().all(|host| host.file.settings.rate.is_some()) {
            self.rated_starts.push(self.now);
        }
        let host = &mut self.hosts[index];
        let reached = [
            (rate.is_some_and(|rate| rate.count as usize == starts_in_span + 1), "rate reached"),
            (
                permit.version.settings.limit.is_some_and(|limit| limit.get() as usize == counted_iterations + 1),
                "limit reached",
            ),
            (permit.scheduled_for.is_some(), "scheduled run"),
            (host.expected.paused, "triggered in a pause"),
        ];
        self.milestones.extend(reached.into_iter().filter_map(|(is_reached, name)| is_reached.then_some(name)));
        host.expected.started(
            self.now,
            &permit,
            FleetActivity { counted_iterations, is_in_a_run_elsewhere, starts_in_span },
        );

        let takes = if self.is_calm { Duration::from_secs(2) } else { self.millis(&[1, 300, 1000, 6000]) };
        let (returns, lateness) = (self.now + takes, self.millis(&[0, 500]));
        self.hosts[index].iterations.push(RunningIteration { permit, returns, lateness });
    }
}
