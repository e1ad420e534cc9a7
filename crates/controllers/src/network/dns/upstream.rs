//! Asks other servers.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use hickory_proto::op::{Edns, Message, MessageType, Query, ResponseCode};
use hickory_proto::rr::rdata::opt::EdnsOption;
use parking_lot::Mutex;
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::responder::LARGEST_DATAGRAM;
use super::transport::{LARGEST_READ, receive, send};

/// For each list of servers, so that one which is silent holds up no other.
const MOST_AT_ONCE: usize = 256;
/// An option from the range for local use. It counts the times that Lookout has forwarded a query, to end a loop.
const HOPS: u16 = 65_076;
const MOST_HOPS: u8 = 3;

pub(super) struct Upstreams {
    patience: Duration,
    permits: Mutex<HashMap<Vec<SocketAddr>, Arc<Semaphore>>>,
}

impl Upstreams {
    pub(super) fn new(patience: Duration) -> Self {
        Self { patience, permits: Mutex::default() }
    }

    /// Adds the answer of the first server that has one to the reply, and gives its code.
    pub(super) async fn ask(
        &self,
        servers: &[SocketAddr],
        query: Query,
        request: &Message,
        reply: &mut Message,
    ) -> anyhow::Result<ResponseCode> {
        let hops = match request.edns.as_ref().and_then(|edns| edns.option(HOPS.into())) {
            Some(EdnsOption::Unknown(_, count)) => count.first().copied().unwrap_or_default(),
            _ => 0,
        };
        anyhow::ensure!(hops < MOST_HOPS, "the servers forward to each other in a loop");
        let permits =
            self.permits.lock().entry(servers.into()).or_insert_with(|| Semaphore::new(MOST_AT_ONCE).into()).clone();
        let _permit = permits.try_acquire().context("too many queries are being forwarded")?;
        // A random id and a new port each time, so that a forged answer is hard to slip in.
        let (mut question, mut edns) = (Message::query(), Edns::new());
        edns.set_max_payload(LARGEST_DATAGRAM)
            .set_dnssec_ok(request.edns.as_ref().is_some_and(|it| it.flags().dnssec_ok));
        edns.options_mut().insert(EdnsOption::Unknown(HOPS, vec![hops + 1]));
        question.add_query(query).set_edns(edns);
        question.metadata.recursion_desired = true;
        question.metadata.checking_disabled = request.metadata.checking_disabled;

        let mut failure = anyhow!("there is no server");
        for &server in servers {
            match timeout(self.patience, exchange(server, &question)).await.unwrap_or_else(|late| Err(late.into())) {
                Ok(answer)
                    if matches!(answer.metadata.response_code, ResponseCode::NoError | ResponseCode::NXDomain) =>
                {
                    reply.answers.extend(answer.answers);
                    (reply.authorities, reply.additionals) = (answer.authorities, answer.additionals);
                    return Ok(answer.metadata.response_code);
                }
                Ok(answer) => failure = anyhow!("{server} said: {}", answer.metadata.response_code),
                Err(error) => failure = error.context(format!("{server} did not answer")),
            }
        }
        Err(failure)
    }
}

async fn exchange(server: SocketAddr, question: &Message) -> anyhow::Result<Message> {
    let answer_in = |bytes: &[u8]| {
        let answer = Message::from_vec(bytes).ok().filter(|it| it.metadata.message_type == MessageType::Response);
        answer.filter(|it| it.metadata.id == question.metadata.id && it.queries == question.queries)
    };
    let anywhere = if server.is_ipv4() { IpAddr::from(Ipv4Addr::UNSPECIFIED) } else { Ipv6Addr::UNSPECIFIED.into() };
    let (socket, bytes, mut buffer) =
        (UdpSocket::bind((anywhere, 0)).await?, question.to_vec()?, vec![0; LARGEST_READ]);
    socket.connect(server).await?;
    socket.send(&bytes).await?;
    loop {
        let length = socket.recv(&mut buffer).await?;
        match answer_in(&buffer[..length]) {
            Some(answer) if answer.metadata.truncation => break,
            Some(answer) => return Ok(answer),
            None => {}
        }
    }
    let mut stream = TcpStream::connect(server).await?;
    send(&mut stream, &bytes).await?;
    answer_in(&receive(&mut stream).await?).context("its answer is malformed, or is to another question")
}
