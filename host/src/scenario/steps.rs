//! What a plugin saw that depends on timing: clocks, which of its waits ended first, and how much each read gave.

use std::collections::HashMap;
use std::fmt::{self, Write};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// In a file, a line for each: nanoseconds since the start, the kind, a value, and for a poll what was ready.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Steps(pub Vec<Step>);

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub at: Duration,
    pub kind: StepKind,
    pub value: u64,
    pub ready: Box<[PollableName]>,
}

macro_rules! spelled {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident $word:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($(#[$doc])* $variant,)+ }

        impl $name {
            pub const WORDS: &[&str] = &[$($word),+];

            fn parse(word: &str) -> Option<Self> {
                match word { $($word => Some(Self::$variant),)+ _ => None }
            }
        }
    };
}

spelled! {
    StepKind {
        /// A request, a query, a connection or a call on the state. Other steps are matched up between two of these, so
        /// that a new instance, which takes some extra ones as it starts, is soon in step again.
        Call "call",
        Print "print",
        Wall "wall",
        Monotonic "monotonic",
        TimerClock "timer-clock",
        /// The end of a wait for one thing.
        Wait "wait",
        /// The end of a wait for any of several. Its value counts those that were ready, and older than the iteration.
        Poll "poll",
        Ready "ready",
        Read "read",
        Room "room",
        Seed "seed",
        Stop "stop",
        TimeLeft "time-left",
    }
}

spelled! {
    PollableKind {
        Input "input",
        Output "output",
        Response "response",
        Trailers "trailers",
        Query "query",
        Socket "socket",
        Name "name",
        Sleep "sleep",
        /// A sleep of no length, of which executors make one once in an instance, and poll it ever after.
        Yield "yield",
    }
}

/// Names a pollable by when it was made. Handles differ between instances, and so does the order of a poll's list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PollableName {
    kind: PollableKind,
    calls_before: u32,
    /// Among those of its kind since that call.
    number: u32,
}

impl PollableName {
    /// Whether it may stand for one that the recorded instance had from an earlier iteration.
    pub fn may_be_kept(self) -> bool {
        matches!(self.kind, PollableKind::Yield | PollableKind::Output)
    }
}

/// The names of the pollables that the current iteration has made, by their handles.
#[derive(Default)]
pub struct PollableNames {
    calls: u32,
    made: [u32; PollableKind::WORDS.len()],
    names: HashMap<u32, PollableName>,
}

impl PollableNames {
    pub fn count_call(&mut self) {
        self.calls = self.calls.wrapping_add(1);
        self.made = Default::default();
    }

    pub fn add(&mut self, handle: u32, kind: PollableKind) {
        let made = &mut self.made[kind as usize];
        self.names.insert(handle, PollableName { kind, calls_before: self.calls, number: *made });
        *made = made.wrapping_add(1);
    }

    pub fn get(&self, handle: u32) -> Option<PollableName> {
        self.names.get(&handle).copied()
    }
}

impl Steps {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl TryFrom<String> for Steps {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let lines = text.lines().filter(|line| !line.trim().is_empty());
        let refuse = |line| format!("`{line:.80}` is no step; restore it, or delete [exact]");
        lines.map(|line| parse_step(line).ok_or_else(|| refuse(line))).collect::<Result<_, _>>().map(Self)
    }
}

impl From<Steps> for String {
    fn from(steps: Steps) -> Self {
        steps.0.iter().fold(String::new(), |mut text, step| {
            let _cannot_fail = writeln!(text, "{step}");
            text
        })
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.at.as_nanos(), StepKind::WORDS[self.kind as usize], self.value)?;
        self.ready.iter().try_for_each(|PollableName { kind, calls_before, number }| {
            write!(f, " {}.{calls_before}.{number}", PollableKind::WORDS[*kind as usize])
        })
    }
}

fn parse_step(line: &str) -> Option<Step> {
    let name = |word: &str| {
        let (kind, (calls, number)) =
            word.split_once('.').and_then(|(kind, rest)| Some((kind, rest.split_once('.')?)))?;
        Some(PollableName {
            kind: PollableKind::parse(kind)?,
            calls_before: calls.parse().ok()?,
            number: number.parse().ok()?,
        })
    };
    let mut words = line.split_whitespace();
    Some(Step {
        at: Duration::from_nanos(words.next()?.parse().ok()?),
        kind: StepKind::parse(words.next()?)?,
        value: words.next()?.parse().ok()?,
        ready: words.map(name).collect::<Option<_>>()?,
    })
}
