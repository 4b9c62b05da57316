//! The list of capabilities, and each step of [`Capability`] over all of them.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use wasmtime::component::{Linker, ResourceTable};
use wasmtime_wasi::WasiCtxBuilder;
use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wasi_http::WasiHttpView;

use super::InstanceContext;
use super::unit::{Access, Capability, Effects, GrantContext};
use crate::config::LoopSettings;
use crate::error::Error;
use crate::outcome::Failure;
use crate::policy::blame::Evidence;

/// A store's data, as far as linking needs to know it.
pub trait HasCapabilities: WasiHttpView + 'static {
    fn parts(&mut self) -> (&mut Capabilities, &mut WasiP1Ctx);
}

macro_rules! capabilities {
    ($($field:ident: $type:ty,)+) => {
        /// Every capability of one loop.
        pub struct Granted {
            $(pub $field: <$type as Capability>::Grant,)+
        }

        /// Every capability of one instance.
        pub struct Capabilities {
            $(pub $field: $type,)+
        }

        pub const GRANT_SETTINGS: &[&[&str]] = &[$(<$type>::SETTINGS),+];

        /// How the names of imports start whose calls would be denied, each with the setting that it lacks.
        pub fn denied_imports(settings: &LoopSettings) -> impl Iterator<Item = (&'static str, &'static str)> {
            [$(<$type>::denied_import(settings).zip(<$type>::SETTINGS.first().copied())),+].into_iter().flatten()
        }

        impl Granted {
            pub fn new(context: &GrantContext<'_>, previous: Option<&Self>) -> Result<Self, Vec<Error>> {
                match ($(<$type>::grant(context, previous.map(|previous| &previous.$field)),)+) {
                    ($(Ok($field),)+) => Ok(Self { $($field,)+ }),
                    ($($field,)+) => Err([$($field.err()),+].into_iter().flatten().collect()),
                }
            }

            pub fn is_same_as(&self, other: &Self) -> bool {
                $(<$type>::is_same(&self.$field, &other.$field))&&+
            }
        }

        impl Capabilities {
            pub fn link<T: HasCapabilities>(linker: &mut Linker<T>) -> wasmtime::Result<()> {
                $(<$type>::link(linker, |data| {
                    let (all, wasi) = data.parts();
                    Access { capability: &mut all.$field, wasi }
                })?;)+
                Ok(())
            }

            pub fn link_preview1<T: HasCapabilities>(linker: &mut wasmtime::Linker<T>) -> wasmtime::Result<()> {
                $(<$type>::link_preview1(linker, |data| {
                    let (all, wasi) = data.parts();
                    Access { capability: &mut all.$field, wasi }
                })?;)+
                Ok(())
            }

            pub async fn attach(
                granted: &Granted,
                instance: &Arc<InstanceContext>,
                wasi: &mut WasiCtxBuilder,
            ) -> Result<Self, Failure> {
                Ok(Self { $($field: <$type>::attach(&granted.$field, instance, wasi).await?,)+ })
            }

            #[inline]
            pub fn is_stale(&self) -> bool {
                $(self.$field.is_stale())||+
            }

            #[inline]
            pub fn staleness_probes(&self) -> Vec<BoxFuture<'static, bool>> {
                // A chain of iterators would cost every iteration, even with no probes.
                let mut probes = Vec::new();
                $(if let Some(probe) = self.$field.probe_staleness() {
                    probes.push(probe);
                })+
                probes
            }

            #[inline]
            pub fn has_effects(&self) -> bool {
                $(self.$field.has_effects())||+
            }

            pub async fn end_iteration(&mut self, evidence: &mut Evidence) -> Effects {
                Effects::Stand$(.max(self.$field.end_iteration(evidence).await))+
            }

            pub fn detach(&mut self, table: &mut ResourceTable) {
                $(self.$field.detach(table);)+
            }
        }
    };
}

// They are linked, and iterations end, in this order. Polling replaces calls of those before it.
// State is last, because it commits only if nothing else has failed the iteration.
capabilities! {
    files: super::files::Files,
    env: super::env::Env,
    output: super::output::Output,
    host: super::host::Supervision,
    telemetry: super::telemetry::Telemetry,
    http: super::http::Http,
    tcp: super::tcp::Tcp,
    postgres: super::postgres::Postgres,
    clocks: super::clocks::Clocks,
    random: super::random::Random,
    polling: super::polling::Polling,
    record: super::record::Record,
    state: super::state::State,
}
