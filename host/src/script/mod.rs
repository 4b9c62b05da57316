//! One run of a scenario, as the capabilities see it: it answers their calls, and keeps a log of them.

mod answers;
mod effects;
mod names;
mod opening;
mod random;
mod state;
mod steps;
mod unanswered;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;

pub use self::answers::Answer;
use self::answers::Uses;
pub use self::effects::CallLog;
pub use self::opening::{Opening, Readings};
use self::random::RandomBytes;
pub use self::state::ScriptedState;
pub use self::steps::Alignment;
use self::steps::StepCursor;
pub use self::unanswered::Unanswered;
use crate::clock::{Moment, Now};
use crate::event::{Emitter, EventKind};
use crate::notified;
use crate::postgres::Pool;
use crate::scenario::{Scenario, Ungranted};
use crate::text::Rounded;

/// The most of a question or an answer that is shown.
const SHOWN_BYTES: usize = 300;

#[derive(Clone, Default)]
pub struct ScriptOptions {
    /// The plugin is the one that was recorded, so it is held to the recorded steps.
    pub follows_steps: bool,
    /// Each answer is given once, and what a recording does not know is not taken to be absent.
    pub is_replay: bool,
    /// Those that the plugin makes before it comes to the recorded ones.
    pub set_up_readings: Readings,
    /// The number of the point at which the handler is killed, from 0.
    pub kill_at: Option<usize>,
    /// Hears of each call.
    pub trace: Option<Emitter>,
    pub database: Option<RealDatabase>,
}

#[derive(Clone)]
pub struct RealDatabase {
    pub pool: Arc<Pool>,
    /// One on real time.
    pub runtime: Handle,
}

pub struct Script {
    pub scenario: Arc<Scenario>,
    pub options: ScriptOptions,
    pub start: Now,
    progress: Mutex<Progress>,
    interrupted: Notify,
}

struct Progress {
    /// Counts from 1, and leaves out one that was killed.
    iteration: u64,
    uses: Uses,
    random: RandomBytes,
    cursor: StepCursor,
    state: BTreeMap<String, Vec<u8>>,
    written_keys: BTreeSet<String>,
    state_calls: u64,
    call_log: CallLog,
    is_killed: bool,
    unanswered: Option<Unanswered>,
}

impl Script {
    pub fn new(scenario: Arc<Scenario>, options: ScriptOptions, start: Now) -> Arc<Self> {
        let listed = scenario.recorded.iter().flat_map(|recorded| recorded.listed_keys.iter().flatten());
        let given = scenario.state.iter().map(|(key, value)| (key.clone(), value.0.clone()));
        let progress = Progress {
            iteration: 0,
            uses: Uses::new(&scenario),
            random: RandomBytes::new(&scenario),
            cursor: StepCursor::new(options.set_up_readings),
            state: listed.map(|key| (key.clone(), Vec::new())).chain(given).collect(),
            written_keys: BTreeSet::new(),
            state_calls: 0,
            call_log: CallLog::default(),
            is_killed: false,
            unanswered: None,
        };
        Arc::new(Self { scenario, options, start, progress: progress.into(), interrupted: Notify::new() })
    }

    /// Gives the iteration's number in the scenario. After a kill, it is the killed one over again.
    pub fn begin_iteration(&self) -> u64 {
        let progress = &mut *self.progress.lock();
        if std::mem::take(&mut progress.is_killed) {
            progress.uses.take_back();
        } else {
            progress.iteration += 1;
        }
        progress.uses.begin_iteration();
        progress.cursor.begin_iteration(progress.iteration);
        progress.call_log.begin_iteration();
        progress.state_calls = 0;
        progress.iteration
    }

    pub fn denies(&self, what: Ungranted) -> bool {
        self.scenario.recorded.as_ref().is_some_and(|recorded| recorded.denied.contains(&what))
    }

    pub fn elapsed(&self) -> Duration {
        Moment::now().since(self.start.moment)
    }

    /// Under `--trace`, shows a call and its answer.
    pub fn trace(&self, exchange: impl FnOnce() -> (String, String)) {
        if let Some(events) = &self.options.trace {
            let ((call, answer), at) = (exchange(), self.progress.lock().cursor.time(self.elapsed()));
            events.emit(EventKind::info(format!("+{} {} → {}", Rounded(at), abridged(&call), abridged(&answer))));
        }
    }

    /// `has_happened` is asked again at each kill and each unanswered call.
    async fn until(&self, has_happened: impl Fn(&Progress) -> bool) {
        notified::until(&self.interrupted, || has_happened(&self.progress.lock()).then_some(())).await;
    }
}

pub fn abridged(text: &str) -> String {
    match text.floor_char_boundary(SHOWN_BYTES) {
        end if end < text.len() => format!("{}… ({} bytes)", &text[..end], text.len()),
        _ => text.to_owned(),
    }
}
