//! Reads a socket in batches while a list is arriving.
//!
//! A server writes a list one object at a time, more slowly than Lookout reads. Waking for each costs more than packing it.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};

/// Other responses on the connection can be this much later, too.
const REST: Duration = Duration::from_millis(5);
/// If this much came at once, a rest might fill the buffers and hold the server up.
const FULL_BATCH: usize = 512 << 10;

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
        Self { state: State::Awake(stream), rest: None, batch: 0, lists }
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
            if !(1..FULL_BATCH).contains(&std::mem::take(&mut self.batch)) || !self.lists.any() {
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
