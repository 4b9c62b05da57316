//! A plugin as a loop's handler, and when a lane's instance is replaced.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture};
use tokio::sync::OwnedSemaphorePermit;
use wasmtime::PoolConcurrencyLimitError;

use super::code::Code;
use super::diagnose;
use super::frames::frames;
use super::instance::{self, CallContext, LiveInstance};
use super::program::Kind;
use super::record::RecordedCall;
use super::traced::TracedIteration;
use crate::binary::Binary;
use crate::capability::{Grants, Sandbox};
use crate::clock::Moment;
use crate::config::{Instance, LoopSettings, Secret};
use crate::event::{Emitter, EventKind};
use crate::outcome::{Outcome, Reason};
use crate::policy::blame::{Evidence, Incident};
use crate::supervisor::{Handler, Iteration, IterationClock};
use crate::traces::Tracer;

pub struct Plugin {
    pub code: Arc<Code>,
    pub grants: Arc<Grants>,
    /// The secrets in files that its iterations depend on.
    secrets: Arc<[Secret]>,
    /// Higher for each one that is made.
    version: u64,
    tracer: Option<Tracer>,
}

#[derive(Default)]
pub struct KeptInstance {
    instance: Option<Box<LiveInstance>>,
    /// Its leave to have a fresh instance, where lanes take turns.
    turn: Option<OwnedSemaphorePermit>,
    /// The instance's last call returned, so that it can be called again.
    has_returned: bool,
    /// The pool could not hold this lane's instance.
    on_demand: bool,
    traced: Option<Box<TracedIteration>>,
}

impl Handler for Plugin {
    type Kept = KeptInstance;

    #[inline]
    fn settings(&self) -> &Arc<LoopSettings> {
        &self.grants.settings
    }

    fn digest(&self) -> Option<&str> {
        Some(&self.code.digest)
    }

    fn take_file(&self) -> Option<Arc<Binary>> {
        self.code.take_file()
    }

    fn default_watchdog(&self) -> Duration {
        self.code.kind.default_watchdog()
    }

    fn with_code_of(&self, other: &Self) -> Option<Self> {
        // Whether code counts fuel is settled when it is compiled.
        let fits = other.code.metered == self.code.metered && other.code.check(self.settings()).is_ok();
        fits.then(|| Self::new(other.code.clone(), self.grants.clone(), self.secrets.clone(), self.tracer.clone()))
    }

    #[inline]
    fn prepare<'a>(&'a self, kept: &'a mut KeptInstance, events: &'a Emitter) -> Option<BoxFuture<'a, ()>> {
        let turns = if self.settings().instance == Instance::Fresh { self.code.fresh_turns.get() } else { None };
        let Some(turns) = turns else { return self.refresh_secrets(events) };
        Some(Box::pin(async move {
            kept.turn = turns.clone().acquire_owned().await.ok();
            OptionFuture::from(self.refresh_secrets(events)).await;
        }))
    }

    #[inline]
    fn iterate(&self, kept: &mut KeptInstance, iteration: &Iteration) -> impl Future<Output = Outcome> + Send {
        let context = CallContext {
            iteration: iteration.number(),
            lane: iteration.lane(),
            consecutive_failures: iteration.consecutive_failures(),
        };
        self.call(kept, &iteration.clock, context)
    }

    #[inline]
    fn end_iteration<'a>(
        &'a self,
        kept: &'a mut KeptInstance,
        iteration: &'a Iteration,
        evidence: &'a mut Evidence,
    ) -> Option<BoxFuture<'a, ()>> {
        let Some(instance) = &mut kept.instance else {
            kept.turn = None;
            kept.end_trace(evidence);
            return None;
        };
        instance.store.data().flush_output();
        if self.code.metered {
            let used = self.grants.settings.fuel.saturating_sub(instance.store.get_fuel().unwrap_or(0));
            self.grants.resources.usage.fuel.fetch_add(used, Relaxed);
        }
        if !kept.has_returned {
            evidence.incidents.extend(instance.stopped_at().and_then(|at| frames(&at)).map(Incident::StoppedAt));
        }
        let sandbox = instance.store.data();
        let recorder = sandbox.instance.inputs.recorder();
        if !sandbox.has_effects() && (recorder.is_none() || evidence.plain_success().is_some()) {
            recorder.inspect(|recorder| recorder.discard());
            self.keep_if_sound(kept, evidence, true);
            kept.end_trace(evidence);
            return None;
        }
        let recorded = recorder.map(|_| RecordedCall {
            instance: sandbox.instance.clone(),
            earlier_iterations: instance.calls.saturating_sub(1),
            ended: Moment::now(),
        });
        Some(Box::pin(async move {
            let Some(instance) = &mut kept.instance else { return };
            let sandbox = instance.store.data_mut();
            let nothing_undone = sandbox.end_iteration(evidence).await;
            if sandbox.is_short_of_handles() {
                kept.instance = None;
            }
            self.keep_if_sound(kept, evidence, nothing_undone);
            if let Some(recorded) = recorded {
                Box::pin(recorded.keep_if_failed(&self.code, &self.grants, iteration, evidence)).await;
            }
            kept.end_trace(evidence);
        }))
    }
}

impl KeptInstance {
    #[inline]
    fn end_trace(&mut self, evidence: &Evidence) {
        if let Some(traced) = self.traced.take() {
            traced.end(&evidence.judge());
        }
    }
}

impl Plugin {
    pub fn new(code: Arc<Code>, grants: Arc<Grants>, secrets: Arc<[Secret]>, tracer: Option<Tracer>) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self { code, grants, secrets, tracer, version: MADE.fetch_add(1, Relaxed) + 1 }
    }

    #[inline]
    pub async fn call(&self, kept: &mut KeptInstance, clock: &Arc<IterationClock>, context: CallContext) -> Outcome {
        let Self { code, grants, version, .. } = self;
        kept.has_returned = false;
        if let Some(tracer) = &self.tracer {
            kept.traced = Some(TracedIteration::begin(tracer, &grants.settings.name, clock, context));
        }
        if kept.instance.as_ref().is_some_and(|instance| instance.store.data().is_stale()) {
            kept.instance = None;
        }
        if let Some(instance) = &kept.instance {
            for is_stale in instance.store.data().staleness_probes() {
                if is_stale.await {
                    kept.instance = None;
                }
            }
        }
        loop {
            let pooled = code.pooled.as_ref().filter(|_| !kept.on_demand);
            let program = pooled.unwrap_or(&code.on_demand);
            let instance = match &mut kept.instance {
                Some(instance) => instance,
                none => {
                    let sandbox = Box::pin(Sandbox::new(grants, *version, code.kind != Kind::Handler, clock)).await?;
                    none.insert(Box::new(LiveInstance::new(program, sandbox, clock.clone())))
                }
            };
            if code.metered {
                instance.store.set_fuel(grants.settings.fuel).map_err(anyhow::Error::from)?;
            }
            if let Some(traced) = &mut kept.traced {
                traced.attach(instance);
            }
            match instance.call(program, clock, context).await {
                Ok(returned) => {
                    kept.has_returned = true;
                    return instance::outcome(returned);
                }
                Err(error) if pooled.is_some() && error.is::<PoolConcurrencyLimitError>() => {
                    kept.instance = None;
                    kept.on_demand = true;
                }
                Err(error) => {
                    return diagnose::outcome(&error, &instance.store.data().flush_output(), &grants.settings);
                }
            }
        }
    }

    #[inline]
    fn refresh_secrets<'a>(&'a self, events: &'a Emitter) -> Option<BoxFuture<'a, ()>> {
        self.secrets.first()?;
        let warn = || {
            self.secrets
                .iter()
                .filter_map(Secret::take_warning)
                .for_each(|warning| events.emit(EventKind::warning(warning)))
        };
        // Each is asked, so that all are read at once.
        if self.secrets.iter().filter(|secret| secret.is_stale()).count() == 0 {
            warn();
            return None;
        }
        Some(Box::pin(async move {
            for secret in &*self.secrets {
                secret.current().await;
            }
            warn();
        }))
    }

    /// An instance is kept only if it returned, and all that it believes it did has happened.
    #[inline]
    fn keep_if_sound(&self, kept: &mut KeptInstance, evidence: &Evidence, nothing_undone: bool) {
        let is_sound = kept.has_returned
            && nothing_undone
            && (evidence.plain_success().is_some()
                || evidence.judge().err().is_none_or(|failure| failure.reason == Reason::Error));
        if !is_sound || self.grants.settings.instance == Instance::Fresh {
            kept.instance = None;
            kept.turn = None;
            kept.on_demand = false;
        }
    }
}
