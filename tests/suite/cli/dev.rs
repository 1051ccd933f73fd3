//! `forebay dev`

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use forebay_tests::process::{Process, forebay_bin};
use forebay_tests::servers::scratch_dir;
use nix::sys::signal::Signal;
use nix::unistd::{Uid, User};
use serde_json::Value;

use super::dashboard::Visitor;
use super::{Site, answer, printed};

/// With URLs configured that would be refused if it so much as read them.
fn dev(program: &Path, dir: &Path) -> Command {
    let mut command = Command::new(program);
    command.arg("dev").current_dir(dir).env_remove("FOREBAY_CONFIG");
    command.env("FOREBAY_DATABASE_URL", "wrong").env("FOREBAY_REDIS_URL", "wrong");
    command.env("FOREBAY_SCHEMA", "shop").env("FOREBAY_PREFIX", "").env("FOREBAY_LOG_LEVEL", "");
    command.env("PGSSLMODE", "require").env_remove("FOREBAY_DASHBOARD_TOKEN");
    command
}

async fn site_of(dev: &Process) -> Site {
    let url = async |name| dev.line(name).await.split_once('=').unwrap().1.to_owned();
    Site {
        database_url: url("export DATABASE_URL=").await,
        redis_url: url("export REDIS_URL=").await,
        schema: "shop".into(),
    }
}

/// Each server holds a lock on its log for as long as any of its processes lives.
fn assert_servers_stopped(dir: &Path) {
    for server in ["postgres", "redis"] {
        let log = fs::File::open(dir.join(server).join("server.log")).unwrap();
        assert!(log.try_lock().is_ok(), "{server} still runs");
    }
}

#[tokio::test]
async fn dev_runs_jobs_stops_its_servers_and_keeps_the_data() {
    let dir = scratch_dir();
    let first = Process::spawn(&mut dev(&forebay_bin(), dir.path()));
    let site = site_of(&first).await;
    answer(&first, "/readyz", 200, "ready").await;
    let dashboard = first.line("Dashboard: http://127.0.0.1:").await;
    let page = Visitor::at(dashboard.split_once("http://").unwrap().1);
    page.snapshot_where("a leader", |snapshot| snapshot["leader"].is_string()).await;
    let worker = site.worker("", "true");
    site.completion(site.enqueue("now")).await;
    drop(worker);
    let waiting = site.enqueue("later --delay 1h");

    let rival = Process::spawn(&mut dev(&forebay_bin(), dir.path()));
    assert_eq!(rival.wait().await.code(), Some(1));
    assert!(rival.line("error: ").await.contains("in use by another server"));

    first.signal(Signal::SIGINT);
    assert!(first.wait().await.success());
    assert_servers_stopped(&dir.path().join(".forebay"));

    let second = Process::spawn(dev(&forebay_bin(), dir.path()).arg("--json"));
    let urls: Value = serde_json::from_str(&second.line("database_url").await).unwrap();
    let site = Site { database_url: urls["database_url"].as_str().unwrap().into(), ..site };
    assert_eq!(site.job(waiting).await.unwrap()["state"], "scheduled");
    second.terminate();
    assert!(second.wait().await.success());
}

#[tokio::test]
async fn dev_works_for_an_ordinary_user() {
    let dir = scratch_dir();
    let mut command = dev(&forebay_bin(), dir.path());
    if Uid::effective().is_root() {
        // The build may lie where only root can go. By `cp`, because a file that this process has
        // open for writing while another test forks cannot be run.
        printed(Command::new("cp").arg(forebay_bin()).arg(dir.path()));
        fs::set_permissions(dir.path(), Permissions::from_mode(0o777)).unwrap();
        let nobody = User::from_name("nobody").unwrap().unwrap();
        command = dev(&dir.path().join("forebay"), dir.path());
        command.uid(nobody.uid.as_raw()).gid(nobody.gid.as_raw());
    }
    let dev = Process::spawn(command.args(["--dir", "data"]));
    let site = site_of(&dev).await;
    site.job_in("in_flight", site.enqueue("now")).await;
    dev.terminate();
    assert!(dev.wait().await.success());
    assert_servers_stopped(&dir.path().join("data"));
}
