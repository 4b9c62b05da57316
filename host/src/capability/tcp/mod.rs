//! `wasi:sockets`: outgoing TCP to granted endpoints, plain or over TLS, and the look-up of their names alone.

mod noted;
mod routes;
mod scripted;
mod socket;
mod tls;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, MaybeDone, maybe_done};
use parking_lot::Mutex;
use rustls::ClientConfig;
use wasmtime::component::{Linker, Resource};
use wasmtime_wasi::WasiCtxBuilder;
use wasmtime_wasi::p2::bindings::sockets::ip_name_lookup::{self, HostResolveAddressStream, ResolveAddressStream};
use wasmtime_wasi::p2::bindings::sockets::network::{self, ErrorCode, IpAddress, Network};
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream, DynPollable, Pollable, SocketError};
use wasmtime_wasi::sockets::{SocketAddrUse, WasiSocketsView};
use wasmtime_wasi_http::WasiHttpView;

use self::routes::{Route, Routes};
use super::InstanceContext;
use super::unit::{Access, Capability, GrantContext, HasAccess};
use crate::config::LoopSettings;
use crate::error::Error;
use crate::outcome::Failure;
use crate::scenario::{PollableKind, StepKind};

type Streams = (DynInputStream, DynOutputStream);

pub struct Tcp {
    instance: Arc<InstanceContext>,
    routes: Routes,
    tls: Option<Arc<ClientConfig>>,
    /// By their places in the table.
    sockets: Mutex<HashMap<u32, socket::Socket>>,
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
        socket::link(linker, access)
    }

    fn grant(context: &GrantContext<'_>, _: Option<&Self::Grant>) -> Result<Self::Grant, Error> {
        let needs_tls = !context.settings.allow_tls.is_empty() && context.script.is_none();
        let config = needs_tls.then(|| context.trust.socket_config().map(Arc::new));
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
        let tcp = Self {
            instance: instance.clone(),
            routes: Routes::new(instance.clone()),
            tls: tls.clone(),
            sockets: Mutex::default(),
        };
        let (instance, routes) = (instance.clone(), tcp.routes.clone());
        wasi.allow_tcp(true).allow_udp(false).socket_addr_check(move |address, purpose| {
            let (instance, routes) = (instance.clone(), routes.clone());
            Box::pin(async move {
                match purpose {
                    // Connecting implies this bind.
                    SocketAddrUse::TcpBind if address.ip().is_unspecified() && address.port() == 0 => true,
                    SocketAddrUse::TcpConnect => routes.allows_connection(address).await,
                    _ => {
                        instance.deny(
                            "denied a socket: plugins may connect out over TCP, and no setting lets them listen".into(),
                        );
                        false
                    }
                }
            })
        });
        Ok(tcp)
    }
}

impl ip_name_lookup::Host for Access<'_, Tcp> {
    fn resolve_addresses(
        &mut self,
        _: Resource<Network>,
        name: String,
    ) -> Result<Resource<ResolveAddressStream>, SocketError> {
        let routes = self.capability.routes.clone();
        if name.parse::<IpAddr>().is_err() && !routes.grants_name(&name) {
            self.capability.instance.deny(format!("denied a look-up of {name}; allow it with --allow-tcp {name}:PORT"));
            return Err(ErrorCode::AccessDenied.into());
        }
        Ok(Resource::new_own(self.table().push(Lookup(maybe_done(routes.look_up(name).boxed())))?.rep()))
    }
}

impl HostResolveAddressStream for Access<'_, Tcp> {
    fn resolve_next_address(
        &mut self,
        stream: Resource<ResolveAddressStream>,
    ) -> Result<Option<IpAddress>, SocketError> {
        let inputs = self.capability.instance.inputs.clone();
        let Lookup(lookup) = self.table().get_mut(&Resource::new_borrow(stream.rep()))?;
        let is_done = (&mut *lookup).now_or_never().is_some();
        if inputs.step(StepKind::Ready, || is_done.into()) == 0 {
            return Err(ErrorCode::WouldBlock.into());
        }
        match lookup {
            MaybeDone::Done(Some(addresses)) => Ok(addresses.next().map(Into::into)),
            MaybeDone::Future(_) => Err(ErrorCode::WouldBlock.into()),
            _ => Err(ErrorCode::NameUnresolvable.into()),
        }
    }

    fn subscribe(&mut self, stream: Resource<ResolveAddressStream>) -> wasmtime::Result<Resource<DynPollable>> {
        let pollable = wasmtime_wasi::p2::subscribe(self.table(), Resource::<Lookup>::new_borrow(stream.rep()))?;
        Ok(self.capability.instance.inputs.name_pollable(pollable, PollableKind::Name))
    }

    async fn drop(&mut self, stream: Resource<ResolveAddressStream>) -> wasmtime::Result<()> {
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
