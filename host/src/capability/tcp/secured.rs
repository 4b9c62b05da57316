//! The two calls of `wasi:sockets/tcp` that differ for a socket of `allow-tls`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use wasmtime::component::{Linker, Resource};
use wasmtime_wasi::p2::bindings::sockets::network::ErrorCode;
use wasmtime_wasi::p2::bindings::sockets::tcp::{HostTcpSocket, ShutdownType};
use wasmtime_wasi::p2::pipe::{ClosedInputStream, ClosedOutputStream};
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream, SocketResult, TcpSocket};
use wasmtime_wasi::sockets::WasiSocketsView;

use super::{Route, Tcp, tls};
use crate::capability::unit::Access;
use crate::event::EventKind;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

type Streams = (Resource<DynInputStream>, Resource<DynOutputStream>);

pub fn link<T: Send + 'static>(linker: &mut Linker<T>, access: fn(&mut T) -> Access<'_, Tcp>) -> wasmtime::Result<()> {
    let mut tcp = linker.instance("wasi:sockets/tcp@0.2.12")?;
    tcp.func_wrap_async("[method]tcp-socket.finish-connect", move |mut store, (socket,): (Resource<TcpSocket>,)| {
        Box::new(async move { for_guest(finish_connect(access(store.data_mut()), socket.rep()).await) })
    })?;
    tcp.func_wrap_async(
        "[method]tcp-socket.shutdown",
        move |mut store, (socket, kind): (Resource<TcpSocket>, ShutdownType)| {
            Box::new(async move { for_guest(shut_down(access(store.data_mut()), socket, kind).await) })
        },
    )
}

fn for_guest<T>(outcome: SocketResult<T>) -> wasmtime::Result<(Result<T, ErrorCode>,)> {
    match outcome {
        Ok(value) => Ok((Ok(value),)),
        Err(error) => Ok((Err(error.downcast()?),)),
    }
}

/// The handshake is part of connecting, so that a plugin hears of a bad certificate before it has written anything.
async fn finish_connect(mut access: Access<'_, Tcp>, socket: u32) -> SocketResult<Streams> {
    let (input, output) = access.wasi.sockets().finish_connect(Resource::new_borrow(socket))?;
    let tcp = access.capability.clone();
    let Some(config) = tcp.tls.clone() else { return Ok((input, output)) };

    // They are out of the table until it is known that they may be used as they are.
    let plain_input = std::mem::replace(access.table().get_mut(&input)?, Box::new(ClosedInputStream));
    let plain_output = std::mem::replace(access.table().get_mut(&output)?, Box::new(ClosedOutputStream));
    let address = access.wasi.sockets().remote_address(Resource::new_borrow(socket)).map(SocketAddr::from);
    let streams = async {
        let address = address?;
        let server_name = match tcp.route(address).await.ok_or(ErrorCode::AccessDenied)? {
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
        tcp.secured.lock().insert(socket, Arc::downgrade(&channel));
        SocketResult::Ok(streams)
    };
    match streams.await {
        Ok(streams) => {
            *access.table().get_mut(&input)? = streams.0;
            *access.table().get_mut(&output)? = streams.1;
            Ok((input, output))
        }
        Err(error) => {
            access.table().delete(input)?;
            access.table().delete(output)?;
            Err(error)
        }
    }
}

async fn shut_down(access: Access<'_, Tcp>, socket: Resource<TcpSocket>, kind: ShutdownType) -> SocketResult<()> {
    let channel = access.capability.secured.lock().get(&socket.rep()).and_then(std::sync::Weak::upgrade);
    if let Some(channel) = channel.filter(|_| kind != ShutdownType::Receive) {
        channel.close().await;
    }
    access.wasi.sockets().shutdown(socket, kind)
}
