//! `wasm-iterate check`

use std::fmt::{self, Write};

use jiff::Timestamp;

use super::target::RunArgs;
use crate::app::prepare::Prepared;
use crate::app::{Host, kernel_limits};
use crate::capability::{GRANT_SETTINGS, denied_imports};
use crate::config::{Config, HostSettings, LoopSettings, Setting};
use crate::event::Emitter;
use crate::plugin::{Kind, Plugin};
use crate::text::Escaped;

pub async fn execute(target: &RunArgs) -> anyhow::Result<u8> {
    let Config { host: settings, loops } = target.read()?;
    kernel_limits::check(&loops)?;
    let host = Host::for_command(settings.clone(), Emitter::default(), tokio::runtime::Handle::current())?;
    host.preparer.journal.leave_alone();

    let mut report = String::new();
    for prepared in host.preparer.prepare_all(loops).await? {
        describe(&mut report, &prepared)?;
    }
    writeln!(report, "host")?;
    let settings = HostSettings { data_dir: Some(settings.data_path()), cache_dir: settings.cache_path(), ..settings };
    section(&mut report, "settings", in_force(HostSettings::ALL, &settings, |_| true))?;
    super::print(report + "\nok\n")
}

fn describe(out: &mut String, Prepared { source, plugin: Plugin { code, grants, .. }, .. }: &Prepared) -> fmt::Result {
    let given = &grants.settings;
    let settings = LoopSettings {
        watchdog: Some(given.watchdog.unwrap_or(code.kind.default_watchdog())),
        wait_time_after_fail: Some(given.pacing().first_wait_after_failure()),
        concurrency: given.lanes(),
        on_give_up: Some(given.give_up_action()),
        ..LoopSettings::clone(given)
    };
    let kind = match code.kind {
        Kind::Handler => "a component that exports iterate",
        Kind::Command => "a WASI 0.2 command",
        Kind::Module => "a WASI preview 1 module",
    };
    writeln!(out, "loop {}", Escaped(&settings.name))?;
    section(out, "plugin", [format!("{source} ({kind})")])?;
    section(out, "digest", [code.digest.clone()])?;
    section(out, "imports", code.imports.iter().cloned())?;
    section(out, "grants", in_force(LoopSettings::ALL, &settings, is_grant))?;
    let ungranted =
        denied_imports(&settings).filter(|(import, _)| code.imports.iter().any(|name| name.starts_with(import)));
    section(
        out,
        "denied",
        ungranted.map(|(import, key)| format!("{}, without {key}", import.trim_end_matches(['@', '/']))),
    )?;
    section(out, "settings", in_force(LoopSettings::ALL, &settings, |key| key != "name" && !is_grant(key)))?;
    if let Some(schedule) = &settings.schedule {
        let times =
            std::iter::successors(Some(Timestamp::now()), |time| schedule.next_after(*time, &settings.timezone));
        section(
            out,
            "next runs",
            times.skip(1).take(5).map(|time| time.to_zoned_datetime(settings.timezone.clone()).to_string()),
        )?;
    }
    writeln!(out)
}

fn is_grant(key: &str) -> bool {
    GRANT_SETTINGS.iter().any(|keys| keys.contains(&key))
}

fn in_force<'a, T>(
    all: &'a [Setting<T>],
    settings: &'a T,
    wanted: fn(&str) -> bool,
) -> impl Iterator<Item = String> + 'a {
    all.iter()
        .filter(move |setting| wanted(setting.key))
        .filter_map(|setting| Some(format!("{} = {}", setting.key, (setting.show)(settings)?)))
}

fn section(out: &mut String, title: &str, lines: impl IntoIterator<Item = String>) -> fmt::Result {
    let mut lines = lines.into_iter();
    writeln!(out, "  {title:<10} {}", Escaped(&lines.next().unwrap_or("none".into())))?;
    lines.try_for_each(|line| writeln!(out, "  {:<10} {}", "", Escaped(&line)))
}
