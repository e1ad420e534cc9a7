//! Standard error. One thread writes to it, so a stalled reader cannot hold up a signal or a controller.

use std::io::{self, Write};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::time::{Duration, Instant};

/// A few megabytes. Further lines are dropped and counted.
const MOST_LINES: usize = 10_000;
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

static QUEUE: LazyLock<SyncSender<Message>> = LazyLock::new(|| {
    let (sender, receiver) = mpsc::sync_channel(MOST_LINES);
    std::thread::spawn(move || write_all(&receiver));
    sender
});
static DROPPED: AtomicU64 = AtomicU64::new(0);

enum Message {
    Line(Vec<u8>),
    /// It is answered once all before it has been written.
    Flush(Sender<()>),
}

/// Each `write` is one whole line.
pub(crate) struct Stderr;

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if QUEUE.try_send(Message::Line(line.into())).is_err() {
            DROPPED.fetch_add(1, Ordering::Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Waits, for at most `patience`, until all has been written.
pub(crate) fn drain(patience: Duration) {
    let deadline = Instant::now() + patience;
    let (written, answer) = mpsc::channel();
    while QUEUE.try_send(Message::Flush(written.clone())).is_err() && Instant::now() < deadline {
        std::thread::sleep(RETRY_INTERVAL);
    }
    _ = answer.recv_timeout(deadline.saturating_duration_since(Instant::now()));
}

fn write_all(messages: &Receiver<Message>) {
    let next = || {
        messages.try_recv().ok().or_else(|| {
            // The queue is empty, so there is room for this line.
            let dropped = DROPPED.swap(0, Ordering::Relaxed);
            if dropped > 0 {
                tracing::error!("dropped {dropped} lines of this log, because standard error was not being read");
            }
            messages.recv().ok()
        })
    };
    for message in std::iter::from_fn(next) {
        match message {
            Message::Line(line) => _ = io::stderr().write_all(&line),
            Message::Flush(written) => _ = written.send(()),
        }
    }
}
