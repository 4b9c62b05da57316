//! `wasm-iterate run`

use std::io::Write;
use std::sync::Arc;

use super::target::RunArgs;
use super::{CUT_OFF, FAILURE, NOTHING_RAN};
use crate::app::reload::Plan;
use crate::app::{Exit, service};
use crate::config::{self, HostSettings, LogFormat};
use crate::event::EventKind;
use crate::observe::Style;

pub async fn execute(target: RunArgs) -> anyhow::Result<u8> {
    let mut lanes = tokio::runtime::Builder::new_multi_thread();
    // Each loop has a cap of its own. One for all would let a loop's stuck calls hold up the others'.
    let lanes = lanes.thread_name("lanes").max_blocking_threads(u32::MAX as usize).enable_all().build()?;
    let reader = target.clone();
    let outcome =
        service::run(Plan { file: target.file(), read: Arc::new(move || reader.read()) }, lanes.handle().clone()).await;
    lanes.shutdown_background();
    match outcome {
        Ok(Exit::Success) => Ok(0),
        Ok(Exit::Failure) => Ok(FAILURE),
        Ok(Exit::CutOff) => Ok(CUT_OFF),
        Err(error) if log_format(&target) == LogFormat::Json => {
            let mut record = Vec::new();
            Style::Json.write(
                &mut record,
                jiff::Timestamp::now(),
                &EventKind::Refused { message: format!("{error:#}") }.into(),
            );
            std::io::stderr().write_all(&record)?;
            Ok(NOTHING_RAN)
        }
        Err(error) => Err(error),
    }
}

/// The format that was asked for, as far as settings that may be broken can tell.
fn log_format(target: &RunArgs) -> LogFormat {
    let mut host = target.file().and_then(|path| config::file::read_host(&path).ok()).unwrap_or_default();
    target.host_flags.0.apply(HostSettings::ALL, &mut host);
    host.log_format
}
