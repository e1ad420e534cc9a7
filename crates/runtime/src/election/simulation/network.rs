//! The way from one replica to the server, and its faults.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use http::header::CONTENT_TYPE;
use kube::client::Body;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::sleep;

use super::world::World;

#[derive(Clone, Copy)]
pub(super) enum Fault {
    /// The request may land after its sender has given up, or has been killed.
    LateRequest,
    LateReply,
    LostRequest,
    LostReply,
    /// The request is not carried out.
    Refusal,
    /// The request is carried out, and a gateway answers 504.
    FalseFailure,
}

const FAULTS: [Fault; 6] =
    [Fault::LateRequest, Fault::LateReply, Fault::LostRequest, Fault::LostReply, Fault::Refusal, Fault::FalseFailure];

#[derive(Clone, Copy)]
pub(super) enum Condition {
    Healthy,
    /// One request in three meets some fault.
    Flaky,
    /// Every request meets this fault.
    Broken(Fault),
}

impl Condition {
    pub(super) fn random(random: &mut Rng) -> Self {
        match random.u8(..3) {
            0 => Self::Healthy,
            1 => Self::Flaky,
            _ => Self::Broken(FAULTS[random.usize(..FAULTS.len())]),
        }
    }

    fn next_fault(self, random: &mut Rng) -> Option<Fault> {
        match self {
            Self::Healthy => None,
            Self::Flaky => random.choice(FAULTS).filter(|_| random.u8(..3) == 0),
            Self::Broken(fault) => Some(fault),
        }
    }
}

pub(super) fn client(world: Arc<World>, condition: Arc<Mutex<Condition>>) -> kube::Client {
    let service = tower::service_fn(move |request: http::Request<Body>| {
        let mut random = world.fork_random();
        let fault = condition.lock().next_fault(&mut random);
        // In a task of its own, as a request goes on without its sender.
        let exchange = tokio::spawn(exchange(world.clone(), request, fault, random));
        async move {
            let Some(response) = exchange.await.unwrap() else { return std::future::pending().await };
            Ok::<_, Infallible>(response)
        }
    });
    kube::Client::new(service, "default")
}

async fn exchange(
    world: Arc<World>,
    request: http::Request<Body>,
    fault: Option<Fault>,
    mut random: Rng,
) -> Option<http::Response<Body>> {
    sleep(delay(matches!(fault, Some(Fault::LateRequest)), &mut random)).await;
    let reply = match fault {
        Some(Fault::LostRequest) => return None,
        Some(Fault::Refusal) => failure(random.choice([403, 404, 429, 500, 503]).unwrap(), ""),
        _ => world.handle(request).await,
    };
    sleep(delay(matches!(fault, Some(Fault::LateReply)), &mut random)).await;
    match fault {
        Some(Fault::LostReply) => None,
        Some(Fault::FalseFailure) => Some(failure(504, "Timeout")),
        _ => Some(reply),
    }
}

fn failure(code: u16, reason: &str) -> http::Response<Body> {
    let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason});
    let response = http::Response::builder().status(code).header(CONTENT_TYPE, "application/json");
    response.body(status.to_string().into_bytes().into()).unwrap()
}

/// A late message is most often still in time for its sender, and sometimes later than a whole lease duration.
fn delay(is_late: bool, random: &mut Rng) -> Duration {
    let longest_millis: u64 = match is_late {
        false => 30,
        true if random.u8(..4) == 0 => 30_000,
        true => 4_000,
    };
    Duration::from_millis(random.u64(..longest_millis))
}
