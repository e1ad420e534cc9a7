use std::process::Command;

use crate::process::{lookout, success};

#[test]
fn bash_completes_commands_flags_and_values() {
    let script = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&script, success(&mut lookout("", "completions bash"))).unwrap();
    let press_tab = r#"source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _lookout lookout "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}""#;
    for (typed, offered) in
        [("lookout wa", "watch\n"), ("lookout run --sha", "--shards\n"), ("lookout watch -o di", "diff\n")]
    {
        let mut bash = Command::new("bash");
        assert_eq!(success(bash.args(["-c", press_tab]).arg(script.path()).args(typed.split(' '))), offered);
    }
}
