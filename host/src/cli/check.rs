//! `wasm-iterate check`

use std::fmt::{self, Write};

use jiff::Timestamp;

use super::target::Target;
use crate::app::prepare::Prepared;
use crate::app::{Host, kernel_limits};
use crate::config::{Config, HostSettings, LoopSettings, Setting};
use crate::event::Emitter;
use crate::plugin::{Kind, Plugin};
use crate::text::Escaped;

const GRANTS: [&str; 6] = ["env", "dir", "allow-http", "allow-tcp", "postgres", "ca-file"];

pub async fn execute(target: &Target) -> anyhow::Result<u8> {
    let Config { host: settings, loops } = target.read()?;
    kernel_limits::check(&loops)?;
    let host = Host::assemble(settings.clone(), Emitter::default(), tokio::runtime::Handle::current())?;

    let mut report = String::new();
    for prepared in host.preparer.prepare_all(loops).await? {
        describe(&mut report, &prepared)?;
    }
    writeln!(report, "host")?;
    let settings = HostSettings { data_dir: Some(settings.data_path()), cache_dir: settings.cache_path(), ..settings };
    section(&mut report, "settings", in_force(HostSettings::ALL, &settings, |_| true))?;
    super::print(report + "\nok\n")
}

fn describe(out: &mut String, Prepared { source, plugin: Plugin { code, grants } }: &Prepared) -> fmt::Result {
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
    section(out, "grants", in_force(LoopSettings::ALL, &settings, |key| GRANTS.contains(&key)))?;
    let wants = [
        ("wasi:http/outgoing-handler", "allow-http", settings.allow_http.is_empty()),
        ("wasi:sockets/tcp@", "allow-tcp", settings.allow_tcp.is_empty()),
        ("wasm-iterate:postgres/", "postgres", settings.postgres.is_none()),
    ];
    let ungranted = wants
        .into_iter()
        .filter(|(import, _, unset)| *unset && code.imports.iter().any(|name| name.starts_with(import)));
    section(
        out,
        "denied",
        ungranted.map(|(import, key, _)| format!("{}, without {key}", import.trim_end_matches(['@', '/']))),
    )?;
    section(out, "settings", in_force(LoopSettings::ALL, &settings, |key| key != "name" && !GRANTS.contains(&key)))?;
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
