//! What the child says when it cannot start, or cannot understand the application.

use forebay_tests::process::{Process, forebay_bin};
use forebay_tests::rig::Rig;
use serde_json::json;

use super::{Pipe, hello, running_rig};

impl Pipe {
    /// Expects an error as the last line, and returns its message.
    async fn failure(&mut self, code: &str) -> String {
        let mut error = self.next().await;
        if error["type"] == "stopping" {
            error = self.next().await;
        }
        assert_eq!(error["code"], code, "{error}");
        assert!(!self.exit().await.success());
        assert_eq!(self.output.next_line().await.unwrap(), None);
        error["message"].as_str().unwrap().into()
    }
}

#[tokio::test]
async fn a_failed_start_gives_its_cause() {
    let rig = Rig::new().await;
    let with_kinds = |kinds| json!({"type": "hello", "version": 1, "kinds": kinds});
    let closed = forebay_local::free_port().unwrap();
    let unreachable = format!("--database-url postgres://me:hunter2@127.0.0.1:{closed}/db");
    for (flags, first_line, code, cause) in [
        ("--concurrency 0", hello(), "invalid", "--concurrency"),
        ("--log-level loud", hello(), "invalid", "log level"),
        ("--queue a/b", hello(), "invalid", "queue must be"),
        ("-- true", hello(), "invalid", "cannot be used with"),
        ("--schema not_migrated", hello(), "setup", "forebay migrate"),
        (&unreachable, hello(), "failed", "Postgres"),
        ("", json!({"type": "hello", "version": 2}), "protocol", "version 2"),
        ("", json!({"type": "hello", "version": 1}), "protocol", "missing field `kinds`"),
        ("", json!({"type": "stop"}), "protocol", "must be hello"),
        ("", with_kinds(json!([])), "invalid", "must have a handler"),
        ("", with_kinds(json!([{"kind": "a"}, {"kind": "a"}])), "invalid", "two handlers"),
        ("", with_kinds(json!([{"kind": "a", "max_attempts": 0}])), "invalid", "max_attempts"),
        ("", with_kinds(json!([{"kind": "a", "backoff_factor": 2}])), "invalid", "need backoff_ms"),
    ] {
        let mut pipe = Pipe::spawn(&rig, flags);
        pipe.send(first_line).await;
        let message = pipe.failure(code).await;
        assert!(message.contains(cause), "{flags} {cause}: {message}");
        assert!(!format!("{message}{}", pipe.log()).contains("hunter2"));
    }
}

#[tokio::test]
async fn without_pipes_it_says_what_it_is_for() {
    let rig = Rig::new().await;
    let child = Process::spawn(rig.command(forebay_bin()).args(["work", "--pipe"]));
    assert_eq!(child.wait().await.code(), Some(2));
    assert!(child.stderr().contains("--pipe is for an application"));
}

#[tokio::test]
async fn a_malformed_line_loses_no_job_and_is_not_quoted() {
    let (rig, _enqueuer) = running_rig().await;
    let too_long = format!(r#"{{"type":"done","ref":1,"output":"{}"}}"#, "secret".repeat(1 << 21));
    let id = rig.enqueue("max_attempts => 100").await;
    for (line, cause) in [
        ("secret", "line 2 is wrong: it is not JSON"),
        (r#""secret""#, "expected"),
        (r#"{"type":"secret","ref":1}"#, "expected one of `done`"),
        (r#"{"type":"done","ref":"secret, expected secret"}"#, "expected u64"),
        (r#"{"type":"done","ref":1,"output":{"secret":1}}"#, "expected a string"),
        (r#"{"type":"snooze","ref":1,"error":"secret"}"#, "missing field `delay_ms`"),
        (r#"{"type":"done","ref":2}"#, "ref 2, which is not running"),
        (&too_long, "longer than 8 MiB"),
    ] {
        let mut pipe = Pipe::start(&rig, "").await;
        rig.skip_waits().await;
        pipe.job(id).await;
        pipe.send(line).await;
        let message = pipe.failure("protocol").await;
        let stored = format!("SELECT last_error FROM forebay.jobs WHERE id = {id}");
        let stored: String = rig.value(&stored).await;
        assert!(message.contains(cause) && stored.contains(cause), "{message}; {stored}");
        assert!(!format!("{message}{stored}{}", pipe.log()).contains("secret"), "{message}");
    }
}
