//! `wasi:sockets`: outgoing TCP to granted endpoints, and the look-up of their names alone.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, MaybeDone, maybe_done};
use parking_lot::Mutex;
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
    /// Endpoints that granted names resolved to. Asking DNS again could give other addresses.
    resolved: Arc<Mutex<VecDeque<SocketAddr>>>,
}

/// What the guest holds as a [`ResolveAddressStream`]. `None` means that the name was not found.
struct Lookup(MaybeDone<BoxFuture<'static, Option<std::vec::IntoIter<IpAddr>>>>);

impl Capability for Tcp {
    type Grant = ();

    const SETTINGS: &[&str] = &["allow-tcp"];

    /// Replaces WASI's name look-up, which has one switch for all names, and no cap on its threads.
    fn link<T: WasiHttpView + 'static>(
        linker: &mut Linker<T>,
        access: fn(&mut T) -> Access<'_, Self>,
    ) -> wasmtime::Result<()> {
        ip_name_lookup::add_to_linker::<_, HasAccess<Self>>(linker.allow_shadowing(true), access)
    }

    fn grant(_: &GrantContext<'_>, _: Option<&()>) -> Result<(), Error> {
        Ok(())
    }

    fn denied_import(settings: &LoopSettings) -> Option<&'static str> {
        settings.allow_tcp.is_empty().then_some("wasi:sockets/tcp@")
    }

    async fn attach((): &(), instance: &Arc<InstanceContext>, wasi: &mut WasiCtxBuilder) -> Result<Self, Failure> {
        let tcp = Self { instance: instance.clone(), resolved: Arc::default() };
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
            SocketAddrUse::TcpConnect if self.may_connect(address).await => return true,
            SocketAddrUse::TcpConnect => {
                format!("denied a connection to {address}; allow it with --allow-tcp {address}")
            }
            _ => "denied a socket: plugins may connect out over TCP, and no setting lets them listen".into(),
        };
        self.instance.deny(refusal);
        false
    }

    async fn may_connect(&self, address: SocketAddr) -> bool {
        let granted = &self.instance.settings.allow_tcp;
        if granted.iter().any(|endpoint| endpoint.is(address)) || self.resolved.lock().contains(&address) {
            return true;
        }
        // The plugin may have the address from an earlier instance, or from the server itself.
        for name in granted.iter().filter(|endpoint| endpoint.port == address.port()).filter_map(Endpoint::name) {
            if self.instance.threads.look_up(name, address.port()).await.is_ok_and(|found| found.contains(&address)) {
                return true;
            }
        }
        false
    }

    fn ports_of<'a>(&'a self, name: &'a str) -> impl Iterator<Item = u16> + 'a {
        let is_named =
            move |endpoint: &&Endpoint| endpoint.name().is_some_and(|granted| granted.eq_ignore_ascii_case(name));
        self.instance.settings.allow_tcp.iter().filter(is_named).map(|endpoint| endpoint.port)
    }

    async fn look_up(self, name: String) -> Option<std::vec::IntoIter<IpAddr>> {
        let found = self.instance.threads.look_up(&name, 0).await.ok()?;
        let found: Vec<_> = found.iter().map(|address| address.ip().to_canonical()).collect();
        let mut resolved = self.resolved.lock();
        for port in self.ports_of(&name) {
            found.iter().for_each(|ip| resolved.push_front((*ip, port).into()));
        }
        resolved.truncate(ADDRESSES_KEPT);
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
        if name.parse::<IpAddr>().is_err() && tcp.ports_of(&name).next().is_none() {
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
