//! Reads a scenario, and says on which line it is wrong.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::anyhow;
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{FORMAT_VERSION, FaultKind, Scenario};
use crate::config::toml_text::{line_of, read_text};
use crate::config::{Input, LoopSettings, OnGiveUp, Size};
use crate::state::check_entry;
use crate::text::{Escaped, nearest};

const MAX_SIZE: Size = Size(128 << 20);
const MAX_LANES: u32 = 1000;
/// The others would reach outside the scenario, or mean nothing in it.
const SETTINGS: [&str; 26] = [
    "name",
    "args",
    "env",
    "max-failures",
    "max-iteration-time",
    "min-iteration-time",
    "watchdog",
    "fuel",
    "max-memory",
    "wait-time",
    "wait-time-after-fail",
    "max-backoff",
    "schedule",
    "timezone",
    "catch-up",
    "catch-up-window",
    "jitter",
    "concurrency",
    "instance",
    "on-give-up",
    "limit",
    "rate",
    "dir",
    "allow-http",
    "allow-tcp",
    "allow-tls",
];

/// A scenario that has been checked.
pub struct ScenarioFile {
    pub path: PathBuf,
    pub scenario: Arc<Scenario>,
    /// In `dir`, only the plugin's side of each grant means anything.
    pub settings: LoopSettings,
    /// It may refer to a secret, which is looked up only when the server is used.
    pub postgres_url: Option<Input>,
}

/// An offset in the text, and what is wrong there.
type Problem = (usize, String);

impl ScenarioFile {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        Self::parse(&read_text(path, MAX_SIZE, "is it a scenario?")?, path)
    }

    pub fn parse(text: &str, path: &Path) -> anyhow::Result<Self> {
        // Or the lines of a body would end as the editor's do.
        let text = text.replace("\r\n", "\n");
        let locate = |(offset, problem): Problem| {
            anyhow!("{}:{}: {}", path.display(), line_of(&text, offset), Escaped(problem.trim()))
        };
        Self::from_text(&text, path).map_err(locate)
    }

    fn from_text(text: &str, path: &Path) -> Result<Self, Problem> {
        let located = |error: toml::de::Error| (error.span().unwrap_or_default().start, error.message().to_owned());
        let document =
            DeTable::parse(text).map_err(located).map_err(|(at, why)| (at, format!("not valid TOML: {why}")))?;
        let table = document.get_ref();
        check_format(table)?;
        let scenario = Scenario::deserialize(toml::Deserializer::from(document.clone())).map_err(located)?;
        check_answers(&scenario, table)?;
        let postgres_url = table.get("postgres").and_then(|postgres| postgres.get_ref().get("url"));
        Ok(Self {
            path: path.to_owned(),
            settings: settings(table.get("settings"))?,
            postgres_url: postgres_url.map(|url| url.get_ref().into()),
            scenario: Arc::new(scenario),
        })
    }
}

/// It comes first, since a later format may have keys that this one lacks.
fn check_format(document: &DeTable<'_>) -> Result<(), Problem> {
    let Some(format) = document.get("format") else { return Ok(()) };
    match Input::from(format.get_ref()) {
        Input::Text(number) if number.parse().is_ok_and(|number| (1..=FORMAT_VERSION).contains(&number)) => Ok(()),
        _ => {
            Err((format.span().start, format!("this wasm-iterate reads format {FORMAT_VERSION}; upgrade wasm-iterate")))
        }
    }
}

fn check_answers(scenario: &Scenario, document: &DeTable<'_>) -> Result<(), Problem> {
    let first = |key: &str, problems: &mut dyn Iterator<Item = Option<String>>| {
        let Some((index, problem)) = problems.enumerate().find_map(|(index, problem)| Some((index, problem?))) else {
            return Ok(());
        };
        let place = document.get(key).map(|all| all.get_ref().get(index).unwrap_or(all).span().start);
        Err((place.unwrap_or_default(), format!("{key}: {problem}")))
    };
    let fault = |fault: &super::Fault| match fault.kind {
        FaultKind::Stop => fault.call.map(|_| "a stop takes iteration and after, and no call".to_owned()),
        _ => fault.after.map(|_| "trouble with the state takes iteration and call, and no after".to_owned()),
    };
    let entry =
        |(key, value): (&String, &super::Data)| check_entry(key, Some(&value.0)).err().map(|error| error.to_string());
    let lacks_server = !scenario.expect.rows.is_empty() && scenario.postgres.is_none();
    first("http", &mut scenario.http.iter().map(super::HttpAnswer::problem))?;
    first("query", &mut scenario.query.iter().map(super::QueryAnswer::problem))?;
    first("tcp", &mut scenario.tcp.iter().map(super::TcpAnswer::problem))?;
    first("fault", &mut scenario.fault.iter().map(fault))?;
    first("state", &mut scenario.state.iter().map(entry))?;
    first(
        "expect",
        &mut [lacks_server.then(|| "rows need a real server; add [postgres] with its url".into())].into_iter(),
    )
}

fn settings(given: Option<&Spanned<DeValue<'_>>>) -> Result<LoopSettings, Problem> {
    let mut settings = LoopSettings::new("plugin").on_give_up(OnGiveUp::Restart);
    let Some(table) = given.and_then(|given| given.get_ref().as_table()) else { return Ok(settings) };
    for (key, value) in table {
        let (name, input): (&str, _) = (key.get_ref(), Input::from(value.get_ref()));
        let outcome =
            match LoopSettings::ALL.iter().find(|setting| setting.key == name) {
                Some(_) if name == "env" && refers_outside(&input) => {
                    Err("a scenario gives the values themselves, as in env = { TOKEN = \"test\" }".into())
                }
                Some(setting) if SETTINGS.contains(&name) => (setting.apply)(&mut settings, &input, Path::new("")),
                Some(_) => Err("a scenario cannot have this setting; leave it out".into()),
                None => Err(nearest(name, SETTINGS)
                    .map_or("no such setting".into(), |meant| format!("did you mean `{meant}`?"))),
            };
        outcome.map_err(|problem| (key.span().start, format!("{name}: {problem}")))?;
    }
    let too_many =
        (settings.concurrency > MAX_LANES).then(|| ("concurrency", format!("a scenario may have {MAX_LANES} lanes")));
    let Some((key, problem)) = settings.problems().into_iter().chain(too_many).next() else { return Ok(settings) };
    Err((table.get(key).or(given).map_or(0, |value| value.span().start), format!("{key}: {problem}")))
}

/// A file from elsewhere must not hand this machine's variables or files to a plugin.
fn refers_outside(env: &Input) -> bool {
    !matches!(env, Input::Table(variables) if variables.iter().all(|(_, value)| matches!(value, Input::Text(_))))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::scenario::{Cell, Data, FileEntry, HttpAnswer, QueryAnswer};

    fn parse(text: &str) -> anyhow::Result<ScenarioFile> {
        ScenarioFile::parse(text, Path::new("s.toml"))
    }

    #[test]
    fn a_mistake_is_reported_with_its_line() {
        for (text, error) in [
            ("\nformat = 2\nnovelty = 1", "s.toml:2: this wasm-iterate reads format 1"),
            ("iterations = 2\n[[http]\n", "s.toml:2: not valid TOML"),
            ("[[http]]\nrequest = 'GET http://a/'\nstaus = 1", "s.toml:3: unknown field `staus`"),
            (
                "[[http]]\nrequest = 'GET http://a/'\n[[http]]\nrequest = '/a'",
                "s.toml:3: http: request: expected a method",
            ),
            ("[[http]]\nrequest = 'GET http://a/'\nafter = 'soon'", "s.toml:3: expected a duration"),
            ("\n[[query]]\nsql = 'a'\nrows = [[1]]", "s.toml:2: query: each row"),
            ("[settings]\nwait-time = 1\nwatchdgo = 1", "s.toml:3: watchdgo: did you mean `watchdog`?"),
            ("[settings]\nheartbeat-url = 'http://a/'", "s.toml:2: heartbeat-url: a scenario cannot"),
            ("[settings]\nenv = { A = { env = 'HOME' } }", "s.toml:2: env: a scenario gives the values"),
            ("[settings]\nenv = ['HOME']", "s.toml:2: env: a scenario gives the values"),
            ("[files]\na = ''\nb = { txt = '' }", "s.toml:3: unknown field `txt`"),
            ("[expect]\n\noutcomes = ['ok']", "s.toml:3: `ok` is no outcome"),
        ] {
            let found = parse(text).err().unwrap().to_string();
            assert!(found.starts_with(error), "{found}");
        }
    }

    #[test]
    fn a_mark_and_line_ends_change_nothing() {
        let file = parse("\u{feff}[state]\r\nlines = '''\r\na\r\nb''' \r\n").unwrap();
        assert_eq!(file.scenario.state["lines"].0, b"a\nb");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn what_is_written_reads_back(text in "[a\"'\\\\\r\n\t\0\x7f é{}.]{0,8}", bytes in any::<Vec<u8>>(), copies in 1..30usize) {
            let row = vec![Cell::new(Some(text.clone().into())), Cell::new(None)];
            let mut scenario = Scenario {
                state: [(text.clone(), Data(bytes.clone()))].into(),
                http: vec![HttpAnswer { request: "GET http://a/".into(), body: Data(text.clone().into()), ..HttpAnswer::default() }],
                query: vec![QueryAnswer { sql: text.clone(), columns: vec![text.clone(); 2], rows: vec![row; copies], ..QueryAnswer::default() }],
                ..Scenario::default()
            };
            scenario.files.0.insert(format!("/a{text}b").into(), FileEntry { text: Some(Data(bytes)), ..FileEntry::default() });
            let read = parse(&scenario.to_text().unwrap()).unwrap().scenario;
            prop_assert_eq!(format!("{read:?}"), format!("{scenario:?}"));
        }

        #[test]
        fn no_damage_to_a_recording_causes_a_panic(cuts in prop::collection::vec((any::<prop::sample::Index>(), 0..40usize, "[\\[\\]{}=\",.\n0-9a-]{0,3}"), 1..4)) {
            let mut text = include_bytes!("../../../tests/formats/scenario-1/recording.toml").to_vec();
            for (place, length, patch) in cuts {
                let start = place.index(text.len());
                text.splice(start..(start + length).min(text.len()), patch.bytes());
            }
            if let Err(error) = parse(&String::from_utf8_lossy(&text)) {
                prop_assert!(error.to_string().starts_with("s.toml:"));
            }
        }
    }
}
