//! Times wasm-iterate beside its peers and floors, and prints Markdown tables.
//!
//! Usage: `bench [SECTION…]`, with a release build of `wasm-iterate` in the same folder.

mod chart;
mod compute;
mod cost;
mod fleet;
mod floor;
mod growth;
mod io;
mod iteration;
mod languages;
mod large_fleet;
mod lateness;
mod measure;
mod observing;
mod queue;
mod recording;
mod scale;
mod throttling;

const SECTIONS: [(&str, fn()); 15] = [
    ("iteration", iteration::overhead),
    ("compute", compute::run),
    ("lateness", lateness::run),
    ("scale", scale::run),
    ("languages", languages::run),
    ("http", io::http),
    ("postgres", io::postgres),
    ("state", io::state),
    ("recording", recording::run),
    ("observing", observing::run),
    ("queue", queue::run),
    ("fleet", fleet::run),
    ("large-fleet", large_fleet::run),
    ("growth", growth::run),
    ("throttling", throttling::run),
];

fn main() {
    harness::install_tls_provider();
    let wanted: Vec<_> = std::env::args().skip(1).collect();
    let names = SECTIONS.map(|(name, _)| name);
    assert!(wanted.iter().all(|name| names.contains(&name.as_str())), "the sections are {names:?}");
    for (name, run) in
        SECTIONS.into_iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|wanted| wanted == name))
    {
        println!("\n## {name}\n\n| what | figure | compared |\n|---|---|---|");
        run();
    }
}
