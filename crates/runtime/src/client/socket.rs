//! One open connection, as hyper sees it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, Sleep, sleep};

/// An HTTP/2 connection that has been quiet this long is pinged.
pub(super) const PING_INTERVAL: Duration = Duration::from_secs(20);
/// One that stays quiet even so is dead.
pub(super) const LONGEST_SILENCE: Duration = Duration::from_secs(35);

pub(super) trait Io: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Io for T {}

pub(super) struct Socket {
    io: TokioIo<Box<dyn Io>>,
    /// Set for HTTP/2. hyper has such a timer too, but to a watch its expiry looks like any other closed connection.
    silence: Option<Pin<Box<Sleep>>>,
    has_read: bool,
}

impl Socket {
    pub(super) fn new(io: Box<dyn Io>, is_http2: bool) -> Self {
        Self { io: TokioIo::new(io), silence: is_http2.then(|| Box::pin(sleep(LONGEST_SILENCE))), has_read: false }
    }
}

impl Connection for Socket {
    fn connected(&self) -> Connected {
        if self.silence.is_some() { Connected::new().negotiated_h2() } else { Connected::new() }
    }
}

impl Read for Socket {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: ReadBufCursor<'_>) -> Poll<io::Result<()>> {
        let Self { io, silence, has_read } = self.get_mut();
        let read = Pin::new(io).poll_read(context, buffer);
        *has_read |= read.is_ready();
        let Some(silence) = silence.as_mut().filter(|_| read.is_pending()) else { return read };
        if std::mem::take(has_read) {
            silence.as_mut().reset(Instant::now() + LONGEST_SILENCE);
        }
        ready!(silence.as_mut().poll(context));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl Write for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(context)
    }
}
