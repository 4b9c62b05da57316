//! Prints the seconds that Extism takes for an empty call with a timeout set, and for a fresh plugin and its call. With
//! the argument `lateness`, prints how late it stops each of 50 calls that spin.

use std::time::{Duration, Instant};

use extism::{Error, Manifest, Plugin, PluginBuilder, Wasm};

const EMPTY: &str = r#"(module (memory (export "memory") 17) (func (export "iterate") (result i32) (i32.const 0)))"#;
const SPINS: &str =
    r#"(module (memory (export "memory") 17) (func (export "iterate") (result i32) (loop (br 0)) (i32.const 0)))"#;

fn main() -> Result<(), Error> {
    if std::env::args().any(|argument| argument == "lateness") { lateness() } else { calls() }
}

fn lateness() -> Result<(), Error> {
    let limit = Duration::from_millis(100);
    let manifest = Manifest::new([Wasm::data(SPINS)]).with_timeout(limit);
    let compiled = PluginBuilder::new(manifest).with_cache_disabled().compile()?;
    for _ in 0..50 {
        let (mut plugin, start) = (Plugin::new_from_compiled(&compiled)?, Instant::now());
        assert!(plugin.call::<(), ()>("iterate", ()).is_err());
        println!("{}", start.elapsed().as_secs_f64() - limit.as_secs_f64());
    }
    Ok(())
}

fn calls() -> Result<(), Error> {
    let manifest = Manifest::new([Wasm::data(EMPTY)]).with_timeout(Duration::from_secs(60));
    let compiled = PluginBuilder::new(manifest).with_cache_disabled().compile()?;
    let call = |plugin: &mut Plugin| plugin.call::<(), ()>("iterate", ());
    let mut plugin = Plugin::new_from_compiled(&compiled)?;
    let reused = best(50_000, || call(&mut plugin))?;
    let fresh = best(2000, || call(&mut Plugin::new_from_compiled(&compiled)?))?;
    println!("{reused} {fresh}");
    Ok(())
}

fn best(times: u32, mut work: impl FnMut() -> Result<(), Error>) -> Result<f64, Error> {
    (0..5).try_fold(f64::INFINITY, |best, _| {
        let start = Instant::now();
        (0..times).try_for_each(|_| work())?;
        Ok(best.min(start.elapsed().as_secs_f64() / f64::from(times)))
    })
}
