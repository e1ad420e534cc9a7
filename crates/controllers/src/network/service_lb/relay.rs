//! Passes the connections to one address and port on to its backends.

use std::hash::BuildHasher;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::network::accept;

/// Without probes, a peer that vanished would keep its place among the connections for ever.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(60));
const MOST_ATTEMPTS: usize = 3;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub(super) connections: usize,
    pub(super) connect: Duration,
}

#[derive(Clone)]
pub(super) struct Rules {
    pub(super) backends: Vec<SocketAddr>,
    /// Any client is let in if this is empty.
    pub(super) sources: Vec<IpNet>,
    /// Whether a client keeps to one backend.
    pub(super) is_sticky: bool,
}

pub(super) struct Relay {
    rules: watch::Sender<Arc<Rules>>,
    task: AbortOnDropHandle<()>,
}

impl Relay {
    pub(super) async fn open(address: SocketAddr, rules: Rules, limits: Limits) -> io::Result<Self> {
        let (listener, (rules, followed)) = (TcpListener::bind(address).await?, watch::channel(Arc::new(rules)));
        Ok(Self { rules, task: AbortOnDropHandle::new(tokio::spawn(serve(listener, followed, limits))) })
    }

    /// Connections that are open stay with their backends.
    pub(super) fn follow(&self, rules: Rules) {
        self.rules.send_replace(Arc::new(rules));
    }

    /// Ends its connections too. Once it returns, the port is free.
    pub(super) async fn close(self) {
        self.task.abort();
        _ = self.task.await;
    }
}

async fn serve(listener: TcpListener, rules: watch::Receiver<Arc<Rules>>, limits: Limits) {
    let mut connections = JoinSet::new();
    for turn in (0..=usize::MAX).cycle() {
        while connections.try_join_next().is_some() {}
        if connections.len() >= limits.connections {
            connections.join_next().await;
        }
        let (client, peer) = accept(&listener).await;
        let candidates = rules.borrow().candidates(peer.ip(), turn);
        connections.spawn(async move {
            if let Err(error) = pass_on(client, candidates, limits.connect).await {
                tracing::debug!(%peer, %error, "a connection failed");
            }
        });
    }
}

async fn pass_on(mut client: TcpStream, candidates: Vec<SocketAddr>, patience: Duration) -> io::Result<()> {
    let mut failure = io::Error::other("there is no backend for this client");
    for candidate in candidates {
        match timeout(patience, TcpStream::connect(candidate)).await.unwrap_or_else(|late| Err(late.into())) {
            Ok(mut backend) => {
                for side in [&client, &backend] {
                    side.set_nodelay(true)?;
                    SockRef::from(side).set_tcp_keepalive(&KEEPALIVE)?;
                }
                return tokio::io::copy_bidirectional(&mut client, &mut backend).await.map(drop);
            }
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

impl Rules {
    /// The backends to try, in order.
    fn candidates(&self, client: IpAddr, turn: usize) -> Vec<SocketAddr> {
        if !self.sources.is_empty() && !self.sources.iter().any(|range| range.contains(&client)) {
            return Vec::new();
        }
        let mut backends = self.backends.clone();
        if self.is_sticky {
            // Ranked by a hash of the pair, so a backend that leaves moves only its own clients.
            backends
                .sort_by_cached_key(|backend| foldhash::quality::FixedState::default().hash_one((client, *backend)));
        } else {
            backends.rotate_left(turn.checked_rem(self.backends.len()).unwrap_or_default());
        }
        backends.truncate(MOST_ATTEMPTS);
        backends
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_take_turns_or_stick_and_strangers_get_nothing() {
        let backends = Vec::from_iter((1..=5).map(|port| SocketAddr::from(([192, 0, 2, 1], port))));
        let mut rules =
            Rules { backends: backends.clone(), sources: vec!["10.0.0.0/8".parse().unwrap()], is_sticky: false };
        let first = |rules: &Rules, client: u8, turn| rules.candidates([10, 0, 0, client].into(), turn)[0];
        assert_eq!(Vec::from_iter((0..5).map(|turn| first(&rules, 1, turn))), backends);
        assert_eq!(rules.candidates([11, 0, 0, 1].into(), 0), []);

        rules.is_sticky = true;
        let before = Vec::from_iter((0..100).map(|client| first(&rules, client, 0)));
        assert!(backends.iter().all(|backend| before.contains(backend)));
        let gone = rules.backends.remove(2);
        assert!((0..100).zip(before).all(|(client, before)| before == gone || first(&rules, client, 7) == before));
    }
}
