//! A plugin as the handler of a scenario: it is told which iteration it is, and stopped where the script says.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::clock::Moment;
use crate::config::LoopSettings;
use crate::outcome::{Failure, Outcome, Reason};
use crate::plugin::{CallContext, KeptInstance, Plugin};
use crate::policy::blame::{Evidence, Incident};
use crate::script::Script;
use crate::supervisor::{Handler, Iteration};

const KILLED: &str = "killed by --kill-everywhere";
/// A loop that makes this many iterations with no wait between them would never come to the end of a span.
const MAX_AT_ONE_INSTANT: usize = 100_000;
const MAX_ITERATIONS: usize = 5_000_000;

pub struct ScriptedPlugin {
    pub plugin: Plugin,
    pub script: Arc<Script>,
    pub tally: Arc<Tally>,
}

/// What a run and its handler share.
#[derive(Default)]
pub struct Tally {
    iterations: Mutex<Vec<(Duration, Outcome)>>,
    has_grown: Notify,
    /// It holds the loop, so it is let go at the end.
    stop: Mutex<Option<Arc<dyn Fn() + Send + Sync>>>,
}

impl Handler for ScriptedPlugin {
    type Kept = KeptInstance;

    fn settings(&self) -> &Arc<LoopSettings> {
        self.plugin.settings()
    }

    fn digest(&self) -> Option<&str> {
        self.plugin.digest()
    }

    fn default_watchdog(&self) -> Duration {
        self.plugin.default_watchdog()
    }

    async fn iterate(&self, kept: &mut KeptInstance, iteration: &Iteration) -> Outcome {
        let (script, number) = (&self.script, self.script.begin_iteration());
        let stops = script.scenario.fault.iter().filter(|fault| fault.is_stop());
        for stop in stops.filter(|stop| stop.iteration.is_some_and(|at| at.get() == number)) {
            self.tally.stop_after(stop.after.unwrap_or_default().0);
        }
        let recorded = script.scenario.recorded.as_ref().filter(|_| script.options.follows_steps && number == 1);
        let call = async {
            let outcome = self.plugin.call(kept, &iteration.clock, self.context(iteration, number)).await;
            if let Some(recorded) = recorded {
                script.advance_to(recorded.took.0, &iteration.clock).await;
            }
            outcome
        };
        // The recorded host stopped it for reasons of its own, which this one does not have.
        let stopped_by_host = async {
            let Some(end) = recorded.filter(|end| matches!(end.reason, Reason::Shutdown | Reason::LeaseLost)) else {
                return std::future::pending().await;
            };
            (script.start.moment + end.took.0).reached().await;
            Failure::new(end.reason, &end.message)
        };
        let outcome = tokio::select! {
            biased;
            () = script.until_killed() => None,
            failure = stopped_by_host => Some(Err(failure)),
            outcome = call => Some(outcome),
        };
        if script.first_unanswered().is_some() {
            return std::future::pending().await;
        }
        let has_survived = |outcome: &Outcome| !script.is_killed() && (outcome.is_err() || !script.kills_at_end());
        outcome.filter(has_survived).unwrap_or_else(|| Err(Failure::new(Reason::LeaseLost, KILLED)))
    }

    fn end_iteration<'a>(
        &'a self,
        kept: &'a mut KeptInstance,
        iteration: &'a Iteration,
        evidence: &'a mut Evidence,
    ) -> Option<BoxFuture<'a, ()>> {
        Some(Box::pin(async move {
            if let Some(work) = self.plugin.end_iteration(kept, iteration, evidence) {
                work.await;
            }
            let (script, mut iterations) = (&self.script, self.tally.iterations.lock());
            if let Some(recorded) =
                script.scenario.recorded.as_ref().filter(|_| script.options.follows_steps && iterations.is_empty())
            {
                // A script's databases are never away for as long, or in the same words.
                evidence.incidents.retain(|incident| !matches!(incident, Incident::Outage(_)));
                evidence.incidents.extend(recorded.outage.clone().map(Incident::Outage));
            }
            if !evidence.returned.as_ref().is_err_and(|failure| failure.message == KILLED) {
                iterations.push((iteration.clock.started().since(script.start.moment), evidence.judge()));
                self.tally.has_grown.notify_one();
            }
        }))
    }
}

impl ScriptedPlugin {
    fn context(&self, iteration: &Iteration, number: u64) -> CallContext {
        let first = &self.script.scenario.context;
        let has_only_failed = u64::from(iteration.consecutive_failures()) + 1 >= number;
        let earlier_failures = if has_only_failed { first.consecutive_failures } else { 0 };
        CallContext {
            iteration: first.iteration.map_or(1, Into::into).saturating_add(iteration.number() - 1),
            lane: first.lane.saturating_add(iteration.lane()),
            consecutive_failures: earlier_failures.saturating_add(iteration.consecutive_failures()),
        }
    }
}

impl Tally {
    pub fn on_stop(&self, stop: impl Fn() + Send + Sync + 'static) {
        *self.stop.lock() = Some(Arc::new(stop));
    }

    pub fn stop_after(&self, wait: Duration) {
        let Some(stop) = self.stop.lock().clone() else { return };
        if wait < Duration::from_millis(1) {
            return stop();
        }
        let at = Moment::now() + wait;
        tokio::spawn(async move {
            at.reached().await;
            stop();
        });
    }

    /// Says why a scenario is given up.
    pub async fn until_runaway(&self, has_span: bool) -> String {
        loop {
            self.has_grown.notified().await;
            let all = self.iterations.lock();
            let start_of = |back: usize| all.iter().nth_back(back).map(|(start, _)| *start);
            if has_span && start_of(MAX_AT_ONE_INSTANT).is_some_and(|start| start_of(0) == Some(start)) {
                return format!(
                    "{MAX_AT_ONE_INSTANT} iterations ran with no wait; give iterations in the place of for, or an answer that ends the work"
                );
            } else if all.len() > MAX_ITERATIONS {
                return format!("it has more than {MAX_ITERATIONS} iterations; make the scenario shorter");
            }
        }
    }

    pub fn finish(&self) -> Vec<(Duration, Outcome)> {
        *self.stop.lock() = None;
        std::mem::take(&mut self.iterations.lock())
    }
}
