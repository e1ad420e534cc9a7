//! Turns the bytes of a query into those of its reply.

use std::sync::Arc;
use std::time::Duration;

use hickory_proto::op::{Edns, Header, Message, MessageType, Metadata, OpCode, Query, ResponseCode};
use hickory_proto::rr::{DNSClass, RData, Record, RecordType};
use hickory_proto::serialize::binary::{BinDecodable, BinEncodable, BinEncoder};
use parking_lot::RwLock;

use super::forwarding::Forwarding;
use super::records::Node;
use super::upstream::Upstreams;
use super::zone::Zone;

/// The largest datagram that is not fragmented on any usual path.
pub(super) const LARGEST_DATAGRAM: u16 = 1232;
const LONGEST_CHAIN: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Transport {
    Udp,
    Tcp,
}

pub(super) struct Responder {
    pub(super) zone: Zone,
    upstreams: Upstreams,
    /// `None` until everything has synced.
    forwarding: RwLock<Option<Arc<Forwarding>>>,
}

impl Responder {
    pub(super) fn new(zone: Zone, forward_timeout: Duration) -> Self {
        Self { zone, upstreams: Upstreams::new(forward_timeout), forwarding: RwLock::default() }
    }

    pub(super) fn forward_by(&self, forwarding: Forwarding) {
        *self.forwarding.write() = Some(Arc::new(forwarding));
    }

    /// `None` for what is no query, since two servers could answer each other's answers for ever.
    pub(super) async fn respond(&self, bytes: &[u8], transport: Transport) -> Option<Vec<u8>> {
        let asked = Header::from_bytes(bytes)
            .ok()
            .map(|header| header.metadata)
            .filter(|it| it.message_type == MessageType::Query)?;
        let mut reply = Message::response(asked.id, asked.op_code);
        reply.metadata = Metadata::response_from_request(&asked);
        let Ok(request) = Message::from_vec(bytes) else {
            reply.metadata.response_code = ResponseCode::FormErr;
            return reply.to_vec().ok();
        };
        reply.edns = request.edns.as_ref().map(|theirs| {
            let mut ours = Edns::new();
            ours.set_max_payload(LARGEST_DATAGRAM).set_dnssec_ok(theirs.flags().dnssec_ok);
            ours
        });
        reply.queries.extend(request.queries.first().cloned());
        let code = match &request.queries[..] {
            _ if asked.op_code != OpCode::Query => Ok(ResponseCode::NotImp),
            _ if request.version() > 0 => Ok(ResponseCode::BADVERS),
            [query]
                if query.query_class != DNSClass::IN
                    || matches!(query.query_type, RecordType::AXFR | RecordType::IXFR) =>
            {
                Ok(ResponseCode::Refused)
            }
            [query] => self.resolve(query.clone(), &request, &mut reply).await,
            _ => Ok(ResponseCode::FormErr),
        };
        reply.metadata.response_code = code.unwrap_or_else(|error| {
            tracing::debug!(error = format!("{error:#}"), "a DNS query failed");
            reply.answers.clear();
            ResponseCode::ServFail
        });
        encode(reply, if transport == Transport::Udp { request.max_payload().min(LARGEST_DATAGRAM) } else { u16::MAX })
    }

    /// Follows aliases, since a client's resolver expects the whole chain.
    async fn resolve(&self, mut query: Query, request: &Message, reply: &mut Message) -> anyhow::Result<ResponseCode> {
        let Some(forwarding) = self.forwarding.read().clone() else { return Ok(ResponseCode::ServFail) };
        reply.metadata.recursion_available = !forwarding.is_empty();
        for _ in 0..LONGEST_CHAIN {
            let (servers, origin, is_first) = (forwarding.of(&query.name), &self.zone.origin, reply.answers.is_empty());
            let is_in_zone = origin.zone_of(&query.name)
                && servers.is_none_or(|(domain, _)| domain.num_labels() <= origin.num_labels());
            let node = if is_in_zone { self.zone.node(&query.name)? } else { self.zone.pointers(&query.name)? };
            let Some(node) = node else {
                return Ok(match servers {
                    _ if is_in_zone => {
                        reply.metadata.authoritative = true;
                        reply.authorities.push(self.zone.authority());
                        ResponseCode::NXDomain
                    }
                    Some((_, servers)) => self.upstreams.ask(servers, query, request, reply).await?,
                    None if !is_first => ResponseCode::NoError,
                    None if query.name.parse_arpa_name().is_ok() => ResponseCode::NXDomain,
                    None => ResponseCode::Refused,
                });
            };
            reply.metadata.authoritative = true;
            match &node.records[..] {
                [alias @ RData::CNAME(target)] if !matches!(query.query_type, RecordType::CNAME | RecordType::ANY) => {
                    reply.answers.push(Record::from_rdata(query.name.clone(), self.zone.ttl, alias.clone()));
                    query.name = target.0.clone();
                }
                _ => {
                    let has_any = self.answer(node, &query, reply);
                    reply.authorities.extend((is_in_zone && !has_any).then(|| self.zone.authority()));
                    return Ok(ResponseCode::NoError);
                }
            }
        }
        anyhow::bail!("the aliases form a loop, or a chain of more than {LONGEST_CHAIN}")
    }

    /// Gives whether the name has any record of the type that was asked for.
    fn answer(&self, Node { mut records, glue }: Node, query: &Query, reply: &mut Message) -> bool {
        records.retain(|record| query.query_type == RecordType::ANY || record.record_type() == query.query_type);
        // Most clients take the first.
        fastrand::shuffle(&mut records);
        let (has_any, ttl) = (!records.is_empty(), self.zone.ttl);
        reply.answers.extend(records.into_iter().map(|record| Record::from_rdata(query.name.clone(), ttl, record)));
        reply.additionals.extend(
            glue.into_iter().filter(|_| has_any).map(|(name, address)| Record::from_rdata(name, ttl, address.into())),
        );
        has_any
    }
}

/// Leaving out the additional records is no truncation, so they go first.
fn encode(mut reply: Message, limit: u16) -> Option<Vec<u8>> {
    loop {
        let mut bytes = Vec::with_capacity(512);
        let mut encoder = BinEncoder::new(&mut bytes);
        encoder.set_max_size(limit);
        reply.emit(&mut encoder).ok()?;
        if reply.additionals.is_empty() || !Header::from_bytes(&bytes).ok()?.metadata.truncation {
            return Some(bytes);
        }
        reply.additionals.clear();
    }
}
