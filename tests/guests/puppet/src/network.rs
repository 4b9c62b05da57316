//! Commands on HTTP and TCP.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream, ToSocketAddrs, UdpSocket};
use std::time::Duration;

use futures_util::future::join_all;
use wasm_iterate_sdk::http::{Body, BodyExt, Client, Request};
use wasm_iterate_sdk::{Result, timeout};

use crate::{Step, say, split, unknown};

pub async fn http(verb: &str, operand: &str) -> Step {
    let (url, rest) = split(operand);
    let mut client = Client::new();
    match verb {
        "get" => say(get(&client, url).await?),
        "quiet" => get(&client, url).await.map(|_| None),
        "post" => {
            let mut response = client.send(Request::post(url).body(rest.to_owned())?).await?;
            say(response.body_mut().str_contents().await?)
        }
        "upload" => {
            let chunks = std::iter::repeat_n(vec![7u8; 1 << 16], rest.parse()?);
            let mut response =
                client.send(Request::put(url).body(Body::from_stream(futures_util::stream::iter(chunks)))?).await?;
            say(response.body_mut().str_contents().await?)
        }
        "late" => {
            let end = futures_util::stream::once(async { std::thread::sleep(Duration::from_millis(300)) });
            let nothing = futures_util::StreamExt::filter_map(end, async |()| None::<Vec<u8>>);
            say(client.send(Request::get(url).body(Body::from_stream(nothing))?).await?.status())
        }
        "download" => {
            let (mut body, mut size) =
                (client.send(Request::get(url).body(())?).await?.into_body().into_boxed_body(), 0);
            while let Some(frame) = body.frame().await {
                size += frame?.data_ref().map_or(0, |data| data.len());
            }
            say(size)
        }
        "impatient" => {
            client.set_connect_timeout(Duration::from_secs(30));
            client.set_first_byte_timeout(Duration::from_millis(rest.parse()?));
            client.set_between_bytes_timeout(Duration::from_millis(rest.parse()?));
            say(get(&client, url).await?)
        }
        "start" => {
            let mut request = Box::pin(client.send(Request::get(url).body(())?));
            let _still_under_way = timeout(Duration::from_millis(20), &mut request).await;
            std::mem::forget(request);
            Ok(None)
        }
        "leak" => {
            std::mem::forget(client.send(Request::get(url).body(())?).await?);
            Ok(None)
        }
        "twenty" => {
            let client = &client;
            let requests = (1..=20).map(|number| {
                timeout(Duration::from_secs(2), async move { get(client, &format!("{url}/{number}")).await })
            });
            for outcome in join_all(requests).await {
                println!("{}", outcome.unwrap_or_else(|late| Ok(late.to_string()))?);
            }
            Ok(None)
        }
        _ => unknown(verb),
    }
}

async fn get(client: &Client, url: &str) -> Result<String> {
    let mut response = client.send(Request::get(url).body(())?).await?;
    Ok(format!("{} {}", response.status().as_u16(), response.body_mut().str_contents().await?))
}

pub fn tcp(verb: &str, operand: &str) -> Step {
    match verb {
        "ping" => {
            let (mut stream, mut line) = (TcpStream::connect(operand)?, String::new());
            stream.write_all(b"GET /hello HTTP/1.0\r\n\r\n")?;
            BufReader::new(stream).read_line(&mut line)?;
            say(line.trim())
        }
        "echo" => {
            let (mut stream, mut reply) = (TcpStream::connect(operand)?, Vec::new());
            stream.write_all(b"PUT / HTTP/1.0\r\ncontent-length: 3000000\r\n\r\n")?;
            stream.write_all(&vec![7; 3_000_000])?;
            stream.read_to_end(&mut reply)?;
            say(reply.iter().filter(|byte| **byte == 7).count())
        }
        "hear" => say(TcpStream::connect(operand)?.read(&mut [0])?),
        "tell" => Ok(TcpStream::connect(operand)?.write_all(b"INCR told\r\n").map(|()| None)?),
        "redis" => {
            let mut connection = redis::Client::open(format!("redis://{operand}"))?.get_connection()?;
            say(redis::cmd("INCR").arg("visits").query::<u32>(&mut connection)?)
        }
        "keep" => Ok(TcpStream::connect(operand).map(|stream| _ = Box::leak(Box::new(stream))).map(|()| None)?),
        "resolve" => say(operand.to_socket_addrs()?.count()),
        "listen" => say(TcpListener::bind(operand)?.local_addr()?),
        "udp" => say(UdpSocket::bind(operand)?.local_addr()?),
        _ => unknown(verb),
    }
}

/// Pings a Redis, beside a socket that never hears anything.
pub async fn async_ping(endpoint: &str) -> Step {
    use wasm_iterate_sdk::net::{AsyncRead, AsyncWrite, TcpStream};

    let (mut silent, mut socket) = (TcpStream::connect(endpoint).await?, TcpStream::connect(endpoint).await?);
    let mut reply = [0; 64];
    let waited = wasm_iterate_sdk::timeout(Duration::from_millis(20), silent.read(&mut reply)).await;
    socket.write_all(b"PING\r\n").await?;
    let length = socket.read(&mut reply).await?;
    say(format!("{} {}", waited.is_err(), str::from_utf8(&reply[..length])?.trim()))
}
