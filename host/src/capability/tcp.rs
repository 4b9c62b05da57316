//! `wasi:sockets`: outgoing TCP to granted endpoints, and the look-up of their names alone.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use parking_lot::Mutex;
use wasmtime::component::{HasData, Linker, Resource};
use wasmtime_wasi::WasiCtxBuilder;
use wasmtime_wasi::p2::bindings::sockets::ip_name_lookup::{self, HostResolveAddressStream, ResolveAddressStream};
use wasmtime_wasi::p2::bindings::sockets::network::{self, ErrorCode, IpAddress, Network};
use wasmtime_wasi::p2::{DynPollable, SocketError};
use wasmtime_wasi::sockets::{SocketAddrUse, WasiSocketsCtxView, WasiSocketsView};

use super::{Grants, Sandbox};
use crate::config::Endpoint;
use crate::supervisor::IterationClock;

const ADDRESSES_KEPT: usize = 256;

pub struct Policy {
    grants: Arc<Grants>,
    clock: Arc<IterationClock>,
    /// The name behind each open look-up.
    lookups: Mutex<HashMap<u32, String>>,
    /// Endpoints that granted names resolved to. Asking DNS again could give other addresses.
    resolved: Mutex<VecDeque<SocketAddr>>,
}

impl Policy {
    pub fn new(grants: Arc<Grants>, clock: Arc<IterationClock>) -> Arc<Self> {
        Arc::new(Self { grants, clock, lookups: Mutex::default(), resolved: Mutex::default() })
    }

    pub fn attach(self: &Arc<Self>, wasi: &mut WasiCtxBuilder) {
        let policy = self.clone();
        wasi.allow_tcp(true).allow_udp(false).allow_ip_name_lookup(true).socket_addr_check(move |address, purpose| {
            let policy = policy.clone();
            Box::pin(async move { policy.allows(address, purpose).await })
        });
    }

    async fn allows(&self, address: SocketAddr, purpose: SocketAddrUse) -> bool {
        let refusal = match purpose {
            // Connecting implies this bind.
            SocketAddrUse::TcpBind if address.ip().is_unspecified() && address.port() == 0 => return true,
            SocketAddrUse::TcpConnect if self.may_connect(address).await => return true,
            SocketAddrUse::TcpConnect => {
                format!("denied a connection to {address}; allow it with --allow-tcp {address}")
            }
            _ => "denied a socket: plugins may connect out over TCP, and no setting lets them listen".into(),
        };
        self.grants.deny(&self.clock, refusal);
        false
    }

    async fn may_connect(&self, address: SocketAddr) -> bool {
        let granted = &self.grants.settings.allow_tcp;
        if granted.iter().any(|endpoint| endpoint.is(address)) || self.resolved.lock().contains(&address) {
            return true;
        }
        // The plugin may have the address from an earlier instance, or from the server itself.
        for name in granted.iter().filter(|endpoint| endpoint.port == address.port()).filter_map(Endpoint::name) {
            if tokio::net::lookup_host((name, address.port()))
                .await
                .is_ok_and(|mut found| found.any(|found| found == address))
            {
                return true;
            }
        }
        false
    }

    fn ports_of<'a>(&'a self, name: &'a str) -> impl Iterator<Item = u16> + 'a {
        let is_named =
            move |endpoint: &&Endpoint| endpoint.name().is_some_and(|granted| granted.eq_ignore_ascii_case(name));
        self.grants.settings.allow_tcp.iter().filter(is_named).map(|endpoint| endpoint.port)
    }

    fn remember(&self, lookup: u32, ip: IpAddr) {
        let (lookups, mut resolved) = (self.lookups.lock(), self.resolved.lock());
        for port in lookups.get(&lookup).into_iter().flat_map(|name| self.ports_of(name)) {
            resolved.truncate(ADDRESSES_KEPT);
            resolved.push_front((ip, port).into());
        }
    }
}

/// Replaces WASI's name look-up, which has one switch for all names.
pub fn link(linker: &mut Linker<Sandbox>) -> wasmtime::Result<()> {
    linker.allow_shadowing(true);
    ip_name_lookup::add_to_linker::<_, Guarded>(linker, |sandbox| Lookup {
        policy: &sandbox.tcp,
        wasi: sandbox.wasi.sockets(),
    })
}

struct Guarded;

impl HasData for Guarded {
    type Data<'a> = Lookup<'a>;
}

struct Lookup<'a> {
    policy: &'a Policy,
    wasi: WasiSocketsCtxView<'a>,
}

impl ip_name_lookup::Host for Lookup<'_> {
    fn resolve_addresses(
        &mut self,
        network: Resource<Network>,
        name: String,
    ) -> Result<Resource<ResolveAddressStream>, SocketError> {
        if name.parse::<IpAddr>().is_err() && self.policy.ports_of(&name).next().is_none() {
            self.policy
                .grants
                .deny(&self.policy.clock, format!("denied a look-up of {name}; allow it with --allow-tcp {name}:PORT"));
            return Err(ErrorCode::AccessDenied.into());
        }
        let stream = self.wasi.resolve_addresses(network, name.clone())?;
        self.policy.lookups.lock().insert(stream.rep(), name);
        Ok(stream)
    }
}

impl HostResolveAddressStream for Lookup<'_> {
    fn resolve_next_address(
        &mut self,
        stream: Resource<ResolveAddressStream>,
    ) -> Result<Option<IpAddress>, SocketError> {
        let lookup = stream.rep();
        let address = self.wasi.resolve_next_address(stream)?;
        match address {
            Some(IpAddress::Ipv4(parts)) => self.policy.remember(lookup, <[u8; 4]>::from(parts).into()),
            Some(IpAddress::Ipv6(parts)) => self.policy.remember(lookup, <[u16; 8]>::from(parts).into()),
            None => {}
        }
        Ok(address)
    }

    fn subscribe(&mut self, stream: Resource<ResolveAddressStream>) -> wasmtime::Result<Resource<DynPollable>> {
        self.wasi.subscribe(stream)
    }

    fn drop(&mut self, stream: Resource<ResolveAddressStream>) -> wasmtime::Result<()> {
        self.policy.lookups.lock().remove(&stream.rep());
        HostResolveAddressStream::drop(&mut self.wasi, stream)
    }
}

impl network::Host for Lookup<'_> {
    fn convert_error_code(&mut self, error: SocketError) -> wasmtime::Result<ErrorCode> {
        self.wasi.convert_error_code(error)
    }

    fn network_error_code(&mut self, error: Resource<wasmtime::Error>) -> wasmtime::Result<Option<ErrorCode>> {
        self.wasi.network_error_code(error)
    }
}

impl network::HostNetwork for Lookup<'_> {
    fn drop(&mut self, network: Resource<Network>) -> wasmtime::Result<()> {
        network::HostNetwork::drop(&mut self.wasi, network)
    }
}
