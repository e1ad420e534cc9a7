//! The `lookout` command.

mod cluster;
mod completions;
mod config;
mod controllers;
mod decode;
mod dev;
mod duration;
mod input;
mod logging;
mod manifests;
mod output;
mod run;
mod signals;
mod stderr;
mod usage;
mod watch;
mod yaml;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::{Parser, Subcommand};

use self::logging::Logging;

/// How long the end of the log may take to be read.
const LOG_PATIENCE: Duration = Duration::from_secs(5);

/// Watch a Kubernetes cluster, run controllers against one, or start one of your own.
#[derive(Parser)]
#[command(name = "lookout", version, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: Logging,
}

#[derive(Subcommand)]
enum Command {
    /// Start a local cluster: a real API server, simulated nodes and Lookout's controllers
    Dev(dev::Dev),
    /// Print every change to some objects, and say when changes may be missing
    Watch(watch::Watch),
    /// Print a protobuf object or list, from the API server or from etcd, as JSON
    Decode(decode::Decode),
    /// Run controllers against a cluster
    Run(run::Run),
    /// List the controllers, or the settings and permissions of one
    Controllers(controllers::Controllers),
    /// Print the CRDs, RBAC and Deployment that run some controllers within a cluster
    Manifests(manifests::Manifests),
    /// Print a script with which a shell completes commands and flags
    Completions(completions::Completions),
}

fn main() -> ExitCode {
    let Cli { command, logging } = Cli::parse();
    logging.install(&command);
    let code = match catch_unwind(AssertUnwindSafe(|| command.execute())) {
        Ok(Err(error)) if !error.is::<output::Closed>() => {
            logging.report_failure(&kube_lookout::report(&*error));
            ExitCode::FAILURE
        }
        Ok(_) => ExitCode::SUCCESS,
        // The panic has been logged, and this is the code that Rust gives one.
        Err(_) => ExitCode::from(101),
    };
    stderr::drain(LOG_PATIENCE);
    code
}

impl Command {
    fn execute(self) -> anyhow::Result<()> {
        let runtime = tokio::runtime::Runtime::new().context("cannot start")?;
        let outcome = runtime.block_on(async {
            let stop = signals::stop_token().context("cannot listen for signals")?;
            match self {
                Self::Dev(dev) => dev.run(stop).await,
                Self::Watch(watch) => watch.run(stop).await,
                Self::Decode(decode) => stop.run_until_cancelled(decode.run()).await.unwrap_or(Ok(())),
                Self::Run(run) => run.run(stop).await,
                Self::Controllers(controllers) => output::print(controllers.text()).await,
                Self::Manifests(manifests) => stop.run_until_cancelled(manifests.run()).await.unwrap_or(Ok(())),
                Self::Completions(completions) => output::print(completions.script()).await,
            }
        });
        // A thread may be stuck on a pipe, or in a download.
        runtime.shutdown_background();
        outcome
    }
}
