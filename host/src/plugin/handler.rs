//! A plugin as a loop's handler: which version each lane runs, and when its instance is replaced.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use wasmtime::PoolConcurrencyLimitError;

use super::code::Code;
use super::instance::{self, Instance};
use super::program::Program;
use super::{diagnose, ticker};
use crate::capability::{Grants, Sandbox};
use crate::config;
use crate::event::EventKind;
use crate::outcome::{Failure, Outcome, Reason};
use crate::policy::probation::{Probation, Verdict};
use crate::supervisor::{Handler, Iteration};

pub struct Plugin(Mutex<Deployment>);

struct Deployment {
    current: Arc<Version>,
    /// While the current code is on probation: its record, and the last code that passed.
    trial: Option<(Probation, Arc<Code>)>,
    /// The digest of the code that was last rolled back.
    barred: Option<String>,
}

struct Version {
    code: Arc<Code>,
    grants: Arc<Grants>,
    on_trial: AtomicBool,
    replaced: AtomicBool,
}

#[derive(Default)]
pub struct Lane {
    version: Option<Arc<Version>>,
    instance: Option<Box<Instance>>,
    /// The instance can be called again: it returned, and nothing that it believes it did was undone.
    intact: bool,
    /// The pool could not hold this lane's instance.
    on_demand: bool,
}

impl Plugin {
    pub fn new(code: Arc<Code>, grants: Arc<Grants>) -> Self {
        Self(Mutex::new(Deployment { current: Version::new(code, grants, false), trial: None, barred: None }))
    }

    pub fn code(&self) -> Arc<Code> {
        self.0.lock().current.code.clone()
    }

    pub fn grants(&self) -> Arc<Grants> {
        self.0.lock().current.grants.clone()
    }

    pub fn barred_digest(&self) -> Option<String> {
        self.0.lock().barred.clone()
    }

    /// Uses this code and these grants from each lane's next iteration on.
    pub fn deploy(&self, code: Arc<Code>, grants: Arc<Grants>) {
        let mut deployment = self.0.lock();
        let running = deployment.current.code.clone();
        if code.digest != running.digest {
            let proven = deployment.trial.take().map_or(running, |(_, proven)| proven);
            (deployment.trial, deployment.barred) = (Some((Probation::default(), proven)), None);
        }
        // Code that was compiled without metering cannot obey a new `fuel` setting.
        deployment.trial.take_if(|(_, proven)| {
            !grants.settings.rollback || proven.digest == code.digest || proven.metered != code.metered
        });
        deployment.switch_to(code, grants);
    }

    #[inline]
    fn conclude(&self, lane: &mut Lane, succeeded: bool) {
        let Some(version) = &lane.version else { return };
        if !lane.intact || version.grants.settings.instance == config::Instance::Fresh {
            lane.instance = None;
        }
        if succeeded && version.on_trial.load(Relaxed) {
            let mut deployment = self.0.lock();
            if Arc::ptr_eq(version, &deployment.current)
                && deployment.trial.take_if(|(record, _)| record.succeeded() == Verdict::Keep).is_some()
            {
                version.on_trial.store(false, Relaxed);
            }
        }
    }
}

impl Handler for Plugin {
    type Lane = Lane;

    #[inline]
    fn prepare(&self, lane: &mut Lane) -> Duration {
        if lane.version.as_ref().is_none_or(|version| version.replaced.load(Relaxed)) {
            *lane = Lane { version: Some(self.0.lock().current.clone()), ..Lane::default() };
        }
        lane.instance.take_if(|instance| instance.store.data().is_stale());
        lane.version.as_ref().map_or(Duration::ZERO, |version| version.code.kind.default_watchdog())
    }

    #[inline]
    async fn iterate(&self, lane: &mut Lane, iteration: &Iteration) -> Outcome {
        let Some(version) = &lane.version else { return Err(Failure::retry("the lane was not prepared")) };
        let settings = &version.grants.settings;
        lane.intact = false;
        loop {
            let pooled = version.code.pooled.as_ref().filter(|_| !lane.on_demand);
            let program: &Program = pooled.unwrap_or(&version.code.on_demand);
            let instance = match &mut lane.instance {
                Some(instance) => instance,
                none => none.insert(Box::new(Instance::new(program, Sandbox::new(&version.grants, &iteration.watch)?))),
            };
            if version.code.metered {
                instance.store.set_fuel(settings.fuel).map_err(anyhow::Error::from)?;
            }
            let result = {
                let mut call = pin!(instance.call(program, iteration));
                poll_fn(|cx| ticker::ticking(|| call.as_mut().poll(cx))).await
            };
            match result {
                Ok(returned) => {
                    lane.intact = true;
                    return instance::outcome(returned);
                }
                Err(error) if pooled.is_some() && error.is::<PoolConcurrencyLimitError>() => {
                    (lane.instance, lane.on_demand) = (None, true)
                }
                Err(error) => {
                    return diagnose::outcome(&error, &instance.store.data().output.end_iteration(), settings);
                }
            }
        }
    }

    #[inline]
    fn settle<'a>(&'a self, lane: &'a mut Lane, outcome: &'a mut Outcome) -> Option<BoxFuture<'a, ()>> {
        let (version, instance) = (lane.version.as_ref()?, lane.instance.as_mut()?);
        instance.store.data().output.end_iteration();
        if version.code.metered {
            let used = version.grants.settings.fuel.saturating_sub(instance.store.get_fuel().unwrap_or(0));
            version.grants.belongings.fuel_used.fetch_add(used, Relaxed);
        }
        if let Err(failure) = outcome {
            lane.intact &= failure.reason == Reason::Error;
            failure.backtrace = failure.backtrace.take().or_else(|| diagnose::frames(&instance.stopped_at()?));
        }
        if !instance.store.data().has_effects() {
            self.conclude(lane, outcome.is_ok());
            return None;
        }
        Some(Box::pin(async move {
            if let Some(instance) = &mut lane.instance {
                lane.intact &= instance.store.data_mut().settle(outcome).await;
            }
            self.conclude(lane, outcome.is_ok());
        }))
    }

    fn pardon(&self, lane: &mut Lane, iteration: &Iteration, failure: &Failure, would_give_up: bool) -> bool {
        let Some(version) = &lane.version else { return false };
        let mut deployment = self.0.lock();
        if version.code.digest != deployment.current.code.digest {
            return true;
        }
        let condemned =
            deployment.trial.take_if(|(record, _)| record.failed(failure.reason, would_give_up) == Verdict::RollBack);
        let Some((_, proven)) = condemned else { return false };
        let message = format!(
            "{} failed its probation ({}: {}), so the previous version is back",
            version.code.digest, failure.reason, failure.message
        );
        iteration.watch.events().emit(EventKind::RolledBack { digest: proven.digest.clone(), message });
        deployment.barred = Some(version.code.digest.clone());
        let grants = deployment.current.grants.clone();
        deployment.switch_to(proven, grants);
        true
    }

    fn digest(&self) -> Option<String> {
        Some(self.code().digest.clone())
    }
}

impl Deployment {
    fn switch_to(&mut self, code: Arc<Code>, grants: Arc<Grants>) {
        let next = Version::new(code, grants, self.trial.is_some());
        std::mem::replace(&mut self.current, next).replaced.store(true, Relaxed);
    }
}

impl Version {
    fn new(code: Arc<Code>, grants: Arc<Grants>, on_trial: bool) -> Arc<Self> {
        Arc::new(Self { code, grants, on_trial: on_trial.into(), replaced: false.into() })
    }
}
