use wasm_iterate_sdk::{Context, Next, Result, handler, state};

/// One unit of work. It may be `async`, and `?` works on any error.
fn run(context: Context) -> Result {
    let runs = state::get_json::<u64>("runs")?.unwrap_or(0) + 1;
    println!("hello from run {runs}");
    context.touch_watchdog();
    state::set_json("runs", &runs)?;
    Ok(Next::Wait)
}
handler!(run);

#[cfg(test)]
mod tests {
    use wasm_iterate_sdk::testing::TestHost;

    use super::*;

    #[test]
    fn counts_its_runs() {
        let mut host = TestHost::new();
        assert_eq!(host.iterate(run), Ok(Next::Wait));
        assert_eq!(host.iterate(run), Ok(Next::Wait));
        assert_eq!(host.state["runs"], b"2");
    }
}
