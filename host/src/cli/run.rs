//! `wasm-iterate run`

use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, bail};
use jiff::Timestamp;
use jiff::civil::DateTime;

use super::target::RunArgs;
use super::{CUT_OFF, FAILURE, status_of_refusal};
use crate::admin::{ReloadChannel, ReloadRequest};
use crate::app::config_source::{ConfigSource, Purpose};
use crate::app::{Exit, service};
use crate::config::{self, Config, HostSettings, LogFormat, LoopConfig, OnGiveUp};
use crate::event::EventKind;
use crate::observe::Style;
use crate::policy::catch_up::whole_milliseconds;
use crate::policy::schedule::Schedule;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: RunArgs,
    /// Make one run of one loop now, and exit with 0 or 1 as it does. The fleet's limits apply
    #[arg(long)]
    once: bool,
    /// The time that the run is for: with an offset, or in the loop's timezone, such as 2027-01-02T02:30
    #[arg(long = "for", value_name = "TIME", requires = "once")]
    time: Option<String>,
}

pub async fn execute(Args { target, once, time }: Args) -> anyhow::Result<u8> {
    let reader = target.clone();
    let read = move || if once { for_one_run(reader.read()?, time.as_deref()) } else { reader.read() };
    let purpose = if once { Purpose::OneRun } else { Purpose::Serve };
    serve(ConfigSource { file: target.file(), read: Arc::new(read), purpose }, &target, ReloadRequest::channel()).await
}

pub(super) async fn serve(config_source: ConfigSource, target: &RunArgs, reloads: ReloadChannel) -> anyhow::Result<u8> {
    let mut lanes = tokio::runtime::Builder::new_multi_thread();
    // Each loop has a cap of its own. One for all would let a loop's stuck calls hold up the others'.
    let lanes = lanes.thread_name("lanes").max_blocking_threads(u32::MAX as usize).enable_all().build()?;
    let outcome = service::run(config_source, lanes.handle().clone(), reloads).await;
    lanes.shutdown_background();
    match outcome {
        Ok(Exit::Success) => Ok(0),
        Ok(Exit::Failure) => Ok(FAILURE),
        Ok(Exit::CutOff) => Ok(CUT_OFF),
        Err(error) if log_format(target) == LogFormat::Json => {
            let mut record = Vec::new();
            Style::Json.write(
                &mut record,
                jiff::Timestamp::now(),
                &EventKind::Refused { message: format!("{error:#}") }.into(),
            );
            std::io::stderr().write_all(&record)?;
            Ok(status_of_refusal(&error))
        }
        Err(error) => Err(error),
    }
}

fn for_one_run(mut config: Config, time: Option<&str>) -> anyhow::Result<Config> {
    let [LoopConfig { settings, .. }] = &mut config.loops[..] else {
        bail!("--once runs one loop; choose it with --only LOOP")
    };
    let in_zone = |text: &str| {
        text.parse::<DateTime>()?.to_zoned_datetime(settings.timezone.clone()).map(|time| time.timestamp())
    };
    let time = time.map_or(Ok(Timestamp::now()), |text| text.parse().or_else(|_| in_zone(text)));
    let time = time
        .ok()
        .context("--for: expected a time such as 2027-01-02T02:30:00Z, or 2027-01-02T02:30 in the loop's timezone")?;
    settings.schedule = Some(Schedule::for_one_run(settings.schedule.take(), whole_milliseconds(time)));
    settings.on_give_up = Some(OnGiveUp::Exit);
    config.host = HostSettings { listen: None, watch: false, keep_running: false, ..config.host };
    Ok(config)
}

/// The format that was asked for, as far as settings that may be broken can tell.
fn log_format(target: &RunArgs) -> LogFormat {
    let mut host = target.file().and_then(|path| config::file::read_host(&path).ok()).unwrap_or_default();
    target.host_flags.0.apply(HostSettings::ALL, &mut host);
    host.log_format
}
