//! What happens at a call that the scenario has no answer to.

use std::path::Path;

use super::{Answer, Script};
use crate::scenario::FileNeed;

#[derive(Clone, Debug)]
pub struct Unanswered {
    pub asked: String,
    /// What the scenario has in its place.
    pub known: String,
}

impl Script {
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
}
