//! What one instance's current iteration has taken in.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use crate::clock::Moment;
use crate::scenario::{
    FileNeed, Hex, PollableKind, PollableName, PollableNames, Scenario, Step, StepKind, TimeLength, Ungranted,
};

/// The most that a recording holds of bodies, rows, files and the like.
pub const MAX_BYTES: usize = 16 << 20;
const MAX_STEPS: usize = 200_000;
/// What any call is taken to cost beside its data.
const CALL_BYTES: usize = 256;

#[derive(Default)]
pub struct Recorder {
    /// Lets an iteration that took nothing in end without the lock.
    is_used: AtomicBool,
    notes: Mutex<Notes>,
}

#[derive(Default)]
pub struct Notes {
    /// Until it is saved, its steps count their time from [`Moment::ZERO`].
    pub scenario: Scenario,
    /// Values of `http-headers` as they were sent. A file may hold another by the end.
    pub secrets: BTreeSet<Vec<u8>>,
    pub denied: BTreeSet<Ungranted>,
    /// Keys whose first value is known, or no longer matters because the iteration has replaced it.
    pub settled_keys: BTreeSet<String>,
    pub absent_keys: BTreeSet<String>,
    pub listed_keys: Option<BTreeSet<String>>,
    pub state_calls: u64,
    pub is_cut: bool,
    pub stop_seen: Option<Moment>,
    bytes: usize,
    pollables: PollableNames,
    iteration: u64,
}

/// The place of one call's answer. It leads nowhere once its iteration is over.
pub struct Note<T> {
    recorder: Arc<Recorder>,
    list: fn(&mut Scenario) -> &mut Vec<T>,
    index: usize,
    iteration: u64,
    asked: Moment,
}

impl Recorder {
    pub fn notes(&self) -> MutexGuard<'_, Notes> {
        self.is_used.store(true, Relaxed);
        self.notes.lock()
    }

    /// Gives what has been noted, and starts afresh.
    pub fn take(&self) -> Notes {
        let mut notes = self.notes.lock();
        self.is_used.store(false, Relaxed);
        let next = Notes { iteration: notes.iteration + 1, ..Notes::default() };
        std::mem::replace(&mut notes, next)
    }

    #[inline]
    pub fn discard(&self) {
        if self.is_used.load(Relaxed) {
            self.take();
        }
    }

    pub fn step(&self, kind: StepKind, value: u64) {
        let mut notes = self.notes();
        match kind {
            StepKind::Call => notes.pollables.count_call(),
            StepKind::Stop if value != 0 => _ = notes.stop_seen.get_or_insert_with(Moment::now),
            _ => {}
        }
        notes.push_step(kind, value, Box::default());
    }

    /// Notes which handles a poll found ready.
    pub fn poll(&self, ready: impl ExactSizeIterator<Item = u32>) {
        let (mut notes, count) = (self.notes(), ready.len());
        let ready: Box<[_]> = ready.filter_map(|handle| notes.pollables.get(handle)).collect();
        if notes.make_room(size_of_val(&*ready)) {
            notes.push_step(StepKind::Poll, (count - ready.len()) as u64, ready);
        }
    }

    pub fn name_pollable(&self, handle: u32, kind: PollableKind) {
        self.notes().pollables.add(handle, kind);
    }

    /// Whether nothing more can be, or need be, noted of a path.
    pub fn knows_file(&self, path: &Path, need: FileNeed) -> bool {
        let notes = self.notes.lock();
        let files = &notes.scenario.files;
        let is_known = match need {
            FileNeed::Moving if files.0.get(path).is_some_and(|entry| entry.folder) => false,
            FileNeed::Moving | FileNeed::Overwriting => files.answer(path, FileNeed::Contents),
            _ => files.answer(path, need),
        };
        notes.is_cut || (is_known && !files.has_link_on(path))
    }

    pub fn random(&self, bytes: &[u8]) {
        let mut notes = self.notes();
        if notes.make_room(size_of::<Hex>() + bytes.len()) {
            notes.scenario.exact.random.push(Hex(bytes.to_vec()));
        }
    }

    /// Adds a call that has about `bytes` of data, unless the recording is full.
    pub fn open<T>(
        self: &Arc<Self>,
        list: fn(&mut Scenario) -> &mut Vec<T>,
        bytes: usize,
        call: impl FnOnce() -> T,
    ) -> Option<Note<T>> {
        let mut notes = self.notes();
        let iteration = notes.iteration;
        let calls = notes.make_room(CALL_BYTES + bytes).then(|| list(&mut notes.scenario))?;
        calls.push(call());
        Some(Note { recorder: self.clone(), list, index: calls.len() - 1, iteration, asked: Moment::now() })
    }
}

impl Notes {
    /// Once something has not fitted, nothing more does, so that a recording has no gaps.
    pub fn make_room(&mut self, bytes: usize) -> bool {
        self.is_cut |= bytes > self.room();
        self.bytes += if self.is_cut { 0 } else { bytes };
        !self.is_cut
    }

    pub fn room(&self) -> usize {
        MAX_BYTES - self.bytes
    }

    fn push_step(&mut self, kind: StepKind, value: u64, ready: Box<[PollableName]>) {
        let steps = &mut self.scenario.exact.steps.0;
        // A replay of a kill counts on knowing of every call.
        if steps.len() < MAX_STEPS || (kind == StepKind::Call && steps.len() < 2 * MAX_STEPS) {
            steps.push(Step { at: Moment::now().since(Moment::ZERO), kind, value, ready });
        }
    }

    pub(super) fn count_steps_from(&mut self, start: Moment) {
        let before: Duration = start.since(Moment::ZERO);
        self.scenario.exact.steps.0.iter_mut().for_each(|step| step.at = step.at.saturating_sub(before));
    }
}

impl<T> Note<T> {
    /// Adds about `bytes` to the call, if they fit.
    pub fn update(&self, bytes: usize, change: impl FnOnce(&mut T)) {
        let mut notes = self.recorder.notes();
        if notes.iteration == self.iteration && notes.make_room(bytes) {
            (self.list)(&mut notes.scenario).get_mut(self.index).map(change);
        }
    }

    pub fn is_current(&self) -> bool {
        self.recorder.notes.lock().iteration == self.iteration
    }

    pub fn waited(&self) -> TimeLength {
        TimeLength::measured(Moment::now().since(self.asked))
    }
}

impl<T> Clone for Note<T> {
    fn clone(&self) -> Self {
        Self { recorder: self.recorder.clone(), ..*self }
    }
}
