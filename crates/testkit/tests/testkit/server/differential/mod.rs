//! The same seeded requests go to the real server and to the one in memory, and their answers must agree.
//!
//! `LOOKOUT_SEEDS=10000` sets how many sequences run, and `LOOKOUT_SEED=4711,4712` runs only those.

mod compare;
mod generate;
mod play;

use std::collections::BTreeMap;
use std::fmt::Write;

use futures::{StreamExt, stream};
use kube_lookout_testkit::ControlPlane;
use kube_lookout_testkit::server::ApiServer;
use serde_json::{Value, json};

use self::play::{Body, Request, Sequence, play};
use super::{Http, JSON, MERGE, REAL, both, items, text, yaml};

const DEFAULT_SEEDS: u64 = 300;
/// A new real server takes over after so many, which bounds etcd's size and the node ports that are in use.
const SEEDS_PER_SERVER: usize = 1000;
const CONCURRENCY: usize = 8;
/// The real server's answers can depend on when a second ends and on how far its caches lag, so a sequence that differs
/// is sent again. A fault of the in-memory server shows every time.
const ATTEMPTS: usize = 5;
const REPORTS_SHOWN: usize = 50;

#[derive(Default)]
struct Tally {
    codes: BTreeMap<u64, usize>,
    events: usize,
    repeated: usize,
    differing: Vec<u64>,
}

/// The numbers in an environment variable, separated by commas.
fn setting(name: &str) -> Option<Vec<u64>> {
    let number = |text: &str| text.parse().unwrap_or_else(|_| panic!("{name} must be a number, and has {text:?}"));
    std::env::var(name).ok().map(|list| list.split(',').map(number).collect())
}

/// Gives the transcript on which the servers agree, or else tells of their first difference.
async fn agreed_transcript(real: &Http, memory: &Http, sequence: &Sequence) -> Result<Vec<Value>, String> {
    let (mut expected, mut actual) = tokio::join!(play(real, sequence), play(memory, sequence));
    let messages =
        [&expected, &actual].map(|it| Vec::from_iter(it.iter().map(|entry| entry["body"]["message"].clone())));
    compare::forget_writes_of_times_only(&mut expected);
    compare::normalise(&mut expected);
    compare::normalise(&mut actual);
    // A request that makes the real server's handler panic changes nothing, so a refusal agrees with it.
    for (expected, actual) in expected.iter_mut().zip(&actual) {
        if expected["code"] == 0 && actual["code"] == 422 {
            expected.clone_from(actual);
        }
    }
    let Some(first) = (0..expected.len()).find(|index| expected[*index] != actual[*index]) else { return Ok(expected) };

    let mut report = String::new();
    for (request, reply) in sequence.requests.iter().zip(&expected).take(first + 1) {
        writeln!(report, "  {} {request}", reply["code"]).unwrap();
    }
    if let Some(watch) = first.checked_sub(sequence.requests.len()) {
        writeln!(report, "  watch {}?{}", sequence.collection, sequence.watches[watch]).unwrap();
    }
    let differences = if expected[first]["code"] == actual[first]["code"] {
        compare::differences("", &expected[first], &actual[first])
    } else {
        compare::differences("/code", &expected[first]["code"], &actual[first]["code"])
    };
    report += &differences.join("\n");
    for (server, messages) in ["real", "in-memory"].iter().zip(&messages).filter(|(_, it)| it[first].is_string()) {
        write!(report, "\n  the {server} server said {}", messages[first]).unwrap();
    }
    Err(report)
}

async fn run(seeds: &[u64], real: &ControlPlane, tally: &mut Tally) {
    let real = Http(real.client().await.unwrap());
    let prepared = ApiServer::default();
    for definition in items(&yaml(include_str!("definitions.yaml"))) {
        real.define(definition).await;
        Http(prepared.client("admin")).define(definition).await;
    }
    let check = |&seed: &u64| {
        let real = real.clone();
        let memory = Http(prepared.fork(seed).client("admin"));
        tokio::spawn(async move {
            let mut attempt = 1;
            loop {
                let sequence = generate::sequence(seed, &format!("s{seed}-{attempt}"));
                match agreed_transcript(&real, &memory, &sequence).await {
                    Err(_) if attempt < ATTEMPTS => attempt += 1,
                    result => return (seed, attempt, result),
                }
            }
        })
    };
    let mut outcomes = stream::iter(seeds).map(check).buffer_unordered(CONCURRENCY);
    while let Some(outcome) = outcomes.next().await {
        match outcome.unwrap() {
            (seed, _, Err(report)) => {
                println!("LOOKOUT_SEED={seed} differs:\n{report}\n");
                tally.differing.push(seed);
            }
            (_, attempts, Ok(transcript)) => {
                tally.repeated += usize::from(attempts > 1);
                for entry in transcript {
                    entry["code"].as_u64().inspect(|code| *tally.codes.entry(*code).or_default() += 1);
                    tally.events += items(&entry["events"]).len();
                }
            }
        }
        if tally.differing.len() == REPORTS_SHOWN {
            return;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn seeded_sequences_get_the_same_replies_and_watch_events() {
    let all = 0..setting("LOOKOUT_SEEDS").map_or(DEFAULT_SEEDS, |count| count[0]);
    let seeds = setting("LOOKOUT_SEED").unwrap_or_else(|| all.collect());
    let mut tally = Tally::default();
    for (index, batch) in seeds.chunks(SEEDS_PER_SERVER).enumerate() {
        let own = (index > 0).then(|| ControlPlane::builder().start().unwrap());
        run(batch, own.as_ref().unwrap_or_else(|| &REAL), &mut tally).await;
        if tally.differing.len() == REPORTS_SHOWN {
            break;
        }
    }
    let Tally { codes, events, repeated, differing } = tally;
    println!("replies by code: {codes:?}; {events} watch events; {repeated} sequences agreed only when sent again");
    assert!(differing.is_empty(), "the sequences of these seeds differ: {differing:?}");
    if seeds.len() as u64 >= DEFAULT_SEEDS {
        let is_common = |code| codes.get(&code).is_some_and(|count| *count >= 10);
        assert!([200, 201, 400, 404, 409, 415, 422, 500].into_iter().all(is_common) && events > seeds.len());
    }
}

fn fixed_sequence(scope: &str, steps: &Value) -> Sequence {
    let steps: Value = steps.to_string().replace("SCOPE", scope).parse().unwrap();
    let requests = items(&steps).iter().map(|step| {
        let method = ["GET", "POST", "PATCH", "DELETE"].into_iter().find(|method| step[0] == *method).unwrap();
        let content_type = if method == "PATCH" { MERGE } else { JSON };
        Request::new(method, text(&step[1]).into()).with(content_type, Body::Literal(step[2].clone()))
    });
    let requests = requests.collect();
    Sequence { scope: scope.into(), collection: String::new(), watches: Vec::new(), requests, last: Value::Null }
}

#[tokio::test]
async fn examples_of_the_other_kinds_and_of_evictions_get_the_same_replies() {
    let mut examples = yaml(include_str!("examples.yaml")).as_object().unwrap().clone();
    for (collection, object) in examples.remove("kinds").unwrap().as_object().unwrap() {
        let mut object = object.clone();
        object["metadata"]["name"] = "SCOPE".into();
        let path = format!("{collection}/SCOPE");
        let relabel = json!({"metadata": {"labels": {"tier": "a"}}});
        let steps = json!([["POST", collection, object], ["PATCH", path, relabel], ["DELETE", path]]);
        examples.insert(collection.rsplit('/').next().unwrap().into(), steps);
    }
    let [(_, real), (_, memory)] = both().await;
    let mut reports = Vec::new();
    for (name, steps) in &examples {
        match agreed_transcript(&real, &memory, &fixed_sequence(&format!("example-{name}"), steps)).await {
            Ok(transcript) => assert_eq!(transcript[0]["code"], 201, "{name}: {}", transcript[0]),
            Err(report) => reports.push(format!("{name} differs:\n{report}")),
        }
    }
    assert!(reports.is_empty(), "{}", reports.join("\n\n"));
}

#[tokio::test]
async fn both_servers_refuse_common_mistakes_for_the_same_causes() {
    let [(_, real), (_, memory)] = both().await;
    let mut reports = Vec::new();
    for (name, group) in yaml(include_str!("mistakes.yaml")).as_object().unwrap() {
        for (index, mistake) in items(&group["mistakes"]).iter().enumerate() {
            let mut object = group["valid"].clone();
            json_patch::merge(&mut object, mistake);
            let path = format!("{}?dryRun=All", text(&group["collection"]));
            let steps = json!([["POST", path, group["valid"]], ["POST", path, object]]);
            match agreed_transcript(&real, &memory, &fixed_sequence(&format!("mistake-{name}-{index}"), &steps)).await {
                Ok(replies) if replies[0]["code"] == 201 && replies[1]["code"] == 422 => {}
                outcome => reports.push(format!(
                    "{name} with {mistake}: {}",
                    outcome.map_or_else(|it| it, |it| json!(it).to_string())
                )),
            }
        }
    }
    assert!(reports.is_empty(), "{}", reports.join("\n\n"));
}
