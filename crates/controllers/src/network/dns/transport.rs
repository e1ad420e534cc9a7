//! DNS over UDP and TCP.

use std::collections::VecDeque;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::responder::{Responder, Transport};
use crate::network::accept;

pub(super) const LARGEST_READ: usize = 4096;
/// The oldest makes way for a new one, so that idle clients cannot keep others out.
const MOST_CONNECTIONS: usize = 256;

/// Bound at once, so that a bad address fails the start.
pub(super) struct Sockets {
    udp: std::net::UdpSocket,
    tcp: std::net::TcpListener,
}

impl Sockets {
    pub(super) fn bind(address: SocketAddr) -> anyhow::Result<Self> {
        let bind = |address: SocketAddr| {
            let tcp = std::net::TcpListener::bind(address)?;
            io::Result::Ok(Self { udp: std::net::UdpSocket::bind(tcp.local_addr()?)?, tcp })
        };
        let lacks_ipv6 = || std::net::UdpSocket::bind("[::]:0").is_err();
        let is_everywhere = address.is_ipv6() && address.ip().is_unspecified();
        let address =
            if is_everywhere && lacks_ipv6() { (Ipv4Addr::UNSPECIFIED, address.port()).into() } else { address };
        bind(address).with_context(|| format!("cannot listen on its address {address}"))
    }

    pub(super) fn serve(
        self,
        responder: &Arc<Responder>,
        readers: usize,
        idle: Duration,
        tasks: &mut JoinSet<()>,
    ) -> io::Result<()> {
        self.udp.set_nonblocking(true)?;
        self.tcp.set_nonblocking(true)?;
        tracing::info!(address = %self.tcp.local_addr()?, "serving DNS");
        let udp = Arc::new(UdpSocket::from_std(self.udp)?);
        for _ in 0..readers {
            tasks.spawn(serve_datagrams(udp.clone(), responder.clone()));
        }
        tasks.spawn(serve_streams(TcpListener::from_std(self.tcp)?, responder.clone(), idle));
        Ok(())
    }
}

async fn serve_datagrams(socket: Arc<UdpSocket>, responder: Arc<Responder>) {
    let (mut buffer, mut forwarded) = (vec![0; LARGEST_READ], JoinSet::new());
    loop {
        // An error here is about some earlier datagram.
        let Ok((length, peer)) = socket.recv_from(&mut buffer).await else { continue };
        let (query, responder, sender) = (buffer[..length].to_vec(), responder.clone(), socket.clone());
        let mut responding = Box::pin(async move { responder.respond(&query, Transport::Udp).await });
        // Only a query that waits for another server gets a task, and those are limited.
        if let std::task::Poll::Ready(reply) = futures::poll!(&mut responding) {
            reply_to(peer, reply, &socket).await;
        } else {
            while forwarded.try_join_next().is_some() {}
            forwarded.spawn(async move { reply_to(peer, responding.await, &sender).await });
        }
    }
}

async fn reply_to(peer: SocketAddr, reply: Option<Vec<u8>>, socket: &UdpSocket) {
    if let Some(reply) = reply {
        _ = socket.send_to(&reply, peer).await;
    }
}

async fn serve_streams(listener: TcpListener, responder: Arc<Responder>, idle: Duration) {
    let mut connections = VecDeque::<AbortOnDropHandle<_>>::new();
    loop {
        let (stream, _) = accept(&listener).await;
        connections.retain(|connection| !connection.is_finished());
        connections.drain(..connections.len().saturating_sub(MOST_CONNECTIONS - 1));
        connections.push_back(AbortOnDropHandle::new(tokio::spawn(converse(stream, responder.clone(), idle))));
    }
}

async fn converse(mut stream: TcpStream, responder: Arc<Responder>, idle: Duration) -> io::Result<()> {
    while let Some(reply) = responder.respond(&timeout(idle, receive(&mut stream)).await??, Transport::Tcp).await {
        timeout(idle, send(&mut stream, &reply)).await??;
    }
    Ok(())
}

pub(super) async fn receive(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await.map(|_| message)
}

pub(super) async fn send(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), message].concat()).await
}
