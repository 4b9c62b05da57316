//! Computation to time. As a plugin, it does what its argument names.

use std::collections::HashMap;
use std::hint::black_box;
use std::io::Read;

use wasm_iterate_sdk::{Context, Next, Result, handler};

/// What [`compute`] can do.
pub const NAMES: [&str; 5] = ["json", "sieve", "regex", "words", "gzip"];
/// Touches in one iteration of `touch`.
pub const TOUCHES: u32 = 1_000_000;

fn run(context: Context) -> Result {
    match std::env::args().nth(1).unwrap_or_default().as_str() {
        "touch" => (0..TOUCHES).for_each(|_| context.touch_watchdog()),
        name => compute(name)?,
    }
    Ok(Next::Wait)
}
handler!(run);

/// Does some milliseconds of one of the [`NAMES`].
pub fn compute(name: &str) -> Result<()> {
    let records = || {
        (0..5000)
            .map(|id| format!(r#"{{"id":{id},"mail":"user{id}@example.com","tags":["a","b"],"score":{id}.5}}"#))
            .collect::<Vec<_>>()
            .join(",")
    };
    black_box(match name {
        "json" => serde_json::from_str::<serde_json::Value>(&format!("[{}]", records()))?.to_string().len(),
        "regex" => regex::bytes::RegexBuilder::new(r"([a-z]+)([0-9]+)@([a-z.]+)")
            .unicode(false)
            .build()?
            .captures_iter(records().as_bytes())
            .count(),
        "sieve" => sieve(black_box(3_000_000)),
        "words" => ranked_words(&records()).len(),
        "gzip" => flate2::read::GzEncoder::new(records().as_bytes(), Default::default()).read_to_end(&mut Vec::new())?,
        _ => return Err(format!("expected touch, or one of {NAMES:?}").into()),
    });
    Ok(())
}

fn sieve(limit: usize) -> usize {
    let mut composite = vec![false; limit];
    for number in 2..=limit.isqrt() {
        if !composite[number] {
            (number * number..limit).step_by(number).for_each(|multiple| composite[multiple] = true);
        }
    }
    composite.iter().skip(2).filter(|composite| !**composite).count()
}

fn ranked_words(text: &str) -> Vec<(String, u32)> {
    let mut counts = HashMap::new();
    for word in text.split(|character: char| !character.is_alphanumeric()).filter(|word| !word.is_empty()) {
        *counts.entry(word.to_uppercase()).or_default() += 1;
    }
    let mut ranked = Vec::from_iter(counts);
    ranked.sort_by(|(word, count): &(String, u32), (other, its_count)| its_count.cmp(count).then(word.cmp(other)));
    ranked
}
