//! Reads `loops.toml`, and reports all of its errors at once.

use std::ops::Range;
use std::path::Path;

use anyhow::bail;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::toml_text::{line_of, read_text};
use super::{Config, HostSettings, Input, LoopConfig, LoopSettings, OnGiveUp, Setting, Size, Source};
use crate::text::{Escaped, nearest};

const MAX_SIZE: Size = Size(32 << 20);
const TOO_LARGE: &str = "split its loops over several hosts";
const MAX_ERRORS_SHOWN: usize = 50;

/// Checks a loop's settings beyond what this module knows, giving keys and their problems.
pub type Inspect<'a> = &'a dyn Fn(&LoopConfig) -> Vec<(&'static str, String)>;

/// With any names in `only`, it reads those loops alone, so that it needs none of the others' secrets.
pub fn read(path: &Path, only: &[String], inspect: Inspect<'_>) -> anyhow::Result<Config> {
    parse(&read_text(path, MAX_SIZE, TOO_LARGE)?, path, only, inspect)
}

/// Reads the host's settings alone, so that a command which only talks to a host needs none of the loops' secrets.
pub fn read_host(path: &Path) -> anyhow::Result<HostSettings> {
    let text = read_text(path, MAX_SIZE, TOO_LARGE)?;
    let mut reader = Reader::new(path);
    let host = reader.document(&text).map(|document| reader.host(&document));
    reader.finish(&text, path, host)
}

pub fn parse(text: &str, path: &Path, only: &[String], inspect: Inspect<'_>) -> anyhow::Result<Config> {
    let mut reader = Reader::new(path);
    let config = reader
        .document(text)
        .map(|document| Config { host: reader.host(&document), loops: reader.loops(&document, only, inspect) });
    reader.finish(text, path, config)
}

struct Reader<'a> {
    base: &'a Path,
    /// Each with its offset in the file. None quotes a value, which may be a secret.
    errors: Vec<(usize, String)>,
}

impl<'a> Reader<'a> {
    fn new(path: &'a Path) -> Self {
        Self { base: path.parent().unwrap_or(Path::new("")), errors: Vec::new() }
    }

    fn document<'t>(&mut self, text: &'t str) -> Option<DeTable<'t>> {
        let (document, errors) = DeTable::parse_recoverable(text);
        for error in &errors {
            let line_of_error = error.span().unwrap_or_default();
            self.error(line_of_error, format!("not valid TOML: {}", error.message()));
        }
        errors.is_empty().then(|| document.into_inner())
    }

    fn host(&mut self, document: &DeTable<'_>) -> HostSettings {
        let mut host = HostSettings::default();
        self.apply(&mut host, HostSettings::ALL, document, &["defaults", "loops"]);
        for (key, problem) in host.problems() {
            self.error(span_of(document, key).unwrap_or_default(), format!("{key}: {problem}"));
        }
        host.data_dir.get_or_insert_with(|| HostSettings::default_data_dir(self.base));
        host
    }

    fn loops(&mut self, document: &DeTable<'_>, only: &[String], inspect: Inspect<'_>) -> Vec<LoopConfig> {
        let empty = DeTable::new();
        let shared = document.get("defaults").and_then(|value| self.table(value, "[defaults]")).unwrap_or(&empty);
        let mut defaults = LoopSettings::default();
        self.apply(&mut defaults, LoopSettings::ALL, shared, &["plugin"]);

        let tables = document.get("loops").and_then(|value| self.table(value, "[loops.NAME]")).unwrap_or(&empty);
        if tables.is_empty() {
            self.error(
                0..0,
                "there are no loops; add a table such as [loops.reaper] with plugin = \"reaper.wasm\"".into(),
            );
        }
        let mut loops = Vec::with_capacity(tables.len());
        for unknown in only.iter().filter(|name| !tables.contains_key(name.as_str())) {
            let meant = nearest(unknown, tables.keys().map(|name| name.get_ref().as_ref()));
            let hint = meant.map_or_default(|meant| format!("; did you mean `{meant}`?"));
            self.error(0..0, format!("--only: there is no loop named `{unknown}`{hint}"));
        }
        for (name, value) in
            tables.iter().filter(|(name, _)| only.is_empty() || only.iter().any(|only| only == name.get_ref()))
        {
            let Some(own) = self.table(value, "[loops.NAME]") else { continue };
            let mut settings = defaults.clone();
            self.apply(&mut settings, LoopSettings::ALL, own, &["plugin"]);
            settings.name = name.get_ref().to_string();
            settings.on_give_up.get_or_insert(OnGiveUp::Restart);

            let place = |key| span_of(own, key).or(span_of(shared, key)).unwrap_or(name.span());
            let mut problems = settings.stated_problems(|key| own.contains_key(key));
            if own.contains_key("name") || shared.contains_key("name") {
                problems.push(("name", "in a file, a loop is named by its table: [loops.NAME]".into()));
            }
            let source = match own.get("plugin").or(shared.get("plugin")).and_then(|value| value.get_ref().as_str()) {
                Some(text) => Source::parse(text.trim(), self.base),
                None => Err(format!("[loops.{}] needs one, such as plugin = \"reaper.wasm\"", settings.name)),
            };
            match source {
                Ok(source) => {
                    let config = LoopConfig { source, settings };
                    problems.extend(inspect(&config));
                    loops.push(config);
                }
                Err(problem) => problems.push(("plugin", problem)),
            }
            for (key, problem) in problems {
                self.error(place(key), format!("{key}: {problem}"));
            }
        }
        loops
    }

    fn apply<T>(&mut self, target: &mut T, settings: &[Setting<T>], table: &DeTable<'_>, other_keys: &[&str]) {
        for (spanned_key, value) in table {
            let key: &str = spanned_key.get_ref();
            let key = if key == "graceful-shutdown-timeout-seconds" { "graceful-shutdown-timeout" } else { key };
            let outcome = match settings.iter().find(|setting| setting.key == key) {
                Some(setting) => (setting.apply)(target, &Input::from(value.get_ref()), self.base)
                    .map_err(|error| format!("{key}: {error}")),
                None if other_keys.contains(&key) => Ok(()),
                None => {
                    Err(unknown_key(key, settings.iter().map(|setting| setting.key).chain(other_keys.iter().copied())))
                }
            };
            if let Err(message) = outcome {
                self.error(spanned_key.span(), message);
            }
        }
    }

    fn table<'v, 't>(&mut self, value: &'v Spanned<DeValue<'t>>, header: &str) -> Option<&'v DeTable<'t>> {
        let table = value.get_ref().as_table();
        if table.is_none() {
            self.error(value.span(), format!("expected a table, written as {header}"));
        }
        table
    }

    fn error(&mut self, span: Range<usize>, message: String) {
        self.errors.push((span.start, message));
    }

    fn finish<T>(mut self, text: &str, path: &Path, value: Option<T>) -> anyhow::Result<T> {
        if let Some(value) = value.filter(|_| self.errors.is_empty()) {
            return Ok(value);
        }
        self.errors.sort();
        self.errors.dedup();
        let describe = |(offset, message): &(usize, String)| {
            format!("{}:{}: {}", path.display(), line_of(text, *offset), Escaped(message))
        };
        let mut lines: Vec<_> = self.errors.iter().take(MAX_ERRORS_SHOWN).map(describe).collect();
        if self.errors.len() > lines.len() {
            lines.push(format!("and {} more", self.errors.len() - lines.len()));
        }
        bail!(lines.join("\n"))
    }
}

fn span_of(table: &DeTable<'_>, key: &str) -> Option<Range<usize>> {
    table.get_key_value(key).map(|(key, _)| key.span())
}

fn unknown_key<'a>(key: &str, known: impl Iterator<Item = &'a str>) -> String {
    if HostSettings::ALL.iter().any(|setting| setting.key == key) {
        format!("{key} is a setting of the host; move it above the first table")
    } else if key == "plugin" || LoopSettings::ALL.iter().any(|setting| setting.key == key) {
        format!("{key} is a setting of a loop; move it under [defaults] or [loops.NAME]")
    } else if let Some(meant) = nearest(&key.to_lowercase(), known) {
        format!("unknown key `{key}`; did you mean `{meant}`?")
    } else {
        format!("unknown key `{key}`; `wasm-iterate run --help` lists the settings")
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;

    fn parse(text: &str) -> anyhow::Result<Config> {
        super::parse(text, Path::new("etc/loops.toml"), &[], &|_| Vec::new())
    }

    const SAMPLE: &str = "lease = 2.5\n[defaults]\nwait-time = '5s'\nenv = { A = 'a', B = 'b' }\nallow-tcp = \
                          ['a:1']\n[loops.x]\nplugin = 'x.wasm'\nenv = { B = 2 }\nallow-tcp = ['b:2']\n";

    #[test]
    fn own_values_replace_defaults_and_env_merges() {
        let config = parse(SAMPLE).unwrap();
        let LoopConfig { source, settings } = &config.loops[0];
        assert_eq!(config.host.lease, Duration::from_millis(2500));
        assert_eq!(*source, Source::File("etc/x.wasm".into()));
        assert_eq!(settings.wait_time, Duration::from_secs(5));
        assert_eq!(settings.env, [("A".into(), "a".into()), ("B".into(), "2".into())].into());
        assert_eq!(settings.allow_tcp, ["b:2".parse().unwrap()]);
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let saved = format!("\u{feff}{}", SAMPLE.replace('\n', "  \r\n"));
        assert_eq!(parse(&saved).unwrap().loops, parse(SAMPLE).unwrap().loops);
    }

    #[test]
    fn all_errors_come_at_once_with_their_lines() {
        let text = "wait-time = 1\n[loops.a]\nplugin = 'a.wasm'\nwatchdgo = 1\nfuel = -1\nlisten = 'x'\n[loops.b]\n";
        let errors = parse(text).unwrap_err().to_string();
        let expected = [
            ":1: wait-time is a setting of a loop",
            ":4: unknown key `watchdgo`; did you mean `watchdog`?",
            ":5: fuel: expected a whole number",
            ":6: listen is a setting of the host",
            ":7: plugin: [loops.b] needs one",
        ];
        assert_eq!(errors.lines().count(), expected.len(), "{errors}");
        for (line, part) in errors.lines().zip(expected) {
            assert!(line.contains(part), "{line}");
        }
    }

    #[test]
    fn deep_nesting_is_refused() {
        assert!(parse(&format!("a = {}", "[".repeat(100_000))).is_err());
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_damaged_file_never_panics_or_shows_a_secret(at in 0..200usize, cut in 0..6usize, junk in r#"[\[\]{}"'=.,\n#a-z0-9é-]{0,4}"#) {
            let mut text = format!("{SAMPLE}postgres = 'postgres://u:hunter2@db/x'\nheartbeat-url = 'https://h/hunter2'\n");
            let at = at.min(text.len());
            text.replace_range(at..(at + cut).min(text.len()), &junk);
            let shown = format!("{:?}", parse(&text).map_err(|error| error.to_string()));
            prop_assert!(!shown.contains("hunter2"), "{shown}");
        }
    }
}
