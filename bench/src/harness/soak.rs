//! The default controllers under churn, proxy faults and server restarts. They must converge, and must not grow.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use fastrand::Rng;
use kube_lookout::Informers;
use kube_lookout_testkit::proxy::{Fault, FaultProxy};
use kube_lookout_testkit::{ControlPlane, SimulatedMetrics, SimulatedNodes};

use super::Bench;
use super::churn::Churn;
use super::process::LOOKOUT;
use super::running::{Running, wait_until};

/// Each has a restart of the server in its middle, and ends with a measurement at rest.
const SPELL_MINUTES: u64 = 5;
const MOST_GROWTH: f64 = 1.15;
const STEP: Duration = Duration::from_secs(3);

pub(super) fn soak(bench: &Bench<'_>) -> anyhow::Result<()> {
    let (plane, _in_runtime) = (ControlPlane::builder().start()?, bench.runtime.enter());
    let (proxy, _metrics) = bench.runtime.block_on(async {
        let client = plane.client().await?;
        let nodes = SimulatedNodes::new(client.clone(), &Informers::new(client));
        tokio::spawn(nodes.clone().run(std::future::pending()));
        nodes.add((0..5).map(|number| format!("node-{number}"))).await?;
        anyhow::Ok((FaultProxy::start(&plane).await?, SimulatedMetrics::start(&plane).await?))
    })?;
    let admin = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
    let running =
        Running::start(&LOOKOUT, bench, &plane, proxy.kubeconfig(), "*,scheduler", &["--admin-address", &admin])?;
    let (mut churn, mut random) = (Churn::new(plane.kubectl()), Rng::with_seed(bench.options.seed));
    churn.step(&mut random)?;
    wait_until("the first namespace settles", || Ok(churn.unsettled()?.is_none()))?;

    println!("| Minute | Steps | Settled after | RSS | Tasks | Descriptors |\n|---|---|---|---|---|---|");
    let began = Instant::now();
    let half = Duration::from_mins(SPELL_MINUTES) / 2;
    let mut usage = Vec::new();
    for _ in 0..bench.options.soak_minutes.div_ceil(SPELL_MINUTES) {
        disturb(half, &mut churn, &proxy, &mut random)?;
        plane.restart_api_server()?;
        disturb(half, &mut churn, &proxy, &mut random)?;
        proxy.heal();
        let healed = Instant::now();
        churn.settle()?;
        let (minute, wait) = (began.elapsed().as_secs() / 60, healed.elapsed().as_secs());
        running.wait_for_rest()?;
        let now @ [memory, tasks, files] = [running.resident()?, tasks(&admin)?, running.descriptors()?.len() as f64];
        let mebibytes = memory / f64::from(1 << 20);
        println!("| {minute} | {} | {wait} s | {mebibytes:.1} MiB | {tasks} | {files} |", churn.steps());
        usage.push(now);
    }
    // Journals and caches fill up to their budgets during the first half.
    let warm_up = &usage[..usage.len() / 2];
    for (place, what) in ["memory", "tasks", "descriptors"].into_iter().enumerate() {
        let warm = warm_up.iter().map(|figures| figures[place]).fold(0., f64::max);
        let last = usage[usage.len() - 1][place];
        ensure!(last <= warm * MOST_GROWTH, "its {what} grew from {warm} to {last}");
    }
    Ok(())
}

fn disturb(period: Duration, churn: &mut Churn, proxy: &FaultProxy, random: &mut Rng) -> anyhow::Result<()> {
    let end = Instant::now() + period;
    while Instant::now() < end {
        churn.step(random)?;
        let mut random = random.fork();
        match random.u8(..24) {
            0 => proxy.cut(),
            1 => proxy.freeze(),
            2..6 => proxy.inject(move |request| {
                let late = Fault::Delay(Duration::from_secs(1));
                let of_its_kind = if request.is_watch() { Fault::Expire } else { Fault::LoseReply };
                [Fault::Status(500), Fault::Throttle(1), late, of_its_kind].get(random.usize(..40)).cloned()
            }),
            _ => proxy.heal(),
        }
        // The proxy's own log would grow without end.
        proxy.take_requests();
        std::thread::sleep(STEP);
    }
    Ok(())
}

fn tasks(admin: &str) -> anyhow::Result<f64> {
    let (mut connection, mut page) = (TcpStream::connect(admin)?, String::new());
    write!(connection, "GET /metrics HTTP/1.0\r\nHost: {admin}\r\n\r\n")?;
    connection.read_to_string(&mut page)?;
    let line = page.lines().find(|line| line.starts_with("lookout_tasks")).context("no count of tasks")?;
    Ok(line.rsplit(' ').next().unwrap_or_default().parse()?)
}
