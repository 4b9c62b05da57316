//! A way to a server on loopback that can fail as networks do.

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_util::io::InspectReader;

pub struct Wire {
    pub port: u16,
    condition: watch::Sender<Condition>,
    writes: Arc<AtomicUsize>,
    _runtime: tokio::runtime::Runtime,
}

#[derive(Clone, Copy, PartialEq)]
enum Condition {
    Working,
    Silent,
    Resetting,
    /// Connections that there were when it came to this are silent for good, at both ends.
    Forgetful,
}

impl Wire {
    pub fn to(server_port: u16) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (port, (condition, conditions)) =
            (listener.local_addr().unwrap().port(), watch::channel(Condition::Working));
        let writes = Arc::<AtomicUsize>::default();
        let counter = writes.clone();
        runtime.spawn(async move {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(carry(near, server_port, conditions.clone(), counter.clone()));
            }
        });
        Self { port, condition, writes, _runtime: runtime }
    }

    /// For a client that waits for each answer, and whose messages are small, this is its round trips.
    pub fn writes_to_server(&self) -> usize {
        self.writes.load(Ordering::SeqCst)
    }

    /// Lets nothing more through. Clients' sockets stay open, so they hear only silence.
    pub fn go_silent(&self) {
        self.condition.send_replace(Condition::Silent);
    }

    /// Drops the packets of every connection that there is, and tells neither end. New ones work.
    pub fn forget_connections(&self) {
        self.condition.send_replace(Condition::Forgetful);
    }

    /// Resets every connection, old or new.
    pub fn reset_all(&self) {
        self.condition.send_replace(Condition::Resetting);
    }

    /// Carries new connections again, and resets those that were silent.
    pub fn mend(&self) {
        self.condition.send_replace(Condition::Working);
    }
}

async fn carry(
    mut near: TcpStream,
    server_port: u16,
    mut conditions: watch::Receiver<Condition>,
    writes: Arc<AtomicUsize>,
) {
    let at_first = *conditions.borrow();
    let carries =
        |condition: Condition| condition == Condition::Working || [at_first, condition] == [Condition::Forgetful; 2];
    let mut far = None;
    let copy = async {
        let far = far.insert(TcpStream::connect(("127.0.0.1", server_port)).await?);
        near.set_nodelay(true).and(far.set_nodelay(true))?;
        let (from_client, to_client) = near.split();
        let counted = InspectReader::new(from_client, |_| _ = writes.fetch_add(1, Ordering::SeqCst));
        tokio::io::copy_bidirectional(&mut tokio::io::join(counted, to_client), far).await
    };
    tokio::select! {
        biased;
        _ = conditions.wait_for(|condition| !carries(*condition)) => {}
        _ = copy => return,
    }
    if *conditions.borrow() == Condition::Forgetful {
        return std::future::pending().await;
    }
    drop(far);
    let _wire_is_gone = conditions.wait_for(|condition| *condition != Condition::Silent).await;
    let _already_closed = rustix::net::sockopt::set_socket_linger(&near, Some(Duration::ZERO));
}
