//! `forebay enqueue --file`, and what `dead export` writes for it.

use std::fs::{self, File};
use std::io::Write;
use std::process::{Output, Stdio};

use forebay_tests::servers::scratch_dir;
use forebay_tests::wait::eventually;
use serde_json::{Value, json};

use super::{Site, printed};

/// Every job as Postgres prints it, without its id and its times.
const STORED: &str = "
    SELECT array_agg((queue, kind, forebay.payload_of(payload, options), headers, max_attempts, priority,
                      tenant, order_key, options - 'payload_key')::text ORDER BY id) FROM forebay.staged_jobs";

impl Site {
    fn load(&self, bytes: impl AsRef<[u8]>) -> Output {
        let dir = scratch_dir();
        let path = dir.path().join("jobs.jsonl");
        fs::write(&path, bytes).unwrap();
        self.command("enqueue --json --file").arg(path).output().unwrap()
    }

    #[track_caller]
    fn loaded(&self, bytes: impl AsRef<[u8]>) -> Value {
        let output = self.load(bytes);
        assert!(output.status.success(), "{output:?}");
        serde_json::from_slice(&output.stdout).unwrap()
    }
}

#[tokio::test]
async fn what_is_exported_comes_back_with_every_digit_and_option() {
    let site = Site::new();
    site.sql(
        r#"SELECT forebay.enqueue('a', '{"n": 12345678901234567890.123456789000, "none": null}', 'mail',
               max_attempts => 3, headers => '{"trace": "é", "hops": 2}', priority => -7, tenant => 'acme',
               order_key => 'o', unique_key => 'k', unique_for => '365 days', track_for => '90.5 s',
               private => true, expires_at => '2100-01-01 00:00:00.25Z', timeout => '1 ms',
               backoff => '0.3 s', backoff_factor => 1.5, max_backoff => '1 hour');
           SELECT forebay.enqueue('b', 'null', unique_key => 'k', debounce => true);
           SELECT forebay.enqueue('c', to_jsonb(repeat('x', 1048574)))"#,
    )
    .await;
    let before = site.value(STORED).await;
    site.bury("'bad'").await;
    let (other, exported) = (Site::new(), site.run("dead export"));
    assert_eq!(other.loaded(exported), json!({ "enqueued": 3, "duplicates": 0 }));
    let after = other.value(STORED).await;
    assert_eq!(after[0], before[0]);
    assert!(after == before);

    let late = site.enqueue("late --expires-at 2020-01-01T00:00:00Z");
    site.bury("'expired'").await;
    assert!(!site.run(&format!("dead export {late}")).contains("expires_at"));
}

#[tokio::test]
async fn a_file_gives_the_same_jobs_however_it_was_saved() {
    let site = Site::new();
    let clean = "{\"kind\":\"a\",\"payload\":\"é🦀\",\"timeout\":\"30s\"}\n{\"kind\":\"b\",\"max_attempts\":3}\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    site.loaded(clean);
    let expected = site.value(STORED).await;
    assert_eq!(expected.as_array().unwrap().len(), 2);
    for bytes in [
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.clone().into_bytes(),
        clean.replace("\n{", "\n\u{feff}{").into_bytes(),
        clean.replace('\n', " \n\n\t\n").into_bytes(),
        clean.replace(":3}", ":3.0}").into_bytes(),
        clean.trim_end().replace("30s", "30 seconds").into_bytes(),
        clean.replace("\"b\"", "\"b\", \"queue\": null").into_bytes(),
    ] {
        site.sql("DELETE FROM forebay.staged_jobs").await;
        site.loaded(&bytes);
        assert_eq!(site.value(STORED).await, expected, "{}", String::from_utf8_lossy(&bytes));
    }
}

#[tokio::test]
async fn a_wrong_line_is_named_with_its_cause_and_nothing_is_enqueued() {
    let site = Site::new();
    let refused = |before: usize, line: &[u8], cause: &str| {
        let good = "{\"kind\":\"a\"}\n".repeat(before);
        let output = site.load([good.as_bytes(), b"\n", line, b"\n{\"kind\":\"a\"}"].concat());
        let error = String::from_utf8(output.stderr).unwrap();
        let place = format!("jobs.jsonl, line {}: ", before + 2);
        assert!(error.contains(&place) && error.contains(cause), "{cause}: {error}");
        assert_eq!((output.status.code(), error.lines().count()), (Some(2), 1));
    };
    for (line, cause) in [
        (r#"{"kind":"a","maxAttempts":3}"#, r#"did you mean "max_attempts"?"#),
        (r#"{"kind":"a","user\u001b":3}"#, r#""user\u{1b}"; a job's own data goes inside"#),
        (r#"{"payload":1}"#, "no kind"),
        (r#"{"kind":"a","kind":"b"}"#, "kind is given twice"),
        (r#"{"kind":"a","delay":30}"#, "delay must be a duration with a unit"),
        (r#"{"kind":"a","run_at":"2030-01-31 09:00"}"#, "offset"),
        (r#"{"kind":"a","delay":"1h","expires_in":"1m"}"#, "could never run"),
        (r#"{"kind":"a","priority":"1"}"#, "priority must be a whole number"),
        (r#"{"kind":"a","priority":1.5}"#, "priority must be a whole number"),
        (r#"{"kind":"a","tenant":""}"#, "tenant must not be empty"),
        (r#"{"kind":"a"},"#, "trailing characters at byte 13"),
        ("{\"kind\":\"a\"}\r{\"kind\":\"a\"}", "CR alone"),
        ("{", "one line"),
        (r#"[{"kind":"a"}]"#, "JSON array"),
        (r#"{"kind":"a b"}"#, "kind must be 1 to 128"),
        (r#"{"kind":"a","headers":[]}"#, "headers must be a JSON object"),
        (r#"{"kind":"a","payload":"\u0000"}"#, "NUL"),
        (r#"{"kind":"a","payload":"\ud800"}"#, "surrogate"),
    ] {
        refused(2, line.as_bytes(), cause);
    }
    refused(2, b"{\"kind\":\"caf\xe9\"}", "not UTF-8");
    let sized = |bytes| json!({ "kind": "a", "payload": "x".repeat(bytes) }).to_string();
    refused(2, sized(1 << 20).as_bytes(), "payload must be at most");
    refused(2, sized(8 << 20).as_bytes(), "over 8 MiB");
    refused(2010, br#"{"kind":"a","priority":101}"#, "priority must be from");
    assert_eq!(site.value(STORED).await, Value::Null);
    assert!(site.error("enqueue --file missing.jsonl", 2).contains("cannot be read"));
    assert!(site.error("enqueue --file - --queue mail", 2).contains("cannot be used with"));
}

#[tokio::test]
async fn a_stream_is_written_as_it_comes_and_seen_only_at_its_end() {
    let site = Site::new();
    let mut command = site.command("enqueue --file -");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    input.write_all("{\"kind\":\"a\"}\n".repeat(1000).as_bytes()).unwrap();
    let drawn = "SELECT last_value FROM forebay.staged_jobs_id_seq";
    eventually("the first batch", async || site.value(drawn).await == 1000).await;
    assert_eq!(site.value(STORED).await, Value::Null);

    let twin = "{\"kind\":\"b\",\"unique_key\":\"k\",\"delay\":\"2 hours\"}\n";
    input.write_all(twin.repeat(2).as_bytes()).unwrap();
    drop(input);
    let said = child.wait_with_output().unwrap().stdout;
    assert_eq!(String::from_utf8(said).unwrap(), "Enqueued 1001 jobs; 1 duplicate added none.\n");
    let wait = "SELECT (run_at - enqueued_at)::text FROM forebay.jobs WHERE id = 1001";
    assert_eq!(site.value(wait).await, "02:00:00");
}

#[tokio::test]
async fn the_file_in_the_manual_is_taken() {
    let page = include_str!("../../../docs/mending.md");
    let (site, dir) = (Site::new(), scratch_dir());
    let path = dir.path().join("jobs.jsonl");
    fs::write(&path, page.split("```json\n").nth(1).unwrap().split("```").next().unwrap()).unwrap();
    let said = printed(site.command("enqueue --file -").stdin(File::open(path).unwrap()));
    assert_eq!(said, "Enqueued 2 jobs.\n");
}
