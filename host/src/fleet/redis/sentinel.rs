//! Asks Sentinels which server is the master.

use std::io;

use redis::{AsyncConnectionConfig, ConnectionAddr, ConnectionInfo, RedisResult, Value};

use super::node::Node;

pub struct SentinelGroup {
    /// The one that last answered is first.
    sentinels: Vec<ConnectionInfo>,
    master_name: String,
    /// How to log in to the master, and its address once that is known.
    master: ConnectionInfo,
    is_confirmed: bool,
    asking: Option<Node>,
}

impl SentinelGroup {
    pub fn new(sentinels: Vec<ConnectionInfo>, master_name: &str, login: ConnectionInfo) -> Self {
        Self { sentinels, master_name: master_name.to_owned(), master: login, is_confirmed: false, asking: None }
    }

    pub async fn master(&mut self) -> RedisResult<ConnectionInfo> {
        let mut answer = self.ask_first().await;
        for _other in 1..self.sentinels.len() {
            if answer.is_err() {
                self.sentinels.rotate_left(1);
                answer = self.ask_first().await;
            }
        }
        answer
    }

    async fn ask_first(&mut self) -> RedisResult<ConnectionInfo> {
        let mut sentinel = match self.asking.take() {
            Some(sentinel) => sentinel,
            None => Node::open(&self.sentinels[0], AsyncConnectionConfig::new()).await?,
        };
        let name = &self.master_name;
        let named: Option<(String, u16)> =
            redis::cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name).query_async(&mut sentinel).await?;
        let (host, port) = named.ok_or_else(|| io::Error::other(format!("Sentinel knows no master named {name}")))?;
        let address = match self.master.addr() {
            ConnectionAddr::Tcp(..) => ConnectionAddr::Tcp(host, port),
            _ => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
        };
        if !self.is_confirmed || address != *self.master.addr() {
            let master = self.master.clone().set_addr(address);
            confirm_master(&master).await?;
            (self.master, self.is_confirmed) = (master, true);
        }
        self.asking = Some(sentinel);
        Ok(self.master.clone())
    }
}

/// A Sentinel that was cut off may name a server that has since become a replica. Every account may send `HELLO`.
async fn confirm_master(server: &ConnectionInfo) -> RedisResult<()> {
    let mut node = Node::open(server, AsyncConnectionConfig::new()).await?;
    let mut hello: std::collections::HashMap<String, Value> = redis::cmd("HELLO").query_async(&mut node).await?;
    if hello.remove("role") != Some(Value::BulkString(b"master".into())) {
        return Err(io::Error::other(format!("Sentinel names {}, which is not a master", server.addr())).into());
    }
    Ok(())
}
