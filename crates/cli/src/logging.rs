use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, IsTerminal, Write};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::Command;
use crate::stderr::Stderr;

/// The flags that shape standard error.
#[derive(clap::Args)]
#[command(next_help_heading = "Logging")]
pub(crate) struct Logging {
    /// The least important messages to show [default: info; for the controllers of `dev`, warn]
    #[arg(long, global = true, value_name = "LEVEL", ignore_case = true)]
    log_level: Option<Level>,
    /// How to write them
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    log_format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Level {
    Error,
    #[value(alias = "warning")]
    Warn,
    Info,
    Debug,
    Trace,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Logging {
    pub(crate) fn install(&self, command: &Command) {
        let level = match self.log_level.unwrap_or(Level::Info) {
            Level::Error => LevelFilter::ERROR,
            Level::Warn => LevelFilter::WARN,
            Level::Info => LevelFilter::INFO,
            Level::Debug => LevelFilter::DEBUG,
            Level::Trace => LevelFilter::TRACE,
        };
        // Libraries log the errors that they also return.
        let libraries = if level == LevelFilter::TRACE { LevelFilter::DEBUG } else { LevelFilter::OFF };
        let mut targets =
            Targets::new().with_default(libraries).with_targets([("lookout", level), ("kube_lookout", level)]);
        match command {
            // It reports the failures of its informers itself.
            Command::Watch(_) if level < LevelFilter::DEBUG => {
                targets = targets.with_target("kube_lookout::informer", LevelFilter::ERROR);
            }
            Command::Dev(_) if self.log_level.is_none() => {
                targets = targets.with_targets([("kube_lookout", LevelFilter::WARN), ("kube_lookout_testkit", level)]);
                // The server's warnings are about the controllers' own requests, such as that Endpoints are deprecated.
                targets = targets.with_target("kube_lookout::client::warnings", LevelFilter::ERROR);
            }
            _ => {}
        }

        // A reconciler's panic is caught, and must not wait for standard error either.
        std::panic::set_hook(Box::new(|panic| {
            let backtrace = Backtrace::capture();
            match backtrace.status() {
                BacktraceStatus::Captured => tracing::error!("{panic}\n{backtrace}"),
                _ => tracing::error!("{panic}"),
            }
        }));
        let layer = tracing_subscriber::fmt::layer().with_writer(|| Stderr).with_target(false);
        let layer = match self.log_format {
            Format::Text => {
                layer.with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none()).boxed()
            }
            Format::Json => layer.json().flatten_event(true).with_span_list(false).boxed(),
        };
        tracing_subscriber::registry().with(layer).with(targets).init();
    }

    /// Says why the command failed.
    pub(crate) fn report_failure(&self, cause: &str) {
        match self.log_format {
            Format::Text => _ = Stderr.write_all(format!("error: {cause}\n").as_bytes()),
            Format::Json => tracing::error!("{cause}"),
        }
    }
}
