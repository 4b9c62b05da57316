//! The `redis` URL, and how to reach one server, a Sentinel group or a Cluster from it.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::{
    AsyncConnectionConfig, ConnectionInfo, FromRedisValue, IntoConnectionInfo, ProtocolVersion, PushInfo, RedisResult,
    ScriptInvocation,
};
use tokio::sync::mpsc::UnboundedSender;

use super::node::Node;
use super::sentinel::SentinelGroup;

const FORMS: &str = "expected redis[s]://[USER:PASSWORD@]HOST[:PORT][,HOST…][/DB] or \
                     redis[s]+sentinel://[USER:PASSWORD@]HOST:PORT[,HOST…]/MASTER[/DB]";

pub enum Address {
    /// One server, or some nodes of a Cluster.
    Nodes(Vec<ConnectionInfo>),
    Sentinel(Box<SentinelGroup>),
}

#[derive(Clone)]
pub enum Connection {
    /// With the server's `run_id`, which is empty if it will not say.
    Single(Node, String),
    Cluster(ClusterConnection<Node>),
}

impl Address {
    /// Errors never quote the URL, which may hold a password.
    pub fn parse(url: &str) -> anyhow::Result<Self> {
        let (scheme, rest) = url.trim().split_once("://").context(FORMS)?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (login, rest) = rest.split_at(rest.rfind('@').map_or(0, |at| at + 1));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let nodes = |scheme: &str, login: &str, db: &str| -> anyhow::Result<Vec<ConnectionInfo>> {
            let node = |host| format!("{scheme}://{login}{host}/{db}").into_connection_info().ok().map(with_pushes);
            hosts.split(',').map(node).collect::<Option<_>>().context(FORMS)
        };
        let Some(scheme) = scheme.strip_suffix("+sentinel") else {
            ensure!(query.is_empty(), FORMS);
            return nodes(scheme, login, path).map(Self::Nodes);
        };
        let (master, db) = path.split_once('/').unwrap_or((path, ""));
        ensure!(!master.is_empty(), FORMS);
        let sentinel_login = match query.strip_prefix("sentinel-password=") {
            Some(password) => format!(":{password}@"),
            None if query.is_empty() => String::new(),
            None => bail!("the only option of a Sentinel URL is ?sentinel-password=PASSWORD"),
        };
        let login = nodes(scheme, login, db)?.pop().context(FORMS)?;
        Ok(Self::Sentinel(Box::new(SentinelGroup::new(nodes(scheme, &sentinel_login, "")?, master, login))))
    }

    /// The servers to try now, which for Sentinel is the current master.
    pub async fn resolve(&mut self) -> RedisResult<Vec<ConnectionInfo>> {
        match self {
            Self::Nodes(nodes) => Ok(nodes.clone()),
            Self::Sentinel(group) => Ok(vec![group.master().await?]),
        }
    }
}

impl Connection {
    /// Connects, and subscribes to `channels` on the same connection.
    pub async fn open(
        nodes: &[ConnectionInfo],
        timeout: Duration,
        channels: &[&str],
        pushes: UnboundedSender<PushInfo>,
    ) -> RedisResult<Self> {
        if let [node] = nodes {
            let config = AsyncConnectionConfig::new().set_response_timeout(Some(timeout));
            let mut node = Node::open(node, config.set_push_sender(pushes.clone())).await?;
            let info: String = match redis::cmd("INFO").query_async(&mut node).await {
                Err(refusal) if matches!(refusal.code(), Some("NOPERM" | "ERR")) => String::new(),
                info => info?,
            };
            if !info.contains("cluster_enabled:1") {
                for channel in channels {
                    node.connection.subscribe(channel).await?;
                }
                let run_id = info.lines().find_map(|line| line.strip_prefix("run_id:")).unwrap_or_default();
                return Ok(Self::Single(node, run_id.to_owned()));
            }
        }
        let client =
            ClusterClient::builder(nodes.to_vec()).use_protocol(ProtocolVersion::RESP3).response_timeout(timeout);
        let mut connection = client.push_sender(pushes).build()?.get_async_generic_connection().await?;
        for channel in channels {
            connection.subscribe(channel).await?;
        }
        Ok(Self::Cluster(connection))
    }

    pub fn run_id(&self) -> &str {
        if let Self::Single(_, run_id) = self { run_id } else { "" }
    }

    pub async fn invoke<T: FromRedisValue>(&mut self, script: &ScriptInvocation<'_>) -> RedisResult<T> {
        match self {
            Self::Single(connection, _) => script.invoke_async(connection).await,
            Self::Cluster(connection) => script.invoke_async(connection).await,
        }
    }
}

/// RESP3 lets one connection carry both commands and wake-ups.
fn with_pushes(node: ConnectionInfo) -> ConnectionInfo {
    let settings = node.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
    node.set_redis_settings(settings)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_every_documented_form() {
        let Address::Nodes(nodes) = Address::parse("rediss://u:p%40@a:1,b/3").unwrap() else { panic!() };
        assert_eq!(nodes.iter().map(|node| node.addr().to_string()).collect::<Vec<_>>(), ["a:1", "b:6379"]);
        assert_eq!((nodes[1].redis_settings().password(), nodes[1].redis_settings().db()), (Some("p@"), 3));
        let sentinel = Address::parse("redis+sentinel://:p@a:1,b:2/main/1?sentinel-password=q");
        assert!(matches!(sentinel, Ok(Address::Sentinel(_))));
        for bad in ["localhost:6379", "http://a", "redis://a/x", "redis+sentinel://a:1"] {
            assert!(Address::parse(bad).is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_url_panics_or_is_quoted(url in r"(rediss?(\+sentinel)?://)?[:@/,?a-zé0-9]{0,6}hunter2[:@/,?=a-z0-9\[\]]{0,12}") {
            let error = Address::parse(&url).err().map(|error| format!("{error:#}"));
            prop_assert!(!error.unwrap_or_default().contains("hunter2"));
        }
    }
}
