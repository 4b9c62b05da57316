//! The `wasm-iterate` command.

fn main() -> std::process::ExitCode {
    wasm_iterate::cli::main()
}
