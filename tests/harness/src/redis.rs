//! Redis: alone, under a Sentinel, or in a Cluster.

use std::process::Command;

use redis::FromRedisValue;
use tempfile::TempDir;

use crate::{Process, eventually, free_port};

pub struct Redis {
    server: Option<Process>,
    folder: TempDir,
    pub port: u16,
    config: String,
}

impl Redis {
    pub fn start() -> Self {
        Self::start_with("")
    }

    /// With more lines of configuration.
    pub fn start_with(config: &str) -> Self {
        let mut redis =
            Self { server: None, folder: tempfile::tempdir().unwrap(), port: free_port(), config: config.into() };
        redis.restart();
        redis
    }

    /// A master, its replica, and a Sentinel that knows them as `main`.
    pub fn sentinel_group() -> [Self; 3] {
        let master = Self::start_with("repl-diskless-sync-delay 0");
        let mut replica = Self::start_with(&format!("replicaof 127.0.0.1 {}", master.port));
        replica.server.as_mut().unwrap().says("Finished with success");
        let mut sentinel = Self::start_with(&format!("sentinel monitor main 127.0.0.1 {} 1", master.port));
        sentinel.server.as_mut().unwrap().says("+slave");
        [master, replica, sentinel]
    }

    pub fn cluster() -> [Self; 3] {
        let buses = [(); 3].map(|()| free_port());
        let nodes = buses.map(|bus| Self::start_with(&format!("cluster-enabled yes\ncluster-port {bus}")));
        for (index, (node, slots)) in nodes.iter().zip(["0 5000", "5001 11000", "11001 16383"]).enumerate() {
            node.run::<()>(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
            node.run::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
        }
        for node in &nodes[1..] {
            node.run::<()>(&format!("CLUSTER MEET 127.0.0.1 {} {}", nodes[0].port, buses[0]));
        }
        eventually("the cluster forms", || {
            nodes.iter().all(|node| node.run::<String>("CLUSTER INFO").contains("cluster_state:ok")).then_some(())
        });
        nodes
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// The seconds that it has spent on a processor.
    pub fn processor_time(&self) -> f64 {
        self.server.as_ref().unwrap().processor_time()
    }

    pub fn halt(&mut self) {
        self.server = None;
    }

    /// Kills the server if it runs, and starts it with what it last saved.
    pub fn restart(&mut self) {
        self.halt();
        std::fs::write(
            self.folder.path().join("redis.conf"),
            format!("bind 127.0.0.1\nport {}\n{}\n", self.port, self.config),
        )
        .unwrap();
        let mut command = Command::new(std::env::var("REDIS_SERVER").unwrap_or("redis-server".into()));
        command.arg("redis.conf").current_dir(self.folder.path());
        let (flags, ready) = if self.config.starts_with("sentinel") {
            (&["--sentinel"][..], "+monitor")
        } else {
            (&["--save", ""][..], "Ready to accept connections")
        };
        self.server.insert(Process::spawn(command.args(flags))).says(ready);
    }

    #[track_caller]
    pub fn run<T: FromRedisValue>(&self, command: &str) -> T {
        self.try_run(command).unwrap()
    }

    pub fn try_run<T: FromRedisValue>(&self, command: &str) -> redis::RedisResult<T> {
        let words: Vec<_> = command.split(' ').collect();
        redis::cmd(words[0]).arg(&words[1..]).query(&mut redis::Client::open(self.url())?.get_connection()?)
    }
}
