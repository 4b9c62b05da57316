//! Which answer a call gets.

use std::collections::{BTreeSet, HashMap};
use std::num::NonZeroU64;
use std::time::Duration;

use super::Script;
use crate::scenario::{HttpAnswer, QueryAnswer, Scenario, TcpAnswer, TimeLength, pattern};

/// A kind of answer that a scenario lists.
pub trait Answer: Sized + 'static {
    const LIST: usize;

    fn all(scenario: &Scenario) -> &[Self];
    fn times(&self) -> Option<NonZeroU64>;
    /// The call that it answers.
    fn question(&self) -> String;
}

/// How often each answer has been given.
pub struct Uses {
    counts: HashMap<(usize, usize), u64>,
    /// For each list, those that are not used up.
    pub open: [BTreeSet<usize>; 3],
    in_this_iteration: Vec<(usize, usize)>,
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

    /// How long an answer takes. Recorded steps have their own times, and Tokio's timers no part of a millisecond.
    pub fn delay(&self, after: TimeLength) -> Duration {
        if self.options.follows_steps { Duration::ZERO } else { super::steps::whole_milliseconds(after.0) }
    }

    pub async fn wait_for_answer(&self, after: TimeLength) {
        if !self.delay(after).is_zero() {
            tokio::time::sleep(self.delay(after)).await;
        }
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
