use std::ffi::OsStr;
use std::time::{Duration, Instant};

use crate::snapshot::Normaliser;
use crate::{ControlPlane, Error, Kubectl, Result};

const PATIENCE: Duration = Duration::from_secs(60);
const INTERVAL: Duration = Duration::from_millis(100);

/// Plays one scenario, step by step, on a cluster that is known to be right and on one that is under test. Its calls block.
///
/// ```no_run
/// # use kube_lookout_testkit::{ControlPlane, Differential};
/// # fn example(upstream: &ControlPlane, ours: &ControlPlane) -> Result<(), kube_lookout_testkit::Error> {
/// let both = Differential::new(upstream, ours)?.ignoring("nodeName");
/// both.run(["create", "deployment", "web", "--image=web"])?;
/// both.run(["rollout", "status", "deployment/web"])?;
/// both.agree_on("deployments,replicasets,pods")
/// # }
/// ```
pub struct Differential {
    sides: [Kubectl; 2],
    normaliser: Normaliser,
}

impl Differential {
    /// Makes a new namespace of the same name on both.
    pub fn new(reference: &ControlPlane, candidate: &ControlPlane) -> Result<Self> {
        let reference = reference.kubectl().in_new_namespace()?;
        let candidate = candidate.kubectl().in_namespace(reference.namespace());
        candidate.run(["create", "namespace", reference.namespace()])?;
        Ok(Self { sides: [reference, candidate], normaliser: Normaliser::default() })
    }

    /// Leaves every member of this name out of the comparison. UIDs, versions, times, addresses, template hashes and the
    /// suffixes of generated names are left out already.
    #[must_use]
    pub fn ignoring(mut self, member: &str) -> Self {
        self.normaliser.ignore(member);
        self
    }

    /// Takes a step on the reference and on the candidate at once. A panic in it is passed on.
    pub fn each<R: Send>(&self, step: impl Fn(&Kubectl) -> R + Sync) -> [R; 2] {
        let step = &step;
        std::thread::scope(|scope| {
            let start = |name: &str, side| {
                std::thread::Builder::new().name(name.into()).spawn_scoped(scope, move || step(side))
            };
            let running = [start("reference", &self.sides[0]), start("candidate", &self.sides[1])];
            running.map(|side| {
                side.expect("a thread starts").join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        })
    }

    /// Runs kubectl on both, and gives what each printed.
    pub fn run(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<[String; 2]> {
        let arguments: Vec<_> = arguments.into_iter().map(|argument| argument.as_ref().to_owned()).collect();
        let [reference, candidate] = self.each(|side| side.run(&arguments));
        let on = |side: &'static str| move |error| Error(format!("on the {side}: {error}"));
        Ok([reference.map_err(on("reference"))?, candidate.map_err(on("candidate"))?])
    }

    /// Waits until some resources, as kubectl takes them, are the same on both and have stopped changing. Wait for what
    /// the scenario should bring about first, or they may agree because neither has begun.
    pub fn agree_on(&self, resources: &str) -> Result<()> {
        let (deadline, mut last) = (Instant::now() + PATIENCE, None);
        loop {
            let [reference, candidate] = self.each(|side| self.normaliser.snapshot(side, resources));
            let (reference, candidate) = (reference?, candidate?);
            if candidate == reference && last.as_ref() == Some(&reference) {
                return Ok(());
            }
            if Instant::now() > deadline {
                return Err(Error(format!(
                    "after {PATIENCE:?}, the candidate has {}",
                    candidate.instead_of(&reference)
                )));
            }
            last = Some(reference).filter(|reference| *reference == candidate);
            std::thread::sleep(INTERVAL);
        }
    }
}
