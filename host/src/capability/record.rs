//! The `record` setting.

use std::sync::Arc;

use wasmtime_wasi::WasiCtxBuilder;

use super::InstanceContext;
use super::unit::{Capability, GrantContext};
use crate::error::Error;
use crate::outcome::Failure;
use crate::recording::RecordingFolder;

pub struct Record;

impl Capability for Record {
    type Grant = Option<Arc<RecordingFolder>>;

    fn grant(context: &GrantContext<'_>, _: Option<&Self::Grant>) -> Result<Self::Grant, Error> {
        let folder = context.settings.record.as_deref().map(RecordingFolder::open);
        folder.transpose().map_err(|error| Error::setting("record", error))
    }

    async fn attach(_: &Self::Grant, _: &Arc<InstanceContext>, _: &mut WasiCtxBuilder) -> Result<Self, Failure> {
        Ok(Self)
    }
}
