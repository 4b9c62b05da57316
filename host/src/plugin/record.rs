//! Keeps the recording of an iteration that has failed.

use std::num::NonZeroU64;
use std::sync::Arc;

use super::code::Code;
use crate::capability::{Grants, InstanceContext};
use crate::clock::{Moment, Now};
use crate::event::EventKind;
use crate::policy::blame::{Evidence, Incident};
use crate::recording::FailedIteration;
use crate::scenario::{FirstContext, Time};
use crate::supervisor::Iteration;

/// An iteration whose call has ended, and whose outcome is yet to be known.
pub struct RecordedCall {
    pub instance: Arc<InstanceContext>,
    pub earlier_iterations: u64,
    pub ended: Moment,
}

impl RecordedCall {
    pub async fn keep_if_failed(self, code: &Code, grants: &Grants, iteration: &Iteration, evidence: &mut Evidence) {
        let Some((recorder, folder)) = self.instance.inputs.recorder().zip(grants.recordings()) else { return };
        let Err(failure) = evidence.judge() else { return recorder.discard() };
        let (clock, now) = (&iteration.clock, Now::read());
        let outage =
            |incident: &Incident| if let Incident::Outage(outage) = incident { Some(outage.clone()) } else { None };
        let failed = FailedIteration {
            notes: recorder.take(),
            env: self.instance.env.clone(),
            settings: grants.settings.clone(),
            plugin: code.origin.clone(),
            digest: code.digest.clone(),
            context: FirstContext {
                iteration: NonZeroU64::new(iteration.number()),
                lane: iteration.lane(),
                consecutive_failures: iteration.consecutive_failures(),
                scheduled_for: clock.scheduled_for().map(Time),
            },
            earlier_iterations: self.earlier_iterations,
            started: clock.started(),
            started_at: now.wall_at(clock.started()).unwrap_or(now.wall),
            took: self.ended.since(clock.started()),
            failure,
            outage: evidence.incidents.iter().find_map(outage),
        };
        match folder.keep(failed).await {
            Ok(path) => evidence.incidents.push(Incident::Recorded(path.to_string_lossy().into())),
            Err(error) if folder.is_first_trouble() => {
                clock.emit(EventKind::warning(format!(
                    "cannot keep recordings in {}: {error:#}",
                    folder.path.display()
                )));
            }
            Err(_) => {}
        }
    }
}
