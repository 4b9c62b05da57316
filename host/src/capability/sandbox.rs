//! The host's side of one instance.

use std::sync::Arc;

use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wasi::{FsPerms, WasiCtxBuilder, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};

use super::grants::Grants;
use super::limits::{Limits, MAX_HANDLES, MAX_HOST_CALL_BYTES};
use super::output::Output;
use super::{http, postgres, tcp};
use crate::config::Secret;
use crate::outcome::Failure;
use crate::policy::blame::{Evidence, Incident};
use crate::state::Staged;
use crate::supervisor::IterationClock;

pub struct Sandbox {
    pub limits: Limits,
    pub output: Arc<Output>,
    pub clock: Arc<IterationClock>,
    pub(super) grants: Arc<Grants>,
    /// Holds the WASI 0.2 context too.
    pub(super) wasi: WasiP1Ctx,
    pub(super) tcp: Arc<tcp::Policy>,
    /// Made by an iteration's first call, like `postgres`, so that one which makes none pays nothing.
    pub(super) state: Option<Box<Staged>>,
    pub(super) postgres: Option<Box<postgres::Session>>,
    http: http::Sender,
    http_context: WasiHttpCtx,
    /// Variables that come from files, as this instance was given them.
    rotating: Vec<(Secret, Arc<str>)>,
}

impl Sandbox {
    pub fn new(grants: &Arc<Grants>, clock: &Arc<IterationClock>) -> Result<Self, Failure> {
        let settings = &grants.settings;
        let (output, tcp) = (Output::new(clock.clone()), tcp::Policy::new(grants.clone(), clock.clone()));
        let mut wasi = WasiCtxBuilder::new();
        wasi.arg(&settings.name).args(&settings.args).max_random_size(MAX_HOST_CALL_BYTES as u64);
        output.attach(&mut wasi);
        tcp.attach(&mut wasi);
        let mut rotating = Vec::new();
        for (name, secret) in &settings.env {
            let value = secret.reveal();
            wasi.env(name, &value);
            rotating.extend(secret.can_rotate().then(|| (secret.clone(), value)));
        }
        for dir in &grants.dirs {
            let opened = wasi.preopened_dir(
                &dir.host,
                &dir.guest,
                if dir.writable { FsPerms::ReadWrite } else { FsPerms::ReadOnly },
            );
            opened.map_err(|error| {
                Failure::retry(format!("cannot open {}, which dir grants: {error}", dir.host.display()))
            })?;
        }
        let mut wasi = wasi.build_p1();
        wasi.ctx().table.set_max_capacity(MAX_HANDLES);
        Ok(Self {
            limits: Limits::new(grants),
            output,
            clock: clock.clone(),
            grants: grants.clone(),
            wasi,
            tcp,
            state: None,
            postgres: None,
            http: http::Sender::new(grants.clone(), clock.clone()),
            http_context: WasiHttpCtx::new(),
            rotating,
        })
    }

    /// Whether a variable's file has changed since the instance was made.
    #[inline]
    pub fn is_stale(&self) -> bool {
        self.rotating.iter().any(|(secret, given)| secret.reveal() != *given)
    }

    /// Whether the iteration did anything that [`Self::end_iteration`] must see to.
    #[inline]
    pub fn has_effects(&self) -> bool {
        self.state.is_some() || self.postgres.is_some() || self.http.is_active()
    }

    /// Ends an iteration's requests and queries, and commits its state if it succeeded.
    /// False means that something which the plugin did was undone, so its memory cannot be trusted.
    pub async fn end_iteration(&mut self, evidence: &mut Evidence) -> bool {
        self.http.end_iteration().await;
        let mut nothing_undone = true;
        if let Some(session) = self.postgres.take() {
            let was_stopped =
                evidence.judge().is_err_and(|failure| failure.reason.is_crash() || !failure.reason.is_handlers_fault());
            if session.end(was_stopped).await {
                evidence.incidents.push(Incident::TransactionLeftOpen);
                nothing_undone = false;
            }
        }
        if let Some(mut staged) = self.state.take() {
            nothing_undone &= super::state::end_iteration(&mut staged, evidence).await;
            *self.grants.resources.read_plan.lock() = staged.next_plan();
        }
        nothing_undone
    }
}

impl WasiView for Sandbox {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        self.wasi.ctx()
    }
}

impl WasiHttpView for Sandbox {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView { hooks: &mut self.http, table: self.wasi.ctx().table, ctx: &mut self.http_context }
    }
}
