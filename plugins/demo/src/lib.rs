//! Counts primes, and on its third iteration falls into an endless loop.

use wasm_iterate_sdk::{Context, Next, Result, handler};

const BATCH: u64 = 200_000;

fn count_primes(context: Context) -> Result {
    let numbers = (context.iteration - 1) * BATCH..context.iteration * BATCH;
    if context.iteration % 5 == 3 {
        println!("waiting for a lock that nobody will release");
        wait_for_lock();
    }
    let primes = numbers.clone().inspect(|_| context.touch_watchdog()).filter(|number| is_prime(*number)).count();
    println!("found {primes} primes in {numbers:?}");
    Ok(Next::Wait)
}
handler!(count_primes);

fn is_prime(number: u64) -> bool {
    number >= 2 && (2..=number.isqrt()).all(|divisor| !number.is_multiple_of(divisor))
}

#[inline(never)]
fn wait_for_lock() {
    while std::hint::black_box(true) {}
}
