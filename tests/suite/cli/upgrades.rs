//! A schema that is older or newer than the command.

use super::Site;

#[tokio::test]
async fn an_older_schema_is_one_line_that_says_what_to_run() {
    let site = Site::empty();
    let all = site.run("migrate --print");
    let latest = all.matches(".migrations (version) VALUES").count();
    let last = site.run(&format!("migrate --print --from {}", latest - 1));
    site.sql(all.strip_suffix(&last).unwrap()).await;

    let cause = match latest - 1 {
        0 => format!("is not installed in schema {}", site.schema),
        older => format!("is at version {older}, but this program needs {latest}"),
    };
    for words in
        ["status", "enqueue a", "dead list", "enqueuer --listen 127.0.0.1:0", "work -- true"]
    {
        let error = site.error(words, 1);
        assert!(error.ends_with(&format!("{cause}; run `forebay migrate`\n")), "{words}: {error}");
    }
    let doctor = site.command("doctor").output().unwrap();
    assert!(String::from_utf8(doctor.stdout).unwrap().contains(&cause));

    assert!(site.run("migrate").starts_with("Applied 1 migration "));
    site.enqueue("a");
}

#[tokio::test]
async fn a_newer_schema_works_for_running_processes_and_new_ones() {
    let site = Site::new();
    let _running = (site.enqueuer(), site.worker("", "true"));
    site.completion(site.enqueue("before")).await;
    site.sql(
        "ALTER TABLE forebay.staged_jobs ADD novelty text;
         CREATE TABLE forebay.novelties ();
         INSERT INTO forebay.migrations (version) VALUES (1000)",
    )
    .await;

    let _started_later = site.worker("--queue other", "true");
    for queue in ["default", "other"] {
        site.completion(site.enqueue(&format!("after --queue {queue}"))).await;
    }
    assert!(site.run("migrate").contains("up to date"));
    let report = site.run("doctor");
    assert!(
        report.contains("version 1000") && report.ends_with("0 faults, 1 warning.\n"),
        "{report}"
    );
}
