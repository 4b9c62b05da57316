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

/// What a plugin may need, by how the name of an import starts.
const NEEDS: [(&str, &str); 5] = [
    ("wasm-iterate:plugin/state", "state"),
    ("wasm-iterate:postgres/", "Postgres"),
    ("wasi:http/outgoing-handler", "HTTP"),
    ("wasi:sockets/tcp", "TCP"),
    ("wasi:filesystem/preopens", "files"),
];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: RunArgs,
    /// Also show digests, every import, and the settings that have their defaults
    #[arg(long, short)]
    verbose: bool,
}

pub async fn execute(&Args { ref target, verbose }: &Args) -> anyhow::Result<u8> {
    let Config { host: settings, loops } = target.read()?;
    let lanes = kernel_limits::check(&loops)?;
    let host = Host::for_command(settings.clone(), Emitter::default(), tokio::runtime::Handle::current())?;
    host.preparer.journal.leave_alone();

    let mut report = String::new();
    for prepared in host.preparer.prepare_all(loops, lanes).await? {
        describe(&mut report, &prepared, verbose)?;
    }
    let effective =
        HostSettings { data_dir: Some(settings.data_path()), cache_dir: settings.cache_path(), ..settings.clone() };
    let lines = if verbose { shown(HostSettings::ALL, &effective) } else { changed(HostSettings::ALL, &settings) };
    if !lines.is_empty() {
        writeln!(report, "host")?;
        section(&mut report, "settings", lines.into_iter().map(|(_, line)| line))?;
        writeln!(report)?;
    }
    super::print(report + "ok\n")
}

fn describe(out: &mut String, Prepared { source, plugin, .. }: &Prepared, verbose: bool) -> fmt::Result {
    let (code, settings) = (&plugin.code, &*plugin.grants.settings);
    let lines =
        if verbose { shown(LoopSettings::ALL, &effective(plugin)) } else { changed(LoopSettings::ALL, settings) };
    let (grants, others): (Vec<_>, Vec<_>) =
        lines.into_iter().filter(|(key, _)| *key != "name").partition(|(key, _)| is_grant(key));
    let imports = |start: &str| code.imports.iter().any(|name| name.starts_with(start));
    let kind = match code.kind {
        Kind::Handler => "a component that exports iterate",
        Kind::Command => "a WASI 0.2 command",
        Kind::Module => "a WASI preview 1 module",
    };
    writeln!(out, "loop {}", Escaped(&settings.name))?;
    section(out, "plugin", [format!("{source} ({kind})")])?;
    if verbose {
        section(out, "digest", [code.digest.clone()])?;
        section(out, "imports", code.imports.iter().cloned())?;
    }
    let needs: Vec<_> = NEEDS.iter().filter(|(import, _)| imports(import)).map(|(_, need)| *need).collect();
    section(out, "may need", (!needs.is_empty()).then(|| needs.join(", ")))?;
    section(out, "grants", grants.into_iter().map(|(_, line)| line))?;
    let ungranted = denied_imports(settings).filter(|(import, _)| imports(import));
    section(
        out,
        "denied",
        ungranted.map(|(import, key)| format!("{}, without {key}", import.trim_end_matches(['@', '/']))),
    )?;
    if !others.is_empty() {
        section(out, "settings", others.into_iter().map(|(_, line)| line))?;
    }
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

/// With the defaults that depend on the plugin, or on other settings.
fn effective(Plugin { code, grants, .. }: &Plugin) -> LoopSettings {
    let given = &grants.settings;
    LoopSettings {
        watchdog: Some(given.watchdog.unwrap_or(code.kind.default_watchdog())),
        wait_time_after_fail: Some(given.pacing().first_wait_after_failure()),
        concurrency: given.lanes(),
        on_give_up: Some(given.give_up_action()),
        ..LoopSettings::clone(given)
    }
}

/// The key and the line of each setting that has a value.
fn shown<T>(all: &[Setting<T>], settings: &T) -> Vec<(&'static str, String)> {
    let line = |setting: &Setting<T>| Some((setting.key, format!("{} = {}", setting.key, (setting.show)(settings)?)));
    all.iter().filter_map(line).collect()
}

fn changed<T: Default>(all: &[Setting<T>], settings: &T) -> Vec<(&'static str, String)> {
    let defaults = shown(all, &T::default());
    shown(all, settings).into_iter().filter(|line| !defaults.contains(line)).collect()
}

fn section(out: &mut String, title: &str, lines: impl IntoIterator<Item = String>) -> fmt::Result {
    let mut lines = lines.into_iter();
    writeln!(out, "  {title:<10} {}", Escaped(&lines.next().unwrap_or("none".into())))?;
    lines.try_for_each(|line| writeln!(out, "  {:<10} {}", "", Escaped(&line)))
}
