//! A guest's backtrace, as its author would want to read it.

use wasmtime::WasmBacktrace;

/// What runs between a plugin's own code and its trap, or its call to the host.
const RUNTIME_CRATES: [&str; 11] = [
    "__rustc",
    "alloc",
    "core",
    "dlmalloc",
    "hashbrown",
    "panic_abort",
    "std",
    "wasip2",
    "wasm_iterate_sdk",
    "wit_bindgen",
    "wstd",
];

/// One frame a line, with demangled names, from the innermost that is not the language's own.
pub fn frames(backtrace: &WasmBacktrace) -> Option<Box<str>> {
    let text = backtrace.to_string();
    let names: Vec<_> = text.lines().skip(1).map(function_name).collect();
    let own = &names[names.iter().position(|name| is_users(name)).unwrap_or(0)..];
    (!own.is_empty()).then(|| crate::text::shorten(own.join("\n")).into())
}

/// From a frame such as `0: 0xe54 - demo.wasm!std[d123b7a1a2ed1472]::exit::h16e503e64131828e`, `std::exit`.
fn function_name(frame: &str) -> String {
    let is_hash = |text: &str| (12..=16).contains(&text.len()) && text.chars().all(|c| c.is_ascii_hexdigit());
    let name = frame.split_once('!').map_or(frame.trim(), |(_, name)| name);
    let name = name.rsplit_once("::h").filter(|(_, hash)| is_hash(hash)).map_or(name, |(name, _)| name);
    let mut parts = name.split('[');
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |name, part| match part.split_once(']') {
        Some((hash, rest)) if is_hash(hash) => name + rest,
        _ => name + "[" + part,
    })
}

/// A name with no path is of C's library, unless the whole plugin has none.
fn is_users(name: &str) -> bool {
    let first_crate =
        name.split_once("::").and_then(|(start, _)| start.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next());
    first_crate.is_some_and(|name| !name.is_empty() && !RUNTIME_CRATES.contains(&name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_the_users_frames_from_the_runtimes() {
        for (frame, name, is_own) in [
            ("0: 0x1 - a.wasm!abort", "abort", false),
            ("1: 0x1 - a.wasm!<std[d123b7a1a2ed1472]::time::Instant>::now", "<std::time::Instant>::now", false),
            ("2: 0x1 - a.wasm!<[u8] as core[0123456789abcdef]::Read>::read", "<[u8] as core::Read>::read", false),
            (
                "3: 0x1 - a.wasm!<&mut job::Order as core::Add>::add::h16e503e64131828e",
                "<&mut job::Order as core::Add>::add",
                true,
            ),
        ] {
            assert_eq!((function_name(frame).as_str(), is_users(name)), (name, is_own));
        }
    }
}
