//! `wasi:sockets`: outgoing TCP to granted endpoints, plain or over TLS, and the look-up of their names alone.

mod secured;
mod tls;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Weak};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, MaybeDone, maybe_done};
use parking_lot::Mutex;
use rustls::ClientConfig;
use wasmtime::component::{Linker, Resource};
use wasmtime_wasi::WasiCtxBuilder;
use wasmtime_wasi::p2::bindings::sockets::ip_name_lookup::{self, HostResolveAddressStream, ResolveAddressStream};
use wasmtime_wasi::p2::bindings::sockets::network::{self, ErrorCode, IpAddress, Network};
use wasmtime_wasi::p2::{DynPollable, Pollable, SocketError};
use wasmtime_wasi::sockets::{SocketAddrUse, WasiSocketsView};
use wasmtime_wasi_http::WasiHttpView;

use super::unit::{Access, Capability, GrantContext, HasAccess, InstanceContext};
use crate::config::{Endpoint, LoopSettings};
use crate::error::Error;
use crate::outcome::Failure;

const ADDRESSES_KEPT: usize = 256;

#[derive(Clone)]
pub struct Tcp {
    instance: Arc<InstanceContext>,
    /// What granted names resolved to. Asking DNS again could give other addresses.
    resolved: Arc<Mutex<VecDeque<(SocketAddr, Route)>>>,
    tls: Option<Arc<ClientConfig>>,
    /// The sockets that are carried over TLS, by their places in the table.
    secured: Arc<Mutex<HashMap<u32, Weak<tls::Channel>>>>,
}

/// How a granted endpoint is reached.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Route {
    Plain,
    Tls { server_name: String },
}

/// What the guest holds as a [`ResolveAddressStream`]. `None` means that the name was not found.
struct Lookup(MaybeDone<BoxFuture<'static, Option<std::vec::IntoIter<IpAddr>>>>);

impl Capability for Tcp {
    type Grant = Option<Arc<ClientConfig>>;

    const SETTINGS: &[&str] = &["allow-tcp", "allow-tls"];

    /// Replaces WASI's name look-up, which has one switch for all names, and no cap on its threads.
    fn link<T: WasiHttpView + 'static>(
        linker: &mut Linker<T>,
        access: fn(&mut T) -> Access<'_, Self>,
    ) -> wasmtime::Result<()> {
        ip_name_lookup::add_to_linker::<_, HasAccess<Self>>(linker.allow_shadowing(true), access)?;
        secured::link(linker, access)
    }

    fn grant(context: &GrantContext<'_>, _: Option<&Self::Grant>) -> Result<Self::Grant, Error> {
        let config = (!context.settings.allow_tls.is_empty()).then(|| context.trust.socket_config().map(Arc::new));
        config.transpose().map_err(|error| Error::setting("allow-tls", error))
    }

    fn denied_import(settings: &LoopSettings) -> Option<&'static str> {
        (settings.allow_tcp.is_empty() && settings.allow_tls.is_empty()).then_some("wasi:sockets/tcp@")
    }

    async fn attach(
        tls: &Self::Grant,
        instance: &Arc<InstanceContext>,
        wasi: &mut WasiCtxBuilder,
    ) -> Result<Self, Failure> {
        let tcp =
            Self { instance: instance.clone(), resolved: Arc::default(), tls: tls.clone(), secured: Arc::default() };
        let judge = tcp.clone();
        wasi.allow_tcp(true).allow_udp(false).socket_addr_check(move |address, purpose| {
            let judge = judge.clone();
            Box::pin(async move { judge.allows(address, purpose).await })
        });
        Ok(tcp)
    }
}

impl Tcp {
    async fn allows(&self, address: SocketAddr, purpose: SocketAddrUse) -> bool {
        let refusal = match purpose {
            // Connecting implies this bind.
            SocketAddrUse::TcpBind if address.ip().is_unspecified() && address.port() == 0 => return true,
            SocketAddrUse::TcpConnect if self.route(address).await.is_some() => return true,
            SocketAddrUse::TcpConnect => {
                format!("denied a connection to {address}; allow it with --allow-tcp {address}")
            }
            _ => "denied a socket: plugins may connect out over TCP, and no setting lets them listen".into(),
        };
        self.instance.deny(refusal);
        false
    }

    /// `None` if it is not granted. An address that is granted in both ways is never reached in the clear.
    async fn route(&self, address: SocketAddr) -> Option<Route> {
        let mut routes = self.known_routes(address);
        if routes.iter().all(|route| *route == Route::Plain) {
            // The plugin may have the address from an earlier instance, or from the server itself.
            for (endpoint, route) in self.granted().filter(|(endpoint, _)| endpoint.port == address.port()) {
                if let Some(name) = endpoint.name().filter(|_| routes.is_empty() || route != Route::Plain)
                    && self.instance.threads.look_up(name, address.port()).await.is_ok_and(|all| all.contains(&address))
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

    async fn look_up(self, name: String) -> Option<std::vec::IntoIter<IpAddr>> {
        let found = self.instance.threads.look_up(&name, 0).await.ok()?;
        let found: Vec<_> = found.iter().map(|address| address.ip().to_canonical()).collect();
        for (endpoint, route) in self.named(&name) {
            self.remember(found.iter().map(|ip| ((*ip, endpoint.port).into(), route.clone())));
        }
        Some(found.into_iter())
    }
}

impl ip_name_lookup::Host for Access<'_, Tcp> {
    fn resolve_addresses(
        &mut self,
        _: Resource<Network>,
        name: String,
    ) -> Result<Resource<ResolveAddressStream>, SocketError> {
        let tcp = self.capability.clone();
        if name.parse::<IpAddr>().is_err() && tcp.named(&name).next().is_none() {
            tcp.instance.deny(format!("denied a look-up of {name}; allow it with --allow-tcp {name}:PORT"));
            return Err(ErrorCode::AccessDenied.into());
        }
        Ok(Resource::new_own(self.table().push(Lookup(maybe_done(tcp.look_up(name).boxed())))?.rep()))
    }
}

impl HostResolveAddressStream for Access<'_, Tcp> {
    fn resolve_next_address(
        &mut self,
        stream: Resource<ResolveAddressStream>,
    ) -> Result<Option<IpAddress>, SocketError> {
        let Lookup(lookup) = self.table().get_mut(&Resource::new_borrow(stream.rep()))?;
        (&mut *lookup).now_or_never();
        match lookup {
            MaybeDone::Done(Some(addresses)) => Ok(addresses.next().map(Into::into)),
            MaybeDone::Future(_) => Err(ErrorCode::WouldBlock.into()),
            _ => Err(ErrorCode::NameUnresolvable.into()),
        }
    }

    fn subscribe(&mut self, stream: Resource<ResolveAddressStream>) -> wasmtime::Result<Resource<DynPollable>> {
        wasmtime_wasi::p2::subscribe(self.table(), Resource::<Lookup>::new_borrow(stream.rep()))
    }

    fn drop(&mut self, stream: Resource<ResolveAddressStream>) -> wasmtime::Result<()> {
        Ok(self.table().delete(Resource::<Lookup>::new_own(stream.rep())).map(drop)?)
    }
}

#[async_trait::async_trait]
impl Pollable for Lookup {
    async fn ready(&mut self) {
        (&mut self.0).await;
    }
}

impl network::Host for Access<'_, Tcp> {
    fn convert_error_code(&mut self, error: SocketError) -> wasmtime::Result<ErrorCode> {
        self.wasi.sockets().convert_error_code(error)
    }

    fn network_error_code(&mut self, error: Resource<wasmtime::Error>) -> wasmtime::Result<Option<ErrorCode>> {
        self.wasi.sockets().network_error_code(error)
    }
}

impl network::HostNetwork for Access<'_, Tcp> {
    fn drop(&mut self, network: Resource<Network>) -> wasmtime::Result<()> {
        network::HostNetwork::drop(&mut self.wasi.sockets(), network)
    }
}
