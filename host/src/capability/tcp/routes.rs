//! Which addresses an instance may connect to, and how each is reached.

use std::collections::{BTreeSet, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::capability::InstanceContext;
use crate::capability::awaited::Awaited;
use crate::config::Endpoint;

const ADDRESSES_KEPT: usize = 256;

#[derive(Clone)]
pub struct Routes {
    instance: Arc<InstanceContext>,
    /// What granted names resolved to. Asking DNS again could give other addresses.
    resolved: Arc<Mutex<VecDeque<(SocketAddr, Route)>>>,
}

/// How a granted endpoint is reached.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    Plain,
    Tls { server_name: String },
}

impl Routes {
    pub fn new(instance: Arc<InstanceContext>) -> Self {
        Self { instance, resolved: Arc::default() }
    }

    /// Logs a denial.
    pub async fn allows_connection(&self, address: SocketAddr) -> bool {
        let is_granted = self.route(address).await.is_some();
        if !is_granted {
            self.instance.deny(format!("denied a connection to {address}; allow it with --allow-tcp {address}"));
        }
        is_granted
    }

    /// `None` if it is not granted. An address that is granted in both ways is never reached in the clear.
    pub async fn route(&self, address: SocketAddr) -> Option<Route> {
        let mut routes = self.known_routes(address);
        if routes.iter().all(|route| *route == Route::Plain) {
            // The plugin may have the address from an earlier instance, or from the server itself.
            for (endpoint, route) in self.granted().filter(|(endpoint, _)| endpoint.port == address.port()) {
                if let Some(name) = endpoint.name().filter(|_| routes.is_empty() || route != Route::Plain)
                    && self.resolve(name).await.is_some_and(|all| all.contains(&address.ip()))
                {
                    self.remember([(address, route)]);
                }
            }
            routes = self.known_routes(address);
        }
        let mut last_first = routes.into_iter().rev();
        match (last_first.next(), last_first.next()) {
            // A socket knows only its address, and a guess could send one server's password to the other.
            (Some(Route::Tls { server_name: one }), Some(Route::Tls { server_name: other })) => {
                self.instance
                    .deny(format!("{one} and {other} of allow-tls share {address}; give each a loop of its own"));
                None
            }
            (route, _) => route,
        }
    }

    pub fn grants_name(&self, name: &str) -> bool {
        self.named(name).next().is_some()
    }

    /// Resolves a name for the plugin, which may then connect to what it is told.
    pub async fn look_up(self, name: String) -> Option<std::vec::IntoIter<IpAddr>> {
        let found = self.resolve(&name).await?;
        for (endpoint, route) in self.named(&name) {
            self.remember(found.iter().map(|ip| ((*ip, endpoint.port).into(), route.clone())));
        }
        Some(found.into_iter())
    }

    async fn resolve(&self, name: &str) -> Option<Vec<IpAddr>> {
        let InstanceContext { inputs, threads, .. } = &*self.instance;
        let found = match inputs.script() {
            Some(script) => script.resolve(name),
            None => {
                let found = self.instance.awaiting(|| Awaited::Name(name.to_owned()), threads.look_up(name, 0)).await;
                found.iter().flatten().map(|address| address.ip().to_canonical()).collect()
            }
        };
        if let Some(recorder) = inputs.recorder() {
            recorder.notes().scenario.names.insert(name.to_ascii_lowercase(), found.clone());
        }
        Some(found).filter(|found| !found.is_empty())
    }

    fn known_routes(&self, address: SocketAddr) -> BTreeSet<Route> {
        let resolved = self.resolved.lock();
        let by_name = resolved.iter().filter(|(found, _)| *found == address).map(|(_, route)| route.clone());
        by_name.chain(self.granted().filter(|(endpoint, _)| endpoint.is(address)).map(|(_, route)| route)).collect()
    }

    fn granted(&self) -> impl Iterator<Item = (&Endpoint, Route)> {
        let settings = &self.instance.settings;
        let tls =
            settings.allow_tls.iter().map(|endpoint| (endpoint, Route::Tls { server_name: endpoint.server_name() }));
        tls.chain(settings.allow_tcp.iter().map(|endpoint| (endpoint, Route::Plain)))
    }

    fn named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (&'a Endpoint, Route)> {
        self.granted().filter(|(endpoint, _)| endpoint.name().is_some_and(|granted| granted.eq_ignore_ascii_case(name)))
    }

    fn remember(&self, routes: impl IntoIterator<Item = (SocketAddr, Route)>) {
        let mut resolved = self.resolved.lock();
        routes.into_iter().for_each(|route| resolved.push_front(route));
        resolved.truncate(ADDRESSES_KEPT);
    }
}
