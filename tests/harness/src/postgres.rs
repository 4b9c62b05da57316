//! Postgres and PgBouncer.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;
use tokio_postgres::{NoTls, SimpleQueryMessage};

use crate::{Authority, Process, Wire, eventually, free_port, output};

const NOBODY: u32 = 65534;

pub struct Postgres {
    server: Option<Process>,
    folder: TempDir,
    pub port: u16,
    options: Vec<String>,
}

pub struct PgBouncer {
    _server: Process,
    pub url: String,
}

/// A connection of the test's own.
pub struct Sql {
    client: tokio_postgres::Client,
    runtime: tokio::runtime::Runtime,
}

impl Postgres {
    pub const PASSWORD: &str = "hunter2";

    pub fn start() -> Self {
        Self::start_with(None)
    }

    /// With an authority, it offers TLS.
    pub fn start_with(authority: Option<&Authority>) -> Self {
        let mut postgres = Self::unstarted();
        postgres.write("password", Self::PASSWORD);
        output(postgres.program("initdb").args([
            "-D",
            "data",
            "-U",
            "postgres",
            "-E",
            "UTF8",
            "--no-locale",
            "--no-sync",
            "--auth=scram-sha-256",
            "--pwfile=password",
        ]));
        if let Some(authority) = authority {
            postgres.write("data/server.crt", &fs::read_to_string(authority.certificate_file()).unwrap());
            postgres.write("data/server.key", &fs::read_to_string(authority.key_file()).unwrap());
            postgres.options.push("--ssl=on".into());
        }
        postgres.resume();
        postgres
    }

    pub fn url(&self) -> String {
        url(self.port)
    }

    pub fn url_through(&self, wire: &Wire) -> String {
        url(wire.port)
    }

    /// Stops the server as a crash would.
    pub fn halt(&mut self) {
        self.server = None;
    }

    /// Stops the server as an operator would, so that it keeps even its unlogged tables.
    pub fn stop(&mut self) {
        let mut server = self.server.take().unwrap();
        server.signal(Signal::INT);
        server.wait();
    }

    /// Starts it again, with these files in its data folder and these options.
    pub fn restart_with(&mut self, files: &[(&str, String)], options: &[&str]) {
        self.stop();
        files.iter().for_each(|(name, contents)| self.write(&format!("data/{name}"), contents));
        self.options = options.iter().map(|option| (*option).to_owned()).collect();
        self.resume();
    }

    /// A folder in which it may put a socket.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// A standby that follows this server until it is promoted.
    pub fn replica(&self) -> Self {
        let mut replica = Self::unstarted();
        output(replica.program("pg_basebackup").args(["-D", "data", "-R", "-N", "-c", "fast", "-d", &self.url()]));
        replica.resume();
        replica
    }

    pub fn resume(&mut self) {
        let mut command = self.program("postgres");
        command
            .args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-F", "-p", &self.port.to_string()])
            .args(&self.options);
        let server = self.server.insert(Process::spawn(&mut command));
        server.farewell = Signal::QUIT;
        server.says("ready to accept");
    }

    pub fn connect(&self) -> Sql {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (client, connection) = runtime.block_on(tokio_postgres::connect(&self.url(), NoTls)).unwrap();
        runtime.spawn(connection);
        Sql { client, runtime }
    }

    /// The seconds that the server's live processes have spent on a processor.
    pub fn processor_time(&self) -> f64 {
        let id = self.server.as_ref().unwrap().id();
        let processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
        let nanoseconds = |process: PathBuf| {
            fs::read_to_string(process.join("status"))
                .ok()
                .filter(|status| status.contains(&format!("PPid:\t{id}\n")))?;
            fs::read_to_string(process.join("schedstat")).ok()?.split(' ').next()?.parse::<f64>().ok()
        };
        processes.filter_map(nanoseconds).sum::<f64>() / 1e9
    }

    /// A pooler in transaction mode, with two server connections.
    pub fn bouncer(&self) -> PgBouncer {
        let port = free_port();
        self.write("users.txt", &format!("\"postgres\" \"{}\"\n", Self::PASSWORD));
        let settings = "listen_addr = 127.0.0.1\nunix_socket_dir =\npool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\nauth_type = scram-sha-256\nauth_file = users.txt";
        self.write(
            "pgbouncer.ini",
            &format!(
                "[databases]\npostgres = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_port = {port}\n{settings}\n",
                self.port
            ),
        );
        let mut server = Process::spawn(self.program("pgbouncer").arg("pgbouncer.ini"));
        server.says("process up");
        PgBouncer { _server: server, url: url(port) }
    }

    fn unstarted() -> Self {
        let folder = tempfile::tempdir().unwrap();
        hand_over(folder.path());
        Self { server: None, folder, port: free_port(), options: Vec::new() }
    }

    fn write(&self, name: &str, contents: &str) {
        let path = self.folder.path().join(name);
        fs::write(&path, contents).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        hand_over(&path);
    }

    /// Debian keeps these programs off the path, and they refuse to run as root.
    fn program(&self, name: &str) -> Command {
        let versions = fs::read_dir("/usr/lib/postgresql")
            .into_iter()
            .flatten()
            .flatten()
            .map(|version| version.path().join("bin"));
        let found =
            versions.chain([PathBuf::from("/usr/sbin")]).map(|folder| folder.join(name)).find(|path| path.exists());
        let mut command = Command::new(found.unwrap_or(name.into()));
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.current_dir(self.folder.path());
        command
    }
}

impl Sql {
    /// Runs statements, and gives the first cell of the last row, or nothing.
    #[track_caller]
    pub fn run(&self, sql: &str) -> String {
        let cell = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
            _ => None,
        };
        self.runtime.block_on(self.client.simple_query(sql)).unwrap().iter().rev().find_map(cell).unwrap_or_default()
    }

    #[track_caller]
    pub fn until(&self, sql: &str, expected: &str) {
        eventually(sql, || (self.run(sql) == expected).then_some(()));
    }
}

fn url(port: u16) -> String {
    format!("postgres://postgres:{}@localhost:{port}/postgres", Postgres::PASSWORD)
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn hand_over(path: &Path) {
    if is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}
