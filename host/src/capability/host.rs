//! The `host` interface.

use std::time::Duration;

use super::Sandbox;
use super::bindings::wasm_iterate::plugin::host::Host;

impl Host for Sandbox {
    #[inline]
    fn touch_watchdog(&mut self) {
        self.clock.touch_lately();
    }

    fn stop_requested(&mut self) -> bool {
        self.clock.stop_requested()
    }

    fn time_left_ms(&mut self) -> Option<u64> {
        self.clock.time_left().map(|left| left.as_millis() as u64)
    }

    fn retry_after_ms(&mut self, ms: u64) {
        self.clock.retry_after(Duration::from_millis(ms));
    }
}
