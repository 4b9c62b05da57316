//! The calls of `wasi:sockets/tcp` that differ for a socket of `allow-tls`, one that is recorded, or one of a scenario.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use wasmtime::component::{Linker, Resource, ResourceType};
use wasmtime_wasi::p2::bindings::sockets::network::{ErrorCode, IpSocketAddress, Network};
use wasmtime_wasi::p2::bindings::sockets::tcp::{HostTcpSocket, ShutdownType};
use wasmtime_wasi::p2::pipe::{ClosedInputStream, ClosedOutputStream};
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream, DynPollable, SocketResult, TcpSocket};
use wasmtime_wasi::sockets::WasiSocketsView;

use super::noted::NotedSocket;
use super::scripted::ScriptedSocket;
use super::{Route, Streams, Tcp, tls};
use crate::capability::awaited::{Awaited, Wait};
use crate::capability::unit::Access;
use crate::clock::Moment;
use crate::event::EventKind;
use crate::scenario::{PollableKind, StepKind};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

type Handle = Resource<TcpSocket>;
type StreamHandles = (Resource<DynInputStream>, Resource<DynOutputStream>);

/// What the host knows of a socket beside what WASI does.
#[derive(Clone, Default)]
pub struct Socket {
    address: Option<SocketAddr>,
    secured: std::sync::Weak<tls::Channel>,
    noted: Option<NotedSocket>,
    scripted: ScriptedSocket,
    connecting: Option<Arc<Wait>>,
}

pub fn link<T: Send + 'static>(linker: &mut Linker<T>, access: fn(&mut T) -> Access<'_, Tcp>) -> wasmtime::Result<()> {
    let mut tcp = linker.instance("wasi:sockets/tcp@0.2.12")?;
    tcp.func_wrap(
        "[method]tcp-socket.start-connect",
        move |mut store, (socket, network, address): (Handle, Resource<Network>, IpSocketAddress)| {
            for_guest(access(store.data_mut()).start_connect(socket, network, address))
        },
    )?;
    tcp.func_wrap_async("[method]tcp-socket.finish-connect", move |mut store, (socket,): (Handle,)| {
        Box::new(async move { for_guest(access(store.data_mut()).finish_connect(socket.rep()).await) })
    })?;
    tcp.resource("tcp-socket", ResourceType::host::<TcpSocket>(), move |mut store, socket| {
        let Access { capability, wasi } = access(store.data_mut());
        capability.sockets.lock().remove(&socket);
        HostTcpSocket::drop(&mut wasi.sockets(), Resource::new_own(socket))
    })?;
    tcp.func_wrap("[method]tcp-socket.subscribe", move |mut store, (socket,): (Handle,)| {
        Ok((access(store.data_mut()).subscribe_to_socket(socket)?,))
    })?;
    tcp.func_wrap("[method]tcp-socket.remote-address", move |mut store, (socket,): (Handle,)| {
        let Access { capability, wasi } = access(store.data_mut());
        let scripted = capability.scripted_address(&socket);
        for_guest(scripted.map_or_else(|| wasi.sockets().remote_address(socket), |address| Ok(address.into())))
    })?;
    tcp.func_wrap("[method]tcp-socket.local-address", move |mut store, (socket,): (Handle,)| {
        let Access { capability, wasi } = access(store.data_mut());
        let scripted = capability.scripted_address(&socket).map(|_| SocketAddr::from((Ipv4Addr::LOCALHOST, u16::MAX)));
        for_guest(scripted.map_or_else(|| wasi.sockets().local_address(socket), |address| Ok(address.into())))
    })?;
    tcp.func_wrap_async("[method]tcp-socket.shutdown", move |mut store, (socket, kind): (Handle, ShutdownType)| {
        Box::new(async move { for_guest(access(store.data_mut()).shut_down(socket, kind).await) })
    })
}

fn for_guest<T>(outcome: SocketResult<T>) -> wasmtime::Result<(Result<T, ErrorCode>,)> {
    match outcome {
        Ok(value) => Ok((Ok(value),)),
        Err(error) => Ok((Err(error.downcast()?),)),
    }
}

impl Tcp {
    fn socket(&self, handle: u32) -> Socket {
        self.sockets.lock().entry(handle).or_default().clone()
    }

    fn scripted_address(&self, socket: &Handle) -> Option<SocketAddr> {
        self.instance.inputs.script().and_then(|_| self.socket(socket.rep()).address)
    }
}

impl Access<'_, Tcp> {
    fn start_connect(&mut self, socket: Handle, network: Resource<Network>, to: IpSocketAddress) -> SocketResult<()> {
        let (tcp, handle, address) = (&self.capability, socket.rep(), SocketAddr::from(to));
        let (inputs, scripted) = (&tcp.instance.inputs, tcp.socket(handle).scripted);
        match inputs.script() {
            Some(script) => scripted.start(script.clone(), tcp.routes.clone(), address),
            None => self.wasi.sockets().start_connect(socket, network, to)?,
        }
        inputs.call();
        let noted = inputs.recorder().map(|recorder| NotedSocket::open(recorder, address));
        let connecting = Some(Arc::new(tcp.instance.begin_wait(Moment::now(), Awaited::Connection(address))));
        tcp.sockets
            .lock()
            .insert(handle, Socket { address: Some(address), noted, scripted, connecting, ..Socket::default() });
        Ok(())
    }

    fn subscribe_to_socket(&mut self, socket: Handle) -> wasmtime::Result<Resource<DynPollable>> {
        let pollable = if self.capability.instance.inputs.script().is_some() {
            let scripted = self.capability.socket(socket.rep()).scripted;
            let scripted = self.table().push(scripted)?;
            wasmtime_wasi::p2::subscribe(self.table(), scripted)?
        } else {
            HostTcpSocket::subscribe(&mut self.wasi.sockets(), socket)?
        };
        Ok(self.capability.instance.inputs.name_pollable(pollable, PollableKind::Socket))
    }

    async fn finish_connect(&mut self, handle: u32) -> SocketResult<StreamHandles> {
        let (inputs, socket) = (self.capability.instance.inputs.clone(), self.capability.socket(handle));
        let connected = match (inputs.script(), inputs.recorded(StepKind::Ready)) {
            (_, Some(0)) => Err(ErrorCode::WouldBlock.into()),
            (Some(_), recorded) => {
                let finished = socket.scripted.finish(recorded.is_some()).await.map_err(Into::into);
                finished.and_then(|(input, output)| Ok((self.table().push(input)?, self.table().push(output)?)))
            }
            (None, _) => self.finish_live_connect(handle).await,
        };
        let code = connected.as_ref().err().and_then(|error| error.downcast_ref()).copied();
        let is_over = code != Some(ErrorCode::WouldBlock);
        inputs.note(StepKind::Ready, is_over.into());
        socket.noted.iter().for_each(|noted| noted.connected(code));
        if is_over {
            self.capability.sockets.lock().entry(handle).or_default().connecting = None;
        }
        if let (Ok(handles), Some(address)) = (&connected, socket.address) {
            let streams = self.take_streams(handles)?;
            let (input, output) = match socket.noted {
                Some(noted) => noted.streams(streams),
                None => streams,
            };
            let (instance, awaited) = (&self.capability.instance, Awaited::Socket(address));
            self.put_streams(handles, (instance.named(awaited.clone(), input), instance.named(awaited, output)))?;
        }
        connected
    }

    /// The handshake is part of connecting, so that a plugin hears of a bad certificate before it has written anything.
    async fn finish_live_connect(&mut self, socket: u32) -> SocketResult<StreamHandles> {
        let handles = self.wasi.sockets().finish_connect(Resource::new_borrow(socket))?;
        let Some(config) = self.capability.tls.clone() else { return Ok(handles) };

        // They are out of the table until it is known that they may be used as they are.
        let (plain_input, plain_output) = self.take_streams(&handles)?;
        let address = self.wasi.sockets().remote_address(Resource::new_borrow(socket)).map(SocketAddr::from);
        let tcp = &self.capability;
        let streams = async {
            let address = address?;
            let server_name = match tcp.routes.route(address).await.ok_or(ErrorCode::AccessDenied)? {
                Route::Plain => return Ok((plain_input, plain_output)),
                Route::Tls { server_name } => server_name,
            };
            let handshake = tls::connect(config, &server_name, plain_input, plain_output);
            let outcome = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await;
            let (channel, streams) =
                outcome.unwrap_or_else(|_| Err(tls::not_tls("it did not answer"))).map_err(|error| {
                    let message = format!("TLS to {server_name}:{} failed: {error:#}", address.port());
                    tcp.instance.complain(message, EventKind::warning);
                    ErrorCode::ConnectionAborted
                })?;
            tcp.sockets.lock().entry(socket).or_default().secured = Arc::downgrade(&channel);
            SocketResult::Ok(streams)
        };
        match streams.await {
            Ok(streams) => self.put_streams(&handles, streams).map(|()| handles),
            Err(error) => {
                self.table().delete(handles.0)?;
                self.table().delete(handles.1)?;
                Err(error)
            }
        }
    }

    async fn shut_down(&mut self, socket: Handle, kind: ShutdownType) -> SocketResult<()> {
        if self.capability.scripted_address(&socket).is_some() {
            return Ok(());
        }
        let channel = self.capability.socket(socket.rep()).secured.upgrade();
        if let Some(channel) = channel.filter(|_| kind != ShutdownType::Receive) {
            channel.close().await;
        }
        self.wasi.sockets().shutdown(socket, kind)
    }

    fn take_streams(&mut self, (input, output): &StreamHandles) -> SocketResult<Streams> {
        let input = std::mem::replace(self.table().get_mut(input)?, Box::new(ClosedInputStream));
        Ok((input, std::mem::replace(self.table().get_mut(output)?, Box::new(ClosedOutputStream))))
    }

    fn put_streams(&mut self, (input, output): &StreamHandles, streams: Streams) -> SocketResult<()> {
        *self.table().get_mut(input)? = streams.0;
        *self.table().get_mut(output)? = streams.1;
        Ok(())
    }
}
