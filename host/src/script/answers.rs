//! Which answer a call gets, and what happens when there is none.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroU64;
use std::path::Path;
use std::time::Duration;

use super::Script;
use crate::config::Endpoint;
use crate::digest::sha256;
use crate::scenario::{FileNeed, HttpAnswer, QueryAnswer, Scenario, TcpAnswer, TimeLength, pattern};

/// A kind of answer that a scenario lists.
pub trait Answer: Sized + 'static {
    const LIST: usize;

    fn all(scenario: &Scenario) -> &[Self];
    fn times(&self) -> Option<NonZeroU64>;
    /// The call that it answers.
    fn question(&self) -> String;
}

/// A call that the scenario has no answer to.
#[derive(Clone, Debug)]
pub struct Unanswered {
    pub asked: String,
    /// What the scenario has in its place.
    pub known: String,
}

/// How often each answer has been given.
pub struct Uses {
    counts: HashMap<(usize, usize), u64>,
    /// For each list, those that are not used up.
    open: [BTreeSet<usize>; 3],
    in_this_iteration: Vec<(usize, usize)>,
}

/// Recorded draws are found by their length, so that a new instance's own seeding does not shift them.
pub struct RandomBytes {
    recorded: HashMap<usize, VecDeque<usize>>,
    seeded: fastrand::Rng,
}

impl Script {
    /// The first answer that fits, and is not used up.
    pub fn unused_answer<T: Answer>(&self, fits: impl Fn(&T) -> bool) -> Option<&T> {
        let (all, uses) = (T::all(&self.scenario), &mut self.progress.lock().uses);
        let index = uses.open[T::LIST].iter().copied().find(|index| fits(&all[*index]))?;
        let count = uses.counts.entry((T::LIST, index)).or_default();
        *count += 1;
        if *count >= all[index].times().map_or(1, Into::into) {
            uses.open[T::LIST].remove(&index);
        }
        uses.in_this_iteration.push((T::LIST, index));
        Some(&all[index])
    }

    /// Like [`Self::unused_answer`], but outside a replay the last that fits goes on answering.
    pub fn answer<T: Answer>(&self, fits: impl Fn(&T) -> bool) -> Option<&T> {
        let last = || T::all(&self.scenario).iter().rfind(|answer| fits(answer)).filter(|_| !self.options.is_replay);
        self.unused_answer(&fits).or_else(last)
    }

    pub fn unused_answers(&self) -> usize {
        let Scenario { http, query, tcp, .. } = &*self.scenario;
        http.len() + query.len() + tcp.len() - self.progress.lock().uses.counts.len()
    }

    /// Ends the run at a call that no answer of its kind fits.
    pub async fn stop_unanswered<T: Answer, Never>(&self, asked: String) -> Never {
        let all = T::all(&self.scenario);
        let likeness =
            |known: &String| known.bytes().zip(asked.bytes()).take_while(|(one, other)| one == other).count();
        let open: Vec<_> = self.progress.lock().uses.open[T::LIST].iter().map(|index| all[*index].question()).collect();
        let nearest = |questions: Vec<String>| questions.into_iter().rev().max_by_key(likeness);
        let known = match (nearest(open), self.options.is_replay) {
            (Some(known), _) => known,
            (None, true) => "no more calls of this kind".into(),
            (None, false) => nearest(all.iter().map(T::question).collect()).unwrap_or("no call of this kind".into()),
        };
        self.halt(asked, known).await
    }

    /// Gives no answer. A recording that was cut short does not know that none came.
    pub async fn keep_silent<Never>(&self, asked: impl FnOnce() -> String) -> Never {
        if self.scenario.recorded.as_ref().is_some_and(|recorded| recorded.cut) {
            self.halt_now(asked(), "nothing more");
        }
        std::future::pending().await
    }

    pub async fn halt<Never>(&self, asked: String, known: impl Into<String>) -> Never {
        self.halt_now(asked, known);
        std::future::pending().await
    }

    /// For a call that cannot wait. The run ends when the plugin next does.
    pub fn halt_now(&self, asked: String, known: impl Into<String>) {
        let mut progress = self.progress.lock();
        // The recorded iteration was killed before it got this far, as this one will be.
        if !(self.awaits_recorded_kill() && progress.cursor.has_made_all_calls(&self.scenario)) {
            progress.unanswered.get_or_insert(Unanswered { asked, known: known.into() });
            self.interrupted.notify_waiters();
        }
    }

    pub fn first_unanswered(&self) -> Option<Unanswered> {
        self.progress.lock().unanswered.clone()
    }

    pub async fn until_unanswered(&self) {
        self.until(|progress| progress.unanswered.is_some()).await;
    }

    /// In a replay, stops at a file that the recording knows too little of.
    pub async fn check_file(&self, path: &Path, need: FileNeed) {
        let files = &self.scenario.files;
        if self.is_replay_of_recording() && !files.answer(path, need) && !files.has_link_on(path) {
            let known = match (files.0.contains_key(path), need) {
                (true, FileNeed::Contents) => "its size alone; it was not read, or was too large to keep",
                (true, _) => "the folder, which was not listed",
                (false, _) => "nothing on that path",
            };
            self.halt(format!("the file {}", path.display()), known).await
        }
    }

    /// How long an answer takes. Recorded steps have their own times, and Tokio's timers no part of a millisecond.
    pub fn delay(&self, after: TimeLength) -> Duration {
        if self.options.follows_steps { Duration::ZERO } else { super::steps::whole_milliseconds(after.0) }
    }

    pub async fn wait_for_answer(&self, after: TimeLength) {
        if !self.delay(after).is_zero() {
            tokio::time::sleep(self.delay(after)).await;
        }
    }

    pub fn random(&self, length: usize) -> Vec<u8> {
        let bytes = {
            let random = &mut self.progress.lock().random;
            match random.recorded.get_mut(&length).and_then(VecDeque::pop_front) {
                Some(index) => self.scenario.exact.random[index].0.clone(),
                None => std::iter::repeat_with(|| random.seeded.u8(..)).take(length).collect(),
            }
        };
        self.trace(|| ("random".into(), hex::encode(&bytes)));
        bytes
    }

    /// A name that the scenario does not list gets an address from the range that is kept for tests of networks.
    pub fn resolve(&self, name: &str) -> Vec<IpAddr> {
        let name = name.to_ascii_lowercase();
        let invented = || {
            let hash = sha256(&[name.as_bytes()]);
            vec![name.parse().unwrap_or(Ipv4Addr::new(198, 18, hash[0], hash[1]).into())]
        };
        self.scenario.names.get(&name).cloned().unwrap_or_else(invented)
    }

    pub fn is_address_of(&self, endpoint: &str, address: SocketAddr) -> bool {
        endpoint.parse::<Endpoint>().is_ok_and(|endpoint| {
            endpoint.port == address.port() && self.resolve(&endpoint.server_name()).contains(&address.ip())
        })
    }

    pub(super) fn is_replay_of_recording(&self) -> bool {
        self.options.is_replay && self.scenario.recorded.is_some()
    }
}

impl Uses {
    pub fn new(Scenario { http, query, tcp, .. }: &Scenario) -> Self {
        let open = [http.len(), query.len(), tcp.len()].map(|length| (0..length).collect());
        Self { counts: HashMap::new(), open, in_this_iteration: Vec::new() }
    }

    pub fn begin_iteration(&mut self) {
        self.in_this_iteration.clear();
    }

    /// A killed iteration's questions get the same answers again.
    pub fn take_back(&mut self) {
        for place in &self.in_this_iteration {
            self.counts.entry(*place).and_modify(|count| *count -= 1);
            self.open[place.0].insert(place.1);
        }
    }
}

impl RandomBytes {
    pub fn new(scenario: &Scenario) -> Self {
        let mut recorded = HashMap::<_, VecDeque<_>>::new();
        for (index, draw) in scenario.exact.random.iter().enumerate() {
            recorded.entry(draw.0.len()).or_default().push_back(index);
        }
        Self { recorded, seeded: fastrand::Rng::with_seed(scenario.seed.unwrap_or_default()) }
    }
}

impl Answer for HttpAnswer {
    const LIST: usize = 0;

    fn all(scenario: &Scenario) -> &[Self] {
        &scenario.http
    }

    fn times(&self) -> Option<NonZeroU64> {
        self.times
    }

    fn question(&self) -> String {
        let sent = self.sent.iter().filter(|sent| !sent.0.is_empty()).map(|sent| format!(" {sent}"));
        self.request.clone() + &sent.collect::<String>()
    }
}

impl Answer for QueryAnswer {
    const LIST: usize = 1;

    fn all(scenario: &Scenario) -> &[Self] {
        &scenario.query
    }

    fn times(&self) -> Option<NonZeroU64> {
        self.times
    }

    fn question(&self) -> String {
        let params: Vec<_> = self.params.iter().flatten().map(ToString::to_string).collect();
        let params = if params.is_empty() { String::new() } else { format!(" with ({})", params.join(", ")) };
        pattern::on_one_line(&self.sql) + &params
    }
}

impl Answer for TcpAnswer {
    const LIST: usize = 2;

    fn all(scenario: &Scenario) -> &[Self] {
        &scenario.tcp
    }

    fn times(&self) -> Option<NonZeroU64> {
        self.times
    }

    fn question(&self) -> String {
        format!("a connection to {}", self.address)
    }
}
