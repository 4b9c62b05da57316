//! The calls of `wasi:io` whose answers depend on timing: which wait ends first, and how much a stream has or takes.

use std::sync::Arc;

use wasmtime::Result;
use wasmtime::component::{Linker, LinkerInstance, Resource, ResourceTable};
use wasmtime_wasi::WasiCtxBuilder;
use wasmtime_wasi::WasiView;
use wasmtime_wasi::p2::bindings::io::poll::{Host as _, HostPollable};
use wasmtime_wasi::p2::bindings::io::streams::{self, Host as _, HostInputStream, HostOutputStream};
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream, DynPollable, Pollable, StreamResult};
use wasmtime_wasi_http::WasiHttpView;
use wasmtime_wasi_http::p2::body::HostFutureTrailers;
use wasmtime_wasi_http::p2::types::HostFutureIncomingResponse;

use super::InstanceContext;
use super::inputs::Inputs;
use super::unit::{Access, Capability, GrantContext};
use crate::error::Error;
use crate::outcome::Failure;
use crate::scenario::{PollableKind, StepKind};

/// What a step has in the place of a length where the stream had ended.
const ENDED: u64 = u64::MAX;

pub struct Polling(Arc<InstanceContext>);

type GetAccess<T> = fn(&mut T) -> Access<'_, Polling>;

impl Capability for Polling {
    type Grant = ();

    fn link<T: WasiHttpView + 'static>(linker: &mut Linker<T>, access: GetAccess<T>) -> Result<()> {
        linker.allow_shadowing(true);
        link_polls(&mut linker.instance("wasi:io/poll@0.2.12")?, access)?;
        let mut streams = linker.instance("wasi:io/streams@0.2.12")?;
        link_streams(&mut streams, access)?;
        link_subscribe::<_, DynInputStream>(&mut streams, "input-stream", PollableKind::Input, access)?;
        link_subscribe::<_, DynOutputStream>(&mut streams, "output-stream", PollableKind::Output, access)?;
        let mut http = linker.instance("wasi:http/types@0.2.12")?;
        link_subscribe::<_, HostFutureIncomingResponse>(
            &mut http,
            "future-incoming-response",
            PollableKind::Response,
            access,
        )?;
        link_subscribe::<_, HostFutureTrailers>(&mut http, "future-trailers", PollableKind::Trailers, access)
    }

    fn grant(_: &GrantContext<'_>, _: Option<&()>) -> Result<(), Error> {
        Ok(())
    }

    async fn attach((): &(), instance: &Arc<InstanceContext>, _: &mut WasiCtxBuilder) -> Result<Self, Failure> {
        Ok(Self(instance.clone()))
    }
}

impl<'a> Access<'a, Polling> {
    fn parts(self) -> (&'a InstanceContext, &'a mut ResourceTable) {
        (&self.capability.0, self.wasi.ctx().table)
    }
}

fn link_polls<T: Send + 'static>(polls: &mut LinkerInstance<'_, T>, access: GetAccess<T>) -> Result<()> {
    polls.func_wrap_async("poll", move |mut store, (list,): (Vec<Resource<DynPollable>>,)| {
        Box::new(async move {
            let (instance, table) = access(store.data_mut()).parts();
            Ok((poll(instance, table, list).await?,))
        })
    })?;
    polls.func_wrap_async("[method]pollable.block", move |mut store, (pollable,): (Resource<DynPollable>,)| {
        Box::new(async move {
            let (instance, table) = access(store.data_mut()).parts();
            instance.wait(table.block(pollable)).await
        })
    })?;
    polls.func_wrap_async("[method]pollable.ready", move |mut store, (pollable,): (Resource<DynPollable>,)| {
        Box::new(async move {
            let (instance, table) = access(store.data_mut()).parts();
            let is_ready = match instance.inputs.recorded(StepKind::Ready) {
                Some(0) => false,
                Some(_) => table.block(pollable).await.map(|()| true)?,
                None => HostPollable::ready(table, pollable).await?,
            };
            instance.inputs.note(StepKind::Ready, is_ready.into());
            Ok((is_ready,))
        })
    })
}

async fn poll(
    instance: &InstanceContext,
    table: &mut ResourceTable,
    list: Vec<Resource<DynPollable>>,
) -> Result<Vec<u32>> {
    let handles = || list.iter().map(Resource::rep).collect::<Vec<_>>();
    match &instance.inputs {
        Inputs::Live => table.poll(list).await,
        _ if list.len() < 2 => instance.wait(table.poll(list)).await,
        Inputs::Recorded(recorder) => {
            let (handles, ready) = (handles(), table.poll(list).await?);
            recorder.poll(ready.iter().map(|place| handles[*place as usize]));
            Ok(ready)
        }
        Inputs::Scripted(script) => {
            let (handles, step) = (handles(), script.begin_wait(StepKind::Poll, &instance.clock).await);
            let Some(step) = step else { return table.poll(list).await };
            let mut ready = script.places_of(step, &handles);
            for place in &ready {
                table.block(Resource::new_borrow(handles[*place as usize])).await?;
            }
            if ready.is_empty() {
                ready = table.poll(list).await?;
            }
            script.advance_to(step.at, &instance.clock).await;
            Ok(ready)
        }
    }
}

fn link_streams<T: Send + 'static>(streams: &mut LinkerInstance<'_, T>, access: GetAccess<T>) -> Result<()> {
    streams.func_wrap(
        "[method]input-stream.read",
        move |mut store, (stream, most): (Resource<DynInputStream>, u64)| {
            let (InstanceContext { inputs, .. }, table) = access(store.data_mut()).parts();
            let read = match inputs.recorded(StepKind::Read) {
                Some(0) => Ok(Vec::new()),
                recorded => table.read(stream, recorded.unwrap_or(most).min(most)),
            };
            inputs.note(StepKind::Read, read.as_ref().map_or(ENDED, |bytes| bytes.len() as u64));
            for_guest(table, read)
        },
    )?;
    streams.func_wrap_async(
        "[method]input-stream.blocking-read",
        move |mut store, (stream, most): (Resource<DynInputStream>, u64)| {
            Box::new(async move {
                let (instance, table) = access(store.data_mut()).parts();
                let read = blocking_read(instance, table, stream, most).await;
                for_guest(table, read)
            })
        },
    )?;
    streams.func_wrap("[method]output-stream.check-write", move |mut store, (stream,): (Resource<DynOutputStream>,)| {
        let (InstanceContext { inputs, .. }, table) = access(store.data_mut()).parts();
        let recorded = inputs.recorded(StepKind::Room).unwrap_or(ENDED);
        let room = table.check_write(stream).map(|room| room.min(recorded));
        inputs.note(StepKind::Room, *room.as_ref().unwrap_or(&ENDED));
        for_guest(table, room)
    })
}

/// One step has both its length and the time at which it ended.
async fn blocking_read(
    InstanceContext { inputs, clock, .. }: &InstanceContext,
    table: &mut ResourceTable,
    stream: Resource<DynInputStream>,
    most: u64,
) -> StreamResult<Vec<u8>> {
    let step = match inputs.script() {
        Some(script) => script.begin_wait(StepKind::Read, clock).await,
        None => None,
    };
    let read = table.blocking_read(stream, step.map_or(most, |step| step.value.max(1).min(most))).await;
    if let Some((script, step)) = inputs.script().zip(step) {
        script.advance_to(step.at, clock).await;
    }
    inputs.note(StepKind::Read, read.as_ref().map_or(ENDED, |bytes| bytes.len() as u64));
    read
}

fn link_subscribe<T: Send + 'static, R: Pollable>(
    interface: &mut LinkerInstance<'_, T>,
    resource: &str,
    kind: PollableKind,
    access: GetAccess<T>,
) -> Result<()> {
    interface.func_wrap(&format!("[method]{resource}.subscribe"), move |mut store, (this,): (Resource<R>,)| {
        let (instance, table) = access(store.data_mut()).parts();
        Ok((instance.inputs.name_pollable(wasmtime_wasi::p2::subscribe(table, this)?, kind),))
    })
}

fn for_guest<T>(table: &mut ResourceTable, outcome: StreamResult<T>) -> Result<(Result<T, streams::StreamError>,)> {
    match outcome {
        Ok(value) => Ok((Ok(value),)),
        Err(error) => Ok((Err(table.convert_stream_error(error)?),)),
    }
}
