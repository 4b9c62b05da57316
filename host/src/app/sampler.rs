//! Counts a loop's active connections on its database server.

use std::sync::Arc;

use crate::capability::Grants;
use crate::event::EventKind;
use crate::postgres::{self, Pool, Statement};
use crate::supervisor::{HostContext, Running};

const SAMPLES_PER_WINDOW: u32 = 4;
const ACTIVE: &str =
    "select from pg_stat_activity where application_name = $1 and state <> 'idle' and backend_type = 'client backend'";

/// Samples for as long as `grants` are in use, if they have a budget for connections.
pub fn start(host: &HostContext, grants: &Arc<Grants>, running: &Running) {
    let settings = &grants.settings;
    let (Some(url), Some(_)) = (&settings.postgres, settings.db_connection_budget) else { return };
    // A connection of its own, because the loop's pool is fullest when the count matters most.
    let pool = Pool::new(url.clone(), grants.trust.clone(), "wasm-iterate sampler".into(), 1, Default::default());
    let statement =
        Statement { keep_rows: false, ..Statement::new(ACTIVE, [postgres::application_name(&settings.name)]) };
    let (grants, load, events) = (Arc::downgrade(grants), running.database().clone(), running.events().clone());
    let period = host.settings.throttle_window / SAMPLES_PER_WINDOW;
    host.background.spawn(async move {
        let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + period / 2, period);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
        let mut failing = false;
        while grants.strong_count() > 0 {
            ticks.tick().await;
            let sample = tokio::time::timeout(period * SAMPLES_PER_WINDOW, pool.run(&statement)).await;
            let sample = sample
                .map_err(|_| "it did not answer in time".to_owned())
                .and_then(|reply| reply.map_err(|error| error.to_string()));
            match &sample {
                Ok(reply) => load.sample_connections(reply.count as u32),
                Err(why) if !failing => events.emit(EventKind::warning(format!(
                    "cannot count connections for db-connection-budget, so the limit will not rise: {why}"
                ))),
                Err(_) => {}
            }
            failing = sample.is_err();
        }
    });
}
