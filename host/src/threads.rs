//! A loop's share of the threads that wait for files and names. A call that is stuck in the kernel cannot be stopped,
//! and keeps its thread long after its iteration was killed.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use tokio::sync::Semaphore;

const THREADS: usize = 16;

#[derive(Clone)]
pub struct ThreadShare(Arc<Semaphore>);

impl Default for ThreadShare {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(THREADS)))
    }
}

impl ThreadShare {
    /// Runs `work` once the share has a thread free. Dropping the future does not free one that has begun.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
        let permit = self.0.clone().acquire_owned().await.map_err(io::Error::other)?;
        let thread = tokio::task::spawn_blocking(move || {
            let _until_it_returns = permit;
            work()
        });
        Ok(thread.await?)
    }

    pub async fn look_up(&self, host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        if let Ok(ip) = host.parse() {
            return Ok(vec![SocketAddr::new(ip, port)]);
        }
        let host = host.to_owned();
        self.run(move || (host, port).to_socket_addrs().map(Iterator::collect)).await?
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn abandoned_calls_use_up_their_own_share_until_they_return() {
        let (share, stuck) = (ThreadShare::default(), Arc::new(Barrier::new(THREADS + 1)));
        for stuck in vec![stuck.clone(); THREADS] {
            assert!(share.run(move || stuck.wait()).now_or_never().is_none());
        }
        assert_eq!(share.0.available_permits(), 0);
        assert_eq!(ThreadShare::default().run(|| 1).await.unwrap(), 1);
        stuck.wait();
        assert_eq!(share.run(|| 2).await.unwrap(), 2);
    }
}
