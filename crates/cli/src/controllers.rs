//! `lookout controllers`

use kube_lookout_controllers::CONTROLLERS;

pub(crate) fn table() -> String {
    let rows = CONTROLLERS.iter().map(|controller| {
        [controller.name, controller.group, if controller.on_by_default { "yes" } else { "no" }, controller.summary]
    });
    let rows = [["NAME", "GROUP", "DEFAULT", "PURPOSE"]].into_iter().chain(rows);
    rows.map(|[name, group, default, summary]| format!("{name:<21}{group:<14}{default:<9}{summary}\n")).collect()
}
