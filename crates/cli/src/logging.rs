use std::io::{self, IsTerminal, Write};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// The flags that shape standard error.
#[derive(clap::Args)]
#[command(next_help_heading = "Logging")]
pub(crate) struct Logging {
    /// The least important messages to show
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info", ignore_case = true)]
    log_level: Level,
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
    /// A command that `reports_failures` of its informers itself would otherwise have each said twice.
    pub(crate) fn install(&self, reports_failures: bool) {
        let level = match self.log_level {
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
        if reports_failures && level < LevelFilter::DEBUG {
            targets = targets.with_target("kube_lookout::informer", LevelFilter::ERROR);
        }

        // The default is to complain on standard error, and so to panic, when standard error is closed.
        let layer =
            tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false).with_target(false);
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
            Format::Text => _ = writeln!(io::stderr(), "error: {cause}"),
            Format::Json => tracing::error!("{cause}"),
        }
    }
}
