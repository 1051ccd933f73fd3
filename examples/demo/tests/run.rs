//! Runs the demo as `make demo` does.

use std::process::Command;

#[test]
fn the_demo_balances_its_account_and_leaves_nothing_behind() {
    let temp = tempfile::tempdir().unwrap();
    let mut demo = Command::new(env!("CARGO_BIN_EXE_forebay-demo"));
    let output = demo.env("TMPDIR", temp.path()).output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{stdout}{}", String::from_utf8_lossy(&output.stderr));
    assert!(stdout.contains("of 6 sign-ups, 4 committed = 3 mailed + 1 dead"), "{stdout}");
    assert!(stdout.contains("one mail, sent on attempt 2"), "{stdout}");
    assert_eq!(temp.path().read_dir().unwrap().count(), 0);
}
