//! The inspector's page, and the JSON behind it. Neither has anything from within an object.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::Ordering;

use axum::Json;
use axum::extract::{Query, State};
use axum::response::{Html, IntoResponse};
use http::StatusCode;
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Admin;
use crate::Scope;
use crate::controller::Placement;
use crate::controller::monitor::{Monitor, Trouble};
use crate::election::Standing;
use crate::informer::Census;
use crate::report::clipped;
use crate::scope::Namespaces;

const MOST_KEYS: usize = 50;

#[derive(Deserialize)]
pub(super) struct Choice {
    controller: String,
    key: String,
}

pub(super) async fn page() -> impl IntoResponse {
    let nonce = [0, 1].map(|half| format!("{:016x}", RandomState::new().hash_one(half))).concat();
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; connect-src 'self'; img-src data:; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    );
    let (body, style, script) =
        (include_str!("page/body.html"), include_str!("page/style.css"), include_str!("page/script.js"));
    let page = format!(
        r#"{body}<style nonce="{nonce}">{style}</style><script type="module" nonce="{nonce}">{script}</script>"#
    );
    ([(CONTENT_SECURITY_POLICY, policy), (CACHE_CONTROL, "no-store".into())], Html(page))
}

pub(super) async fn overview(State(admin): State<Admin>) -> Json<Value> {
    let subject = admin.subject();
    Json(json!({
        "name": subject.name,
        "phase": subject.phase(),
        "isDryRun": subject.cluster.upgrade().is_some_and(|cluster| cluster.terms.is_dry_run),
        "election": subject.standing.as_deref().map(election),
        "informers": Value::from_iter(subject.census().iter().map(informer)),
        "controllers": Value::from_iter(subject.monitors().iter().map(|monitor| controller(monitor))),
    }))
}

pub(super) async fn key(
    State(admin): State<Admin>,
    Query(choice): Query<Choice>,
) -> Result<Json<Value>, impl IntoResponse> {
    let Choice { controller, key } = choice;
    let Some(monitor) = admin.subject().monitors().into_iter().find(|monitor| monitor.name == controller) else {
        return Err((StatusCode::NOT_FOUND, format!("no controller is named {controller:?}")));
    };
    let runs = monitor.journal.get().map(|journal| journal.lock().runs(&key)).unwrap_or_default();
    let in_flight =
        monitor.running().into_iter().find(|(running, _)| *running == key).map(|(_, time)| time.as_secs_f64());
    Ok(Json(json!({ "controller": controller, "key": key, "inFlightSeconds": in_flight, "runs": runs })))
}

fn election(standing: &Standing) -> Value {
    let shards = standing.share.as_ref().map(|_| {
        let replicas = standing.replicas.load(Ordering::Relaxed);
        json!({ "count": standing.shard_count(), "held": standing.shards.open_places(), "replicas": replicas })
    });
    json!({
        "lease": format!("{}/{}", standing.namespace, standing.name),
        "identity": standing.identity(),
        "leader": *standing.leader.lock(),
        "isLeading": standing.lead.get(0).is_sure(),
        "shards": shards,
    })
}

fn informer(census: &Census) -> Value {
    json!({
        "resource": census.resource.to_string(),
        "scope": describe(&census.scope),
        "state": census.state.name(),
        "failure": census.state.failure().map(|failure| clipped(failure.to_string())),
        "failingSeconds": census.failing_for.as_secs_f64(),
        "objects": census.objects,
        "bytes": census.bytes,
        "undecodable": { "count": census.unfit, "keys": Value::from_iter(census.unfit_examples.iter().map(ToString::to_string)) },
        "subscribers": census.lags.len(),
        "waitingEvents": census.waiting_events(),
        "lagSeconds": census.longest_lag().as_secs_f64(),
    })
}

fn describe(scope: &Scope) -> String {
    let namespaces = match &scope.namespaces {
        Namespaces::All => "the cluster".into(),
        Namespaces::Named(names) => Vec::from_iter(names.iter().cloned()).join(", "),
        Namespaces::Changing(set) => Vec::from_iter(set.names()).join(", "),
        Namespaces::Labelled(selector) => format!("namespaces labelled {selector}"),
    };
    let notes = [(scope.metadata_only, "metadata only"), (scope.share.is_some(), "this replica's shards")];
    let notes = notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.into());
    let parts = [clipped(namespaces), scope.labels.to_string(), scope.fields.to_string()].into_iter().chain(notes);
    Vec::from_iter(parts.filter(|part| !part.is_empty())).join("; ")
}

fn controller(monitor: &Monitor) -> Value {
    let troubles = |is_wanted: fn(&Trouble) -> bool| {
        let (count, listed) = monitor.troubles(is_wanted, MOST_KEYS);
        let with_key = |(key, trouble): (String, Trouble)| {
            let mut described = json!(trouble);
            described["key"] = key.into();
            described
        };
        json!({ "count": count, "keys": Value::from_iter(listed.into_iter().map(with_key)) })
    };
    let (activity, journal) = (monitor.activity().unwrap_or_default(), monitor.journal.get());
    let in_flight =
        monitor.running().into_iter().map(|(key, time)| json!({ "key": key, "seconds": time.as_secs_f64() }));
    json!({
        "name": monitor.name,
        "runsOn": match monitor.placement {
            Placement::Leader => "leader",
            Placement::Sharded => "shards",
            Placement::EveryReplica => "every replica",
        },
        "isActing": activity.is_acting,
        "workers": monitor.workers,
        "keys": activity.keys,
        "depth": activity.queue.depths.iter().sum::<usize>(),
        "delayed": activity.queue.delayed,
        "passes": monitor.totals().all(),
        "errors": monitor.totals().errors(),
        "inFlight": Value::from_iter(in_flight),
        "failing": troubles(|trouble| trouble.error.is_some()),
        "hot": troubles(|trouble| trouble.hot_loop.is_some()),
        "recentKeys": journal.map_or(json!([]), |journal| journal.lock().keys().take(MOST_KEYS).collect()),
        "samples": journal.map(|journal| journal.lock().samples()).unwrap_or_default(),
    })
}
