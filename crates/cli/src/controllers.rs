//! `lookout controllers`

use kube_lookout_controllers::{CONTROLLERS, Registration};

#[derive(clap::Args)]
pub(crate) struct Controllers {
    /// Show the settings and permissions of this one
    #[arg(value_parser = Registration::named)]
    name: Option<&'static Registration>,
}

impl Controllers {
    pub(crate) fn text(&self) -> String {
        self.name.map_or_else(overview, details)
    }
}

fn overview() -> String {
    let row = |it: &Registration| {
        [it.name, it.group, if it.on_by_default { "yes" } else { "no" }, it.summary].map(String::from)
    };
    table(["NAME", "GROUP", "DEFAULT", "PURPOSE"], CONTROLLERS.iter().map(row))
}

fn details(controller: &Registration) -> String {
    let settings = controller.settings().map(|it| {
        [it.name, it.default.unwrap_or(if it.is_required { "(required)" } else { "(none)" }), it.summary]
            .map(String::from)
    });
    let permissions = controller.permissions.iter().map(|it| {
        let resource = if it.names.is_empty() {
            it.resource.into()
        } else {
            format!("{} ({} by name)", it.resource, it.names.len())
        };
        [if it.group.is_empty() { "(core)" } else { it.group }.into(), resource, it.verbs.join(",")]
    });
    let (settings, permissions) =
        (table(["SETTING", "DEFAULT", "PURPOSE"], settings), table(["API GROUP", "RESOURCE", "VERBS"], permissions));
    format!("{}: {}\n\n{settings}\n{permissions}", controller.name, controller.summary)
}

fn table<const N: usize>(heads: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = std::iter::once(heads.map(String::from)).chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len() + 3).max().unwrap_or(0));
    let line =
        |row: &[String; N]| row.iter().zip(widths).map(|(cell, width)| format!("{cell:<width$}")).collect::<String>();
    rows.iter().map(|row| line(row).trim_end().to_owned() + "\n").collect()
}
