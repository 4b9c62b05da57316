//! Arguments and environment variables.

use std::sync::Arc;

use wasmtime_wasi::WasiCtxBuilder;

use super::InstanceContext;
use super::unit::{Capability, GrantContext};
use crate::config::Secret;
use crate::error::Error;
use crate::outcome::Failure;

pub struct Env {
    /// Variables that come from files, as this instance was given them.
    rotating: Vec<(Secret, Arc<str>)>,
}

impl Capability for Env {
    type Grant = ();

    const SETTINGS: &[&str] = &["env"];

    fn grant(_: &GrantContext<'_>, _: Option<&()>) -> Result<(), Error> {
        Ok(())
    }

    async fn attach((): &(), instance: &Arc<InstanceContext>, wasi: &mut WasiCtxBuilder) -> Result<Self, Failure> {
        let (settings, mut rotating) = (&instance.settings, Vec::new());
        wasi.arg(&settings.name).args(&settings.args);
        for (secret, (name, value)) in settings.env.values().zip(&instance.env) {
            wasi.env(name, value);
            rotating.extend(secret.can_rotate().then(|| (secret.clone(), value.clone())));
        }
        if let Some(time) = instance.is_command.then(|| instance.clock.scheduled_for()).flatten() {
            wasi.env("WASM_ITERATE_SCHEDULED_FOR", time.to_string());
        }
        Ok(Self { rotating })
    }

    #[inline]
    fn is_stale(&self) -> bool {
        self.rotating.iter().any(|(secret, given)| secret.reveal() != *given)
    }
}
