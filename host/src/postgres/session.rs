//! Choosing among a target's servers, and making a session fit for use.

use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;

use super::connect::Server;
use super::orphans::{self, CleanupGuard, Session};
use super::outage::{self, ReachedDatabase, WrongRole};
use super::target::{Role, Target};
use super::{Connection, Error, Statement};
use crate::threads::ThreadShare;

/// The settings that change how a value is written or read.
const VALUE_SETTINGS: [(&str, &str); 5] = [
    ("datestyle", "ISO"),
    ("intervalstyle", "postgres"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("array_nulls", "on"),
];

/// Has the server notice a host that is gone, unless someone has chosen otherwise, and gives the session's name.
const WATCH_SESSION: &str = "select pid || ' ' || extract(epoch from backend_start),
        (select count(set_config(name, value, false)) from pg_settings join (values
            ('tcp_keepalives_idle', '30'), ('tcp_keepalives_interval', '10'), ('tcp_keepalives_count', '3'),
            ('client_connection_check_interval', '10000')) as wanted (name, value) using (name)
         where source = 'default')
    from pg_stat_activity where pid = pg_backend_pid()";
const END_SESSIONS: &str = "select pg_terminate_backend(pid) from pg_stat_activity
    where pid || ' ' || extract(epoch from backend_start) = any (string_to_array($1, ','))";

/// What a pool's sessions are for.
#[derive(Clone)]
pub struct Purpose {
    /// Unless the target has its own.
    pub application_name: String,
    /// No transaction can rightly be idle for longer, so the server may end one that is.
    pub longest_transaction: Option<Duration>,
}

impl From<&str> for Purpose {
    fn from(application_name: &str) -> Self {
        Self { application_name: application_name.to_owned(), longest_transaction: None }
    }
}

/// Connects to the first server that will do. As in libpq, one that refuses this client ends the search.
pub async fn open(target: &Arc<Target>, purpose: &Purpose, threads: &ThreadShare) -> Result<Connection, Error> {
    let mut hosts: Vec<_> = target.hosts.iter().collect();
    if target.is_shuffled {
        fastrand::shuffle(&mut hosts);
    }
    let roles = [Some(target.role), (target.role == Role::PreferStandby).then_some(Role::Any)];
    let tries: Vec<_> =
        roles.into_iter().flatten().flat_map(|role| hosts.iter().map(move |host| (role, *host))).collect();
    let mut problem = anyhow!("its name has no address");
    'search: for (role, host) in tries {
        let servers = in_time(target, async { Ok(Server::all_of(target, host, threads).await?) }).await;
        for server in servers.map_err(|error| problem = error).unwrap_or_default() {
            match in_time(target, open_at(server, role, purpose)).await {
                Ok(connection) => return Ok(connection),
                Err(error) => problem = error,
            }
            if !outage::is_away(&problem) {
                break 'search;
            }
        }
    }
    let is_outage = outage::is_away(&problem) && ReachedDatabase::includes(target);
    Err(Error::Unavailable { why: format!("cannot connect to Postgres: {problem:#}"), is_outage })
}

/// Makes sure that the server ends an abandoned session, even if the way to it has gone silent.
pub async fn terminate_abandoned(connection: Connection) {
    let Some(server) = connection.hang_up().await else { return };
    let Some(_only_this_task) = CleanupGuard::begin(&server) else { return };
    for seconds in [0, 1, 2, 4, 8, 15, 30, 60, 60, 60] {
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        if orphans::of(&server).is_empty() {
            return;
        }
        let opened = in_time(&server.target, open_at(server.clone(), Role::Any, &"wasm-iterate clean-up".into())).await;
        opened.into_iter().filter_map(|connection| connection.session).for_each(Session::has_ended);
    }
}

async fn open_at(server: Server, role: Role, purpose: &Purpose) -> anyhow::Result<Connection> {
    let link = server.log_in(&purpose.application_name).await?;
    // A pooler's sessions are shared, so nothing may be set on one for longer than a transaction.
    let is_own = format!("pg_backend_pid() = {}", link.key.process);
    let mut connection = Connection::new(server.clone(), link);
    let survey = format!(
        "select {is_own}, pg_is_in_recovery(), current_setting('transaction_read_only')::bool, case when {is_own} then {} end",
        settings(purpose, false)
    );
    let facts = connection.run(&Statement::new(&survey, [])).await?;
    let [is_own, is_standby, is_read_only] = [0, 1, 2].map(|column| facts.text(0, column) == Some("t"));
    if !is_read_only {
        connection.database.note_writable();
    }
    if is_own {
        let watched = if_allowed(connection.run(&Statement::new(WATCH_SESSION, [])).await)?;
        connection.session = watched.and_then(|reply| Some(Session::new(&server, reply.text(0, 0)?.to_owned())));
        let orphans = orphans::of(&server);
        if !orphans.is_empty() {
            if_allowed(connection.run(&Statement::new(END_SESSIONS, [orphans.join(",")])).await)?;
            orphans::forget(&server, &orphans);
        }
    } else {
        connection.prelude = Some(format!("select where {} is null", settings(purpose, true)));
    }
    anyhow::ensure!(role.suits(is_standby, is_read_only), WrongRole);
    Ok(connection)
}

/// An expression that makes the settings, for the session or for the transaction.
fn settings(purpose: &Purpose, is_local: bool) -> String {
    let mut calls = VALUE_SETTINGS.map(|(name, value)| format!("set_config('{name}', '{value}', {is_local})")).to_vec();
    calls.extend(purpose.longest_transaction.map(|longest| {
        let (name, millis) = ("'idle_in_transaction_session_timeout'", longest.as_millis().min(i32::MAX as u128));
        format!("case current_setting({name}) when '0' then set_config({name}, '{millis}', {is_local}) end")
    }));
    format!("concat({})", calls.join(", "))
}

/// A hardened server may hide `pg_stat_activity`, and is of use all the same.
fn if_allowed<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(Error::Server(_)) => Ok(None),
        outcome => outcome.map(Some),
    }
}

async fn in_time<T>(target: &Target, attempt: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let late = |_| Err(std::io::Error::new(std::io::ErrorKind::TimedOut, "the server did not answer in time").into());
    tokio::time::timeout(target.connect_timeout, attempt).await.unwrap_or_else(late)
}
