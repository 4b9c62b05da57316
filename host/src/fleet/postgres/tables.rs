//! The fleet's two tables.
//!
//! Ledgers are in an unlogged table. Writing one costs no sync, and Postgres empties the table at a crash and on a
//! promoted replica, which are just the cases in which a logged one could be out of date without anyone knowing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::clock::Moment;
use crate::config::{HostSettings, Secret};
use crate::fleet::{Answer, Ledger, MemberId, Report};
use crate::postgres::{self, Pool, Reply, Statement};
use crate::tls::Trust;

const POOL_SIZE: u32 = 4;
const OVERLOADED: &str =
    "it answers, but the hosts ask more than it gets through; give them a redis, or a longer lease";

/// A ledger of fifty hosts has 20 kB. The default compression of that costs several times the rest of an exchange,
/// while `lz4` is cheap, and lets the row be rewritten within its page. Not every server has it.
const CREATE: &str = "
    create table if not exists wasm_iterate_fleet_loops
        (namespace text, loop text, paused bool not null, primary key (namespace, loop));
    create unlogged table if not exists wasm_iterate_fleet_ledgers
        (namespace text, loop text, revision bigint not null, ledger text not null, primary key (namespace, loop))
        with (fillfactor = 20, toast_tuple_target = 4000);
    begin
        execute 'alter table wasm_iterate_fleet_ledgers alter ledger set compression lz4';
    exception when syntax_error or feature_not_supported or insufficient_privilege then
    end";

const READ: &str = "select (extract(epoch from clock_timestamp()) * 1e6)::bigint, revision, ledger,
        ledger is not null or exists (select from wasm_iterate_fleet_loops where (namespace, loop) = ($1, $2))
    from (select) as always left join wasm_iterate_fleet_ledgers on (namespace, loop) = ($1, $2)";

/// Each of these gives a row if it wrote, and tells the members in `$6` on the channels in `$5`.
const REPLACE: &str = "with written as (
        update wasm_iterate_fleet_ledgers set revision = revision + 1, ledger = $4
        where (namespace, loop, revision) = ($1, $2, $3) returning 1)
    select (select count(pg_notify(channel, member)) from unnest($5::text[], $6::text[]) as news (channel, member))
    from written";
const INSERT: &str =
    "with known as (insert into wasm_iterate_fleet_loops values ($1, $2, false) on conflict do nothing),
    written as (insert into wasm_iterate_fleet_ledgers values ($1, $2, $3, $4) on conflict do nothing returning 1)
    select $5::text[], $6::text[] from written";

pub struct Tables {
    pool: Arc<Pool>,
    namespace: String,
    time_limit: Duration,
    last_answer: Mutex<Moment>,
}

pub enum TableError {
    Away(String),
    MayNotCreate(String),
}

#[derive(Serialize, Deserialize)]
struct LedgerRow {
    ledger: Ledger,
    /// Where each member that can be notified listens.
    channels: BTreeMap<MemberId, String>,
}

impl Tables {
    pub fn new(url: Secret, host: &HostSettings) -> Self {
        Self {
            pool: Pool::new(url, Trust::default(), "wasm-iterate fleet".into(), POOL_SIZE, Default::default()),
            namespace: host.namespace.clone(),
            time_limit: (host.lease / 2).clamp(Duration::from_millis(500), Duration::from_secs(5)),
            last_answer: Mutex::new(Moment::ZERO),
        }
    }

    pub async fn exchange(
        &self,
        loop_name: &str,
        report: &Report,
        channel: Option<&str>,
    ) -> Result<Answer, TableError> {
        self.in_time(async {
            for collisions in 0u32.. {
                let start = Moment::now();
                if let Some(answer) = self.try_exchange(loop_name, report, channel).await? {
                    return Ok(answer);
                }
                if collisions > 0 {
                    let longest = longest_backoff(collisions, Moment::now().since(start), self.time_limit);
                    tokio::time::sleep(longest.mul_f64(fastrand::f64())).await;
                }
            }
            Ok(Answer::Unreachable)
        })
        .await
    }

    pub async fn pauses(&self) -> Result<BTreeSet<String>, TableError> {
        let sql = "select loop from wasm_iterate_fleet_loops where namespace = $1 and paused";
        let reply = self.in_time(self.run(&Statement::new(sql, [self.namespace.clone()]))).await?;
        Ok((0..reply.rows.len()).filter_map(|row| reply.text(row, 0).map(str::to_owned)).collect())
    }

    pub async fn set_paused(&self, loop_names: &[String], paused: bool, channel: &str) -> Result<(), TableError> {
        let sql = "with written as (insert into wasm_iterate_fleet_loops
                       select $1, json_array_elements_text($2), $3
                       on conflict (namespace, loop) do update set paused = excluded.paused)
                   select pg_notify($4, '')";
        let names = serde_json::Value::from(loop_names).to_string();
        let statement = Statement::new(sql, [self.namespace.clone(), names, paused.to_string(), channel.to_owned()]);
        self.in_time(self.run(&statement)).await.map(drop)
    }

    /// `None` means that another host wrote the ledger first.
    async fn try_exchange(
        &self,
        loop_name: &str,
        report: &Report,
        channel: Option<&str>,
    ) -> Result<Option<Answer>, TableError> {
        let found = self.run(&self.statement(READ, loop_name, [])).await?;
        let micros = found.text(0, 0).unwrap_or_default();
        let now = Moment::ZERO + Duration::from_micros(micros.parse().unwrap_or_default());
        // Only a loop that neither Postgres nor this host has known can have no slots in use.
        let is_first = found.text(0, 3) == Some("f") && report.opening && report.session == 0;
        let new = || LedgerRow {
            ledger: Ledger::opening_at(if is_first { now } else { now + report.lease }),
            channels: BTreeMap::new(),
        };
        let mut row = found.text(0, 2).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_else(new);

        let answer = row.ledger.exchange(now, report);
        row.channels.retain(|member, _| *member != report.member && row.ledger.has_member(*member));
        row.channels.extend(channel.map(|channel| (report.member, channel.to_owned())));
        let news = row.ledger.take_members_with_news();
        let (channels, members): (Vec<_>, Vec<_>) =
            news.iter().filter_map(|member| Some((row.channels.get(member)?.as_str(), member.to_string()))).unzip();

        // A new row's revision is far from any that a lost one had, so a late write for that cannot land on it.
        let (sql, revision) = found.text(0, 1).map_or((INSERT, micros), |revision| (REPLACE, revision));
        let json = serde_json::to_string(&row).map_err(|error| TableError::Away(error.to_string()))?;
        let params =
            [revision.to_owned(), json, format!("{{{}}}", channels.join(",")), format!("{{{}}}", members.join(","))];
        Ok((self.run(&self.statement(sql, loop_name, params)).await?.count > 0).then_some(answer))
    }

    /// Runs a statement, after making the tables if it finds them missing.
    async fn run(&self, statement: &Statement) -> Result<Reply, TableError> {
        let mut outcome = self.pool.run(statement).await;
        if outcome.as_ref().is_err_and(postgres::Error::is_missing_table) {
            outcome = match self.pool.run(&postgres::create_tables(CREATE)).await {
                Err(error) if error.code() == Some("42501") => return Err(TableError::MayNotCreate(error.to_string())),
                Err(error) => Err(error),
                Ok(_) => self.pool.run(statement).await,
            };
        }
        if outcome.is_ok() {
            *self.last_answer.lock() = Moment::now();
        }
        outcome.or_else(|error: postgres::Error| {
            // Under a default isolation above read committed, this is how losing the race looks.
            if error.code() == Some("40001") && [REPLACE, INSERT].contains(&statement.sql.as_str()) {
                return Ok(Reply::default());
            }
            // After a failover, the old connections may lead to a server that takes no writes.
            self.pool.retire_all();
            Err(TableError::Away(error.to_string()))
        })
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T, TableError>>) -> Result<T, TableError> {
        tokio::time::timeout(self.time_limit, work).await.unwrap_or_else(|_| {
            // New logins would only add to the load.
            if Moment::now().since(*self.last_answer.lock()) < self.time_limit / 2 {
                return Err(TableError::Away(OVERLOADED.into()));
            }
            self.pool.retire_all();
            Err(TableError::Away("it did not answer in time".into()))
        })
    }

    fn statement(&self, sql: &str, loop_name: &str, rest: impl IntoIterator<Item = String>) -> Statement {
        Statement::new(sql, [self.namespace.clone(), loop_name.to_owned()].into_iter().chain(rest))
    }
}

/// Hosts that keep colliding must fall out of step, by more where a try takes longer, as on a busy server.
fn longest_backoff(collisions: u32, one_try: Duration, time_limit: Duration) -> Duration {
    one_try.saturating_mul(2u32.saturating_pow(collisions)).min(time_limit / 8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_grows_with_collisions_and_slow_tries_and_leaves_time_for_more() {
        let millis = |collisions, one_try| {
            longest_backoff(collisions, Duration::from_millis(one_try), Duration::from_secs(4)).as_millis()
        };
        assert_eq!([millis(1, 1), millis(4, 1), millis(4, 10), millis(u32::MAX, 10)], [2, 16, 160, 500]);
    }
}
