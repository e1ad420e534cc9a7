use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use kube::Client;
use kube_lookout::client::Connect;
use tokio::runtime::Runtime;
use tokio::sync::oneshot;
use tokio::task::{JoinError, JoinHandle};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::error::Step;
use crate::proxy::{Fault, FaultProxy, Request};
use crate::snapshot::{Normaliser, Snapshot};
use crate::{ControlPlane, Error, Kubectl, Result};

/// An operator that has not written for this long is taken to have finished.
const QUIET: Duration = Duration::from_millis(500);
const LONGEST_SETTLING: Duration = Duration::from_secs(60);

/// Kills an operator at each of its writes in turn, starts it again, and checks that the objects end as they do when it is
/// left alone. It is killed once just before each write reaches the server, and once just after.
///
/// Each run has a new namespace. It needs a multi-threaded runtime.
///
/// ```no_run
/// # use kube_lookout_testkit::{ControlPlane, CrashCheck};
/// # async fn run_operator(_: kube::Client, _: String) {}
/// # async fn example(cluster: ControlPlane) -> Result<(), kube_lookout_testkit::Error> {
/// let check = CrashCheck::new(&cluster, "websites,deployments", run_operator);
/// check.run(async |kubectl| {
///     kubectl.run(["apply", "-f", "blog.yaml"]).unwrap();
///     kubectl.run(["wait", "--for=create", "deployment/blog"]).unwrap();
/// })
/// .await?;
/// # Ok(()) }
/// ```
pub struct CrashCheck<'a> {
    plane: &'a ControlPlane,
    resources: String,
    operator: Operator,
    normaliser: Normaliser,
}

type Operator = Arc<dyn Fn(Client, String) -> BoxFuture<'static, ()> + Send + Sync>;

/// An operator on a runtime of its own, so that dropping it ends every task that it has begun.
struct Process(Option<Runtime>);

impl<'a> CrashCheck<'a> {
    /// `resources` are those to compare, as kubectl takes them. `operator` gets a client, and the namespace to serve.
    pub fn new<F>(
        plane: &'a ControlPlane,
        resources: &str,
        operator: impl Fn(Client, String) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let operator: Operator = Arc::new(move |client, namespace| operator(client, namespace).boxed());
        Self { plane, resources: resources.into(), operator, normaliser: Normaliser::default() }
    }

    /// Leaves every member of this name out of the comparison. UIDs, versions, times, cluster IPs and the suffixes of
    /// generated names are left out already.
    #[must_use]
    pub fn ignoring(mut self, member: &str) -> Self {
        self.normaliser.ignore(member);
        self
    }

    /// Plays a scenario once for each crash, and gives how many there were. The scenario must wait for what it expects.
    pub async fn run(&self, scenario: impl AsyncFn(&Kubectl)) -> Result<usize> {
        let (expected, _) = self.play(&scenario, None).await?;
        let mut crashes = 0;
        loop {
            let (fault, when) = if crashes % 2 == 0 { (Fault::Cut, "before") } else { (Fault::LoseReply, "after") };
            let point = format!("killed just {when} write {}", crashes / 2 + 1);
            // A scenario that waits in vain panics, and this says in which run.
            eprintln!("{point}");
            let (objects, has_crashed) = self.play(&scenario, Some((crashes / 2, fault))).await?;
            if !has_crashed && crashes == 0 {
                return Err(Error("the operator made no write".into()));
            }
            if !has_crashed {
                return Ok(crashes);
            }
            if objects != expected {
                return Err(Error(format!("{point}, the operator leaves {}", objects.instead_of(&expected))));
            }
            crashes += 1;
        }
    }

    async fn play(&self, scenario: impl AsyncFn(&Kubectl), crash: Option<(usize, Fault)>) -> Result<(Snapshot, bool)> {
        let kubectl = self.plane.kubectl().in_new_namespace()?;
        let proxies = Arc::new([FaultProxy::start(self.plane).await?, FaultProxy::start(self.plane).await?]);
        let (reached, mut crashing) = oneshot::channel();
        let (mut reached, mut writes) = (Some(reached), 0);
        proxies[0].inject(move |request| {
            let (point, fault) = crash.as_ref().filter(|_| request.is_write())?;
            writes += 1;
            (writes > *point).then(|| {
                reached.take().map_or(Fault::Cut, |reached| reached.send(()).map_or(Fault::Cut, |()| fault.clone()))
            })
        });

        let (operator, namespace, theirs) = (self.operator.clone(), kubectl.namespace().to_owned(), proxies.clone());
        let (restarted, mut has_restarted) = oneshot::channel();
        let mut supervisor = AbortOnDropHandle::new(tokio::spawn(async move {
            let (first, ended) = Process::start(&operator, theirs[0].kubeconfig().into(), &namespace)?;
            tokio::select! {
                _ = &mut crashing => {}
                ended = ended => return Err(ended_early(ended)),
            }
            drop(first);
            _ = restarted.send(());
            while theirs[0].open_writes() > 0 {
                sleep(QUIET / 50).await;
            }
            let (_second, ended) = Process::start(&operator, theirs[1].kubeconfig().into(), &namespace)?;
            Result::<()>::Err(ended_early(ended.await))
        }));
        tokio::select! {
            () = scenario(&kubectl) => {}
            ended = &mut supervisor => ended.step("run the operator")??,
        }
        let mut has_crashed = false;
        let settle = async {
            let mut is_awaited = false;
            loop {
                sleep(QUIET).await;
                let requests = [&proxies[0], &proxies[1]].map(FaultProxy::take_requests);
                let has_just_crashed = has_restarted.try_recv().is_ok();
                has_crashed |= has_just_crashed;
                // A successor that has not yet said anything is not quiet, but late.
                let was_awaited = is_awaited || has_just_crashed;
                is_awaited = was_awaited && requests[1].is_empty();
                if !was_awaited && !requests.iter().flatten().any(Request::is_write) {
                    break;
                }
            }
        };
        timeout(LONGEST_SETTLING, settle).await.map_err(|_| Error("the operator never stops writing".into()))?;
        (&mut supervisor).now_or_never().transpose().step("run the operator")?.transpose()?;
        Ok((self.normaliser.snapshot(&kubectl, &self.resources)?, has_crashed))
    }
}

impl Process {
    fn start(operator: &Operator, kubeconfig: PathBuf, namespace: &str) -> Result<(Self, JoinHandle<()>)> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .enable_all()
            .build()
            .step("start a runtime")?;
        let (operator, namespace) = (operator.clone(), namespace.to_owned());
        let task = runtime.spawn(async move {
            let client = Connect::default().kubeconfig(kubeconfig).connect().await;
            operator(client.expect("the proxy's kubeconfig is valid"), namespace).await;
        });
        Ok((Self(Some(runtime)), task))
    }
}

fn ended_early(ended: std::result::Result<(), JoinError>) -> Error {
    Error(ended.map_or_else(|panic| format!("the operator failed: {panic}"), |()| "the operator returned".into()))
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
