//! Reads a socket in batches while a list is arriving.
//!
//! A server writes a list one object at a time, more slowly than Lookout reads. Waking for each costs more than packing it.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};

/// Other responses on the connection can be this much later, too.
const REST: Duration = Duration::from_millis(5);
/// If this much came at once, a rest might fill the buffers and hold the server up.
const FULL_BATCH: usize = 512 << 10;
/// How much is read without a rest, once a batch has crowded the kernel's buffer. Linux may leave that at 128 KiB for as
/// long as rests go on, which would hold a list to 15 MB a second.
const CATCH_UP: usize = 4 << 20;

/// Counts the lists that are arriving on a client's connections.
#[derive(Clone, Default)]
pub(crate) struct Lists(Arc<AtomicUsize>);

/// Counts as one list until it is dropped.
pub(crate) struct Listing(Lists);

impl Lists {
    pub(crate) fn begin(&self) -> Listing {
        self.0.fetch_add(1, Ordering::Relaxed);
        Listing(self.clone())
    }

    fn any(&self) -> bool {
        self.0.load(Ordering::Relaxed) > 0
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Relaxed);
    }
}

pub(super) struct Batched {
    state: State,
    rest: Option<Pin<Box<Sleep>>>,
    /// Bytes read since the socket was last empty.
    batch: usize,
    /// Bytes to read before the next rest.
    owed: usize,
    lists: Lists,
}

enum State {
    Awake(TcpStream),
    /// Taken from the runtime, which would otherwise still wake a thread for each packet.
    Resting(std::net::TcpStream),
    Lost,
}

impl Batched {
    pub(super) fn new(stream: TcpStream, lists: Lists) -> Self {
        Self { state: State::Awake(stream), rest: None, batch: 0, owed: 0, lists }
    }

    fn awake(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        self.state = match std::mem::replace(&mut self.state, State::Lost) {
            State::Resting(stream) => State::Awake(TcpStream::from_std(stream)?),
            other => other,
        };
        if let State::Awake(stream) = &mut self.state {
            Ok(Pin::new(stream))
        } else {
            Err(io::ErrorKind::NotConnected.into())
        }
    }

    /// Ends a batch, and says whether to rest before the next.
    fn end_batch(&mut self) -> io::Result<bool> {
        let batch = std::mem::take(&mut self.batch);
        self.owed = self.owed.saturating_sub(batch);
        if !(1..FULL_BATCH).contains(&batch) || self.owed > 0 || !self.lists.any() {
            return Ok(false);
        }
        // Linux counts its own overhead in the size, and that can be half of it.
        if batch > SockRef::from(&*self.awake()?).recv_buffer_size()? / 3 {
            self.owed = CATCH_UP;
        }
        Ok(self.owed == 0)
    }

    fn begin_rest(&mut self) -> io::Result<()> {
        if let State::Awake(stream) = std::mem::replace(&mut self.state, State::Lost) {
            (self.state, self.rest) = (State::Resting(stream.into_std()?), Some(Box::pin(sleep(REST))));
        }
        Ok(())
    }
}

impl AsyncRead for Batched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            if let Some(rest) = &mut self.rest {
                ready!(rest.as_mut().poll(context));
                self.rest = None;
            }
            let before = buffer.filled().len();
            let read = self.awake()?.poll_read(context, buffer);
            if read.is_ready() {
                self.batch = self.batch.saturating_add(buffer.filled().len() - before);
                return read;
            }
            if !self.end_batch()? {
                return Poll::Pending;
            }
            self.begin_rest()?;
        }
    }
}

/// A write that is waiting when a rest begins is polled again when it ends, since one task drives a connection.
impl AsyncWrite for Batched {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.awake()?.poll_write(context, bytes)
    }

    /// TCP has nothing to flush, and hyper asks all the time.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.awake()?.poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    /// How often a socket with a small buffer rests, in a list of 200 batches.
    async fn rests(batch_bytes: usize) -> usize {
        let (listener, socket) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), TcpSocket::new_v4().unwrap());
        socket.set_recv_buffer_size(64 << 10).unwrap();
        let mut client = Batched::new(socket.connect(listener.local_addr().unwrap()).await.unwrap(), Lists::default());
        let (mut server, _listing) = (listener.accept().await.unwrap().0, client.lists.begin());
        server.set_nodelay(true).unwrap();

        let (mut batch, mut rests) = (vec![0; batch_bytes], 0);
        for _ in 0..200 {
            server.write_all(&batch).await.unwrap();
            client.read_exact(&mut batch).await.unwrap();
            tokio::task::yield_now().await;
            assert!(client.read_u8().now_or_never().is_none());
            rests += usize::from(matches!(client.state, State::Resting(_)));
        }
        rests
    }

    #[tokio::test]
    async fn a_list_is_read_with_rests_unless_they_crowd_the_buffer() {
        assert!(rests(4 << 10).await > 100);
        assert!(rests(48 << 10).await < 20);
    }
}
