//! Prints its arguments and environment, and exits with the status in its first argument.

fn main() {
    let args: Vec<_> = std::env::args().skip(1).collect();
    println!("{args:?} {:?}", std::env::vars().collect::<Vec<_>>());
    if let Some(status) = args.first().and_then(|status| status.parse().ok()) {
        eprintln!("giving {status}");
        std::process::exit(status);
    }
}
