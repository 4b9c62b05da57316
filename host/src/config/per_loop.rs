//! The settings of one loop.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::tz::TimeZone;

use super::declare::{settings, words};
use super::grants::{DirGrant, Endpoint, Origin};
use super::headers::HttpHeaders;
use super::secret::Secret;
use super::value::{Scalar, Shape, Size};
use super::wake::WakeSource;
use crate::policy::catch_up::{self, CatchUp, Timetable};
use crate::policy::pacing::Rules;
use crate::policy::rate::Rate;
use crate::policy::schedule::Schedule;
use crate::policy::throttle::{self, Budgets};

const MAX_CONCURRENCY: u32 = 100_000;
const MAX_NAME_BYTES: usize = 128;

settings! {
    /// The settings of one loop. Each field has a builder method of the same name.
    pub struct LoopSettings {
        /// Names the loop in logs, metrics and state. In a file it is the table's key.
        "name" "NAME" name: String = "loop".into() => "the plugin's file stem";
        /// Finish after starting this many iterations, over all lanes. Failed ones count. 0 is endless.
        "max-iterations" "N" max_iterations: u64 = 0;
        /// Give up at this many failures in a row on one lane. 0 never gives up.
        "max-failures" "N" max_failures: u32 = 7;
        /// Stop an iteration after this long, even if it touches the watchdog. 0 is off.
        "max-iteration-time" "DURATION" max_iteration_time: Duration = Duration::from_mins(20);
        /// Count a quicker success as a failure that commits nothing, unless it returned `done` or a
        /// stop was requested.
        "min-iteration-time" "DURATION" min_iteration_time: Duration = Duration::ZERO;
        /// Stop an iteration that goes this long without touching the watchdog. 0 is off.
        "watchdog" "DURATION" watchdog: Option<Duration> = None => "1m; off for a plain WASI command";
        /// Stop an iteration after about this many instructions. 0 is off, and runs unmetered code.
        "fuel" "N" fuel: u64 = 0;
        /// Stop an instance whose memories together would grow past this.
        "max-memory" "SIZE" max_memory: Size = Size(256 << 20);
        /// Wait this long from the end of one iteration to the start of the next.
        "wait-time" "DURATION" wait_time: Duration = Duration::from_secs(1);
        /// Wait this long after a failure. 0 means exactly `wait-time`, with no backoff.
        "wait-time-after-fail" "DURATION" wait_time_after_fail: Option<Duration> = None => "wait-time, but at least 1s";
        /// Double the wait at each further failure up to this, plus at most 10% jitter. 0 keeps it constant.
        "max-backoff" "DURATION" max_backoff: Duration = Duration::from_mins(1);
        /// End a wait at once on a `NOTIFY` in the loop's database, or on a change in a folder.
        "wake-on" "postgres:CHANNEL|dir:PATH" wake_on: Vec<WakeSource> = Vec::new();
        /// Run at these cron times, on one lane, instead of after `wait-time`.
        "schedule" "CRON" schedule: Option<Schedule> = None;
        /// Read `schedule` in this IANA time zone.
        "timezone" "ZONE" timezone: TimeZone = TimeZone::UTC;
        /// Of the times that passed while no host could run them, run the newest (`latest`), each in order (`all`),
        /// or `none`.
        "catch-up" "WHICH" catch_up: CatchUp = CatchUp::Latest;
        /// Count an older time, or an older interruption, as missed.
        "catch-up-window" "DURATION" catch_up_window: Duration = Duration::from_hours(1);
        /// Delay scheduled runs by up to this, by an amount that is fixed for the loop's name.
        "jitter" "DURATION" jitter: Duration = Duration::ZERO;
        /// Keep runs and failures in the journal for this long.
        "keep-history" "DURATION" keep_history: Duration = Duration::from_hours(30 * 24);
        /// Run this many lanes: parallel copies of the loop, each with its own instance.
        "concurrency" "N" concurrency: u32 = 1;
        /// Keep an instance between iterations (`reuse`), or make a new one for each (`fresh`).
        "instance" "MODE" instance: Instance = Instance::Reuse;
        /// When this loop gives up, go on trying (`restart`), leave it down (`stop`), or drain the others and exit
        /// (`exit`).
        "on-give-up" "ACTION" on_give_up: Option<OnGiveUp> = None => "restart in a file or with a schedule; otherwise exit";
        /// Send a GET here after a success, for a dead man's switch.
        "heartbeat-url" "URL" heartbeat_url: Option<Secret> = None;
        /// Send a GET here on giving up.
        "heartbeat-fail-url" "URL" heartbeat_fail_url: Option<Secret> = None;
        /// Leave at least this long between heartbeats. A success inside it is sent when it ends.
        "heartbeat-interval" "DURATION" heartbeat_interval: Duration = Duration::from_secs(30);
        /// Pass these arguments to the plugin. On the command line they follow `--`.
        "args" "ARG" args: Vec<String> = Vec::new();
        /// Grant an environment variable. A bare name passes the host's value on.
        "env" "NAME[=VALUE]" env: BTreeMap<String, Secret> = BTreeMap::new();
        /// Grant a folder, read-only unless `rw`.
        "dir" "HOST[::GUEST][::rw]" dir: Vec<DirGrant> = Vec::new();
        /// Grant HTTP requests to an origin. A leading `*.` stands for one or more labels.
        "allow-http" "ORIGIN" allow_http: Vec<Origin> = Vec::new();
        /// Set headers on requests to a granted origin, unseen by the plugin. In a flag, a value may be `env:NAME` or `file:PATH`.
        "http-headers" "ORIGIN NAME=VALUE" http_headers: HttpHeaders = HttpHeaders::default();
        /// Grant outgoing TCP to an endpoint, and the look-up of its name.
        "allow-tcp" "HOST:PORT" allow_tcp: Vec<Endpoint> = Vec::new();
        /// Grant a plain socket to an endpoint, which the host carries over verified TLS.
        "allow-tls" "HOST:PORT" allow_tls: Vec<Endpoint> = Vec::new();
        /// Grant queries on this database. The plugin never sees the URL.
        "postgres" "URL" postgres: Option<Secret> = None;
        /// Open at most this many connections to `postgres` from this host.
        "postgres-pool-size" "N" postgres_pool_size: Option<NonZeroU32> = None => "concurrency plus 10";
        /// Also trust the certificates in this PEM file, for HTTP, TLS, heartbeats and Postgres.
        "ca-file" "FILE" ca_file: Option<PathBuf> = None;
        /// Keep a recording of each failed iteration in this folder, for `wasm-iterate replay`.
        "record" "DIR" record: Option<PathBuf> = None;
        /// Run on one host of the fleet only, through the waits too. The others stand by.
        "singleton" "BOOL" singleton: bool = false;
        /// Go back to the previous code when a reloaded version gives up, or keeps crashing, before its third success.
        "rollback" "BOOL" rollback: bool = true;
        /// Run at most this many iterations at once over the whole fleet.
        "limit" "N" limit: Option<NonZeroU32> = None;
        /// Start at most this many iterations in any such span, over the whole fleet, as in `100/1m`.
        "rate" "N/DURATION" rate: Option<Rate> = None;
        /// Choose the default `fleet-share`: `high` 35%, `low` 20%, `throttled` 15%.
        "urgency" "LEVEL" urgency: Urgency = Urgency::Low;
        /// Without `limit`, take at most this share of `fleet-capacity`, such as 25% or 0.25.
        "fleet-share" "SHARE" fleet_share: Option<Share> = None => "by urgency";
        /// Throttle the loop when its queries take longer than this in one `throttle-window`, over the fleet.
        "db-time-budget" "DURATION" db_time_budget: Option<Duration> = None;
        /// Throttle harder, and hold recovery, while more of its connections than this are active.
        "db-connection-budget" "N" db_connection_budget: Option<u32> = None;
    }
}

impl LoopSettings {
    /// The defaults, for a loop of this name.
    pub fn new(name: impl Into<String>) -> Self {
        Self::default().name(name.into())
    }

    pub(crate) fn lanes(&self) -> u32 {
        if self.schedule.is_some() { 1 } else { self.concurrency }
    }

    /// A file's reader has already filled in its own default.
    pub(crate) fn give_up_action(&self) -> OnGiveUp {
        self.on_give_up.unwrap_or(if self.schedule.is_some() { OnGiveUp::Restart } else { OnGiveUp::Exit })
    }

    pub(crate) fn pacing(&self) -> Rules {
        Rules {
            max_failures: self.max_failures,
            wait_time: self.wait_time,
            wait_time_after_fail: self.wait_time_after_fail,
            max_backoff: self.max_backoff,
        }
    }

    pub(crate) fn timetable(&self) -> Option<Timetable<'_>> {
        Some(Timetable {
            schedule: self.schedule.as_ref()?,
            zone: &self.timezone,
            catch_up: self.catch_up,
            window: self.catch_up_window,
            delay: catch_up::delay_for(&self.name, self.jitter),
        })
    }

    /// The time of the one run that this process makes, under `--once`.
    pub(crate) fn only_run(&self) -> Option<jiff::Timestamp> {
        self.schedule.as_ref()?.only_run()
    }

    pub(crate) fn budgets(&self) -> Budgets {
        Budgets { db_time: self.db_time_budget, connections: self.db_connection_budget }
    }

    /// The most iterations at once, if settings fix it rather than the number of lanes.
    pub(crate) fn maximum(&self, fleet_capacity: Option<NonZeroU32>) -> Option<u32> {
        let share = self.fleet_share.unwrap_or(match self.urgency {
            Urgency::High => Share(350_000),
            Urgency::Low => Share(200_000),
            Urgency::Throttled => Share(150_000),
        });
        let of_capacity = fleet_capacity.map(|capacity| throttle::share_of(capacity.get(), share.0));
        self.limit.map(NonZeroU32::get).or(of_capacity)
    }

    /// Values that cannot work, alone or together, each with the key to mend.
    pub(crate) fn problems(&self) -> Vec<(&'static str, String)> {
        let not_http = |url: &Option<Secret>| {
            let is_http = |url: url::Url| matches!(url.scheme(), "http" | "https");
            url.as_ref().is_some_and(|url| !url.reveal().parse().is_ok_and(is_http))
        };
        let bad_name = matches!(self.name.trim(), "" | "." | "..")
            || self.name.len() > MAX_NAME_BYTES
            || self.name.contains(char::is_control);
        let never_succeeds = !self.max_iteration_time.is_zero() && self.min_iteration_time >= self.max_iteration_time;
        let checks = [
            ("name", bad_name, "expected 1 to 128 bytes of printable text"),
            ("concurrency", !(1..=MAX_CONCURRENCY).contains(&self.concurrency), "expected 1 to 100000 lanes"),
            (
                "min-iteration-time",
                never_succeeds,
                "no iteration could succeed; make it shorter than max-iteration-time",
            ),
            ("heartbeat-url", not_http(&self.heartbeat_url), "expected an http:// or https:// URL"),
            ("heartbeat-fail-url", not_http(&self.heartbeat_fail_url), "expected an http:// or https:// URL"),
            (
                "db-time-budget",
                self.db_time_budget == Some(Duration::ZERO),
                "the loop could never run; leave it out for no budget",
            ),
            (
                "wake-on",
                self.schedule.is_some() && !self.wake_on.is_empty(),
                "a loop with a schedule runs only at its times; remove one of the two, or set wake-on = [] for it",
            ),
            (
                "wake-on",
                self.postgres.is_none() && self.wake_on.iter().any(|source| matches!(source, WakeSource::Postgres(_))),
                "a channel is in the loop's database; set postgres",
            ),
            (
                "allow-tls",
                self.allow_tls.iter().any(|endpoint| self.allow_tcp.contains(endpoint)),
                "an endpoint is either plain or TLS; remove it from allow-tcp",
            ),
        ];
        let problems = checks.into_iter().filter(|check| check.1).map(|(key, _, fix)| (key, fix.to_owned()));
        problems.chain(self.http_headers.problem(&self.allow_http).map(|problem| ("http-headers", problem))).collect()
    }

    /// Settings that differ from their defaults, and that a native handler would not be held to.
    pub(crate) fn problems_without_plugin(&self) -> Vec<(&'static str, String)> {
        const PLUGINS_ONLY: [&str; 15] = [
            "fuel",
            "max-memory",
            "instance",
            "args",
            "env",
            "dir",
            "allow-http",
            "http-headers",
            "allow-tcp",
            "allow-tls",
            "wake-on",
            "postgres",
            "postgres-pool-size",
            "record",
            "rollback",
        ];
        let defaults = Self::default();
        let changed = Self::ALL.iter().filter(|setting| (setting.show)(self) != (setting.show)(&defaults));
        let problem = "it has no effect on a native handler; leave it out, or make the handler a plugin";
        changed
            .filter(|setting| PLUGINS_ONLY.contains(&setting.key))
            .map(|setting| (setting.key, problem.into()))
            .collect()
    }

    /// Like [`Self::problems`], for values that only conflict when one loop states both.
    pub(crate) fn stated_problems(&self, is_stated: impl Fn(&str) -> bool) -> Vec<(&'static str, String)> {
        let mut problems = self.problems();
        if self.schedule.is_some() && self.concurrency > 1 && is_stated("concurrency") {
            problems.push(("concurrency", "a loop with a schedule has one lane; remove one of the two".into()));
        }
        problems
    }
}

impl Scalar for Rate {
    fn parse(text: &str, base: &Path) -> Result<Self, String> {
        let rate = text.split_once('/').and_then(|(count, span)| {
            let span = [span.trim().to_owned(), format!("1{}", span.trim())];
            Self::new(count.trim().parse().ok()?, span.iter().find_map(|span| Duration::parse(span, base).ok())?)
        });
        rate.ok_or_else(|| "expected at least 1 in a span of 1ms to 7 days, such as \"100/1m\" or \"5/s\"".into())
    }

    fn show(&self) -> String {
        format!("{}/{}", self.count, self.span.show())
    }
}

words!(CatchUp { "latest" => Latest, "all" => All, "none" => None });

/// Whether a plugin's instance outlives an iteration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instance {
    /// It is kept until an iteration fails.
    Reuse,
    /// Every iteration gets a new one.
    Fresh,
}
words!(Instance { "reuse" => Reuse, "fresh" => Fresh });

/// What follows when a loop gives up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnGiveUp {
    /// The loop ends. The command also drains its other loops, and exits.
    Exit,
    /// The loop ends, and the others go on.
    Stop,
    /// The loop goes on trying with new instances, and counts as given up until it succeeds.
    Restart,
}
words!(OnGiveUp { "restart" => Restart, "stop" => Stop, "exit" => Exit });

/// How much of the fleet a loop may take by default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// 35%.
    High,
    /// 20%.
    Low,
    /// 15%.
    Throttled,
}
words!(Urgency { "high" => High, "low" => Low, "throttled" => Throttled });

/// A part of the fleet's capacity, above 0 and at most 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share(u32);

impl Share {
    /// A share from a fraction such as 0.25, if it is in range.
    pub fn new(fraction: f64) -> Option<Self> {
        (fraction > 0.0 && fraction <= 1.0).then(|| Self((fraction * 1e6).round() as u32))
    }
}

impl Scalar for Share {
    const SHAPE: Shape = Shape::Quantity;

    fn parse(text: &str, _: &Path) -> Result<Self, String> {
        let (number, scale) = text.strip_suffix('%').map_or((text, 1.0), |percent| (percent.trim(), 100.0));
        let share = number.parse::<f64>().ok().and_then(|number| Self::new(number / scale));
        share.ok_or_else(|| "expected a share above 0 and up to 100%, such as \"25%\" or 0.25".into())
    }

    fn show(&self) -> String {
        format!("{}%", f64::from(self.0) / 1e4)
    }
}
