//! The dead man's switch: pings that tell an outside monitor that a loop is alive.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::{Url, redirect};
use tokio::sync::Notify;

use crate::background::Background;
use crate::clock::Moment;
use crate::config::{LoopSettings, Secret};
use crate::event::{Emitter, Event, EventKind, Level, Sink};
use crate::tls::Trust;

const TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_WAITS: [Duration; 3] = [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(4)];
/// The longest that a monitor which does not answer can delay the host's exit.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Heartbeat {
    this: Weak<Self>,
    events: Emitter,
    background: Background,
    /// There is a URL, and no success is waiting to be sent to it.
    wants_success: AtomicBool,
    urgent: Notify,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    url: Option<Secret>,
    fail_url: Option<Secret>,
    interval: Duration,
    trust: Trust,
    success_unsent: bool,
    give_up_unsent: bool,
    stopped: bool,
    /// A task is sending, or is sitting out the interval. There is none while nothing happens.
    sending: bool,
}

impl Heartbeat {
    pub fn new(events: Emitter, background: Background) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            events,
            background,
            wants_success: false.into(),
            urgent: Notify::new(),
            state: Mutex::default(),
        })
    }

    pub fn configure(&self, settings: &LoopSettings, trust: Trust) {
        self.update(|state| {
            state.url.clone_from(&settings.heartbeat_url);
            state.fail_url.clone_from(&settings.heartbeat_fail_url);
            state.interval = settings.heartbeat_interval;
            state.trust = trust;
        });
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        self.wants_success.store(state.url.is_some() && !state.success_unsent, Relaxed);
        if (state.success_unsent || state.give_up_unsent)
            && !std::mem::replace(&mut state.sending, true)
            && let Some(this) = self.this.upgrade()
        {
            self.background.spawn_awaited(this.send_all());
        }
        result
    }

    async fn send_all(self: Arc<Self>) {
        let send = async {
            while let Some((setting, url, trust)) = self.update(State::take_next) {
                let began = Moment::now();
                // A success that is still being retried must not hold up, or follow, word of giving up.
                let overtaken = async {
                    while !self.state.lock().give_up_unsent {
                        self.urgent.notified().await;
                    }
                };
                let outcome = tokio::select! {
                    outcome = ping(&url, trust) => outcome,
                    () = overtaken => continue,
                };
                url.take_warning().into_iter().for_each(|warning| self.events.emit(EventKind::warning(warning)));
                if let Err(error) = outcome {
                    self.events.emit(EventKind::warning(format!("could not ping {setting}: {error:#}")));
                }
                while let Some(due) = self.update(|state| state.next_due(began)) {
                    tokio::select! {
                        () = due.reached() => break,
                        () = self.urgent.notified() => {}
                    }
                }
            }
        };
        let out_of_time = async {
            self.background.closing().await;
            tokio::time::sleep(EXIT_TIMEOUT).await;
        };
        tokio::select! {
            () = send => {}
            () = out_of_time => {}
        }
    }
}

impl State {
    fn take_next(&mut self) -> Option<(&'static str, Secret, Trust)> {
        let give_up = std::mem::take(&mut self.give_up_unsent).then(|| self.fail_url.clone()).flatten();
        let next = give_up.map(|url| ("heartbeat-fail-url", url)).or_else(|| {
            let success = std::mem::take(&mut self.success_unsent).then(|| self.url.clone()).flatten();
            success.map(|url| ("heartbeat-url", url))
        });
        self.sending = next.is_some();
        next.map(|(setting, url)| (setting, url, self.trust.clone()))
    }

    /// When the ping after one that began at `last` may go, or `None` for at once.
    fn next_due(&self, last: Moment) -> Option<Moment> {
        (!self.stopped && !self.give_up_unsent).then(|| last + self.interval)
    }
}

impl Sink for Heartbeat {
    fn record(&self, event: &Event) {
        match event.kind {
            EventKind::Started(_) => self.update(|state| state.stopped = false),
            EventKind::IterationSuccess { .. } if self.wants_success.load(Relaxed) => {
                self.update(|state| state.success_unsent = true)
            }
            // A success sent after this would tell the monitor that all is well again.
            EventKind::GaveUp { .. } => {
                self.update(|state| {
                    state.success_unsent = false;
                    state.give_up_unsent = state.fail_url.is_some();
                });
                self.urgent.notify_one();
            }
            EventKind::Stopped { .. } => {
                self.update(|state| state.stopped = true);
                self.urgent.notify_one();
            }
            _ => {}
        }
    }

    #[inline]
    fn wants_routine(&self, level: Level) -> bool {
        level == Level::Info && self.wants_success.load(Relaxed)
    }
}

/// Errors never hold the URL, which is all that it takes to fake a heartbeat.
async fn ping(url: &Secret, trust: Trust) -> anyhow::Result<()> {
    // The system's roots are read from files.
    let client = tokio::task::spawn_blocking(move || trust.http_client()).await??;
    let client = client.timeout(TIMEOUT).referer(false).redirect(redirect::Policy::custom(follow_if_same_ping));
    let client = client.user_agent(crate::text::USER_AGENT).build()?;
    let mut waits = RETRY_WAITS.into_iter();
    loop {
        let error = match client
            .get(url.current().await.trim())
            .send()
            .await
            .and_then(reqwest::Response::error_for_status)
        {
            Ok(response) if response.status().is_success() => return Ok(()),
            Ok(response) => anyhow::bail!(
                "it answered {}, perhaps to send it to a login page; give the final URL, and let it pass without a login",
                response.status()
            ),
            Err(error) => error,
        };
        let may_pass =
            error.status().is_none_or(|status| status.is_server_error() || status == http::StatusCode::REQUEST_TIMEOUT);
        match waits.next().filter(|_| may_pass) {
            Some(wait) => tokio::time::sleep(wait).await,
            None => return Err(error.without_url().into()),
        }
    }
}

/// Follows a move to HTTPS or to a trailing slash. Any other page may answer 200 without being the monitor.
fn follow_if_same_ping(attempt: redirect::Attempt<'_>) -> redirect::Action {
    fn ping(url: &Url) -> (Option<&str>, &str, Option<&str>) {
        (url.host_str(), url.path().trim_end_matches('/'), url.query())
    }
    let is_same = |from: &Url| {
        ping(from) == ping(attempt.url()) && (from.scheme() == "http" || attempt.url().scheme() == "https")
    };
    if attempt.previous().len() <= 3 && attempt.previous().last().is_some_and(is_same) {
        attempt.follow()
    } else {
        attempt.stop()
    }
}
