//! Searching for jobs, and changing dead ones in bulk, from Rust.

use forebay::{DeadFilter, ErrorKind, JobFilter, Memory, Paging, Precision};
use forebay_tests::puppet::{Puppet, Tally};
use forebay_tests::rig::Rig;

/// Adds the dead jobs 1 to 6. The odd ones timed out, and the even ones were refused.
const DEAD_JOBS: &str = "
    INSERT INTO forebay.dead_jobs (id, queue, kind, payload, run_at, max_attempts, priority, attempt,
                                   errors, enqueued_at, payload_bytes)
    SELECT n, 'mail', 'send', '{}', now(), 1, 0, 1,
           forebay.add_error(NULL, 1, CASE n % 2 WHEN 1 THEN 'timed out' ELSE 'refused' END), now(), 2
    FROM generate_series(1, 6) AS n";

#[tokio::test]
async fn a_summarys_group_means_the_same_jobs_in_a_list_and_in_a_cursor() {
    let rig = Rig::new().await;
    rig.execute(DEAD_JOBS).await;
    let (client, mut db) = (rig.client.clone(), rig.pool.acquire().await.unwrap());
    // It is spawned, to show that these calls can be made in a task.
    let task = tokio::spawn(async move {
        let mut filter = DeadFilter::new();
        let summary = client.dead_summary(&mut db, &filter, Precision::Exact).await.unwrap();
        let refused = summary.groups.into_iter().find(|group| group.error == "refused");
        filter.group = Some(refused.unwrap().group);
        let listed = client.dead_jobs(&mut db, filter.clone()).await.unwrap();
        let mut cursor = client.dead_cursor(&mut db, filter).await.unwrap();
        let deleted = cursor.delete(&mut db).await.unwrap().unwrap().done;
        (Vec::from_iter(listed.iter().map(|job| job.id())), deleted)
    });
    assert_eq!(task.await.unwrap(), (vec![2, 4, 6], vec![2, 4, 6]));
    assert_eq!(rig.count("dead").await, 3);
}

#[tokio::test]
async fn a_filter_that_cannot_be_honoured_is_refused() {
    let rig = Rig::new().await;
    rig.execute(DEAD_JOBS).await;
    let mut db = rig.pool.acquire().await.unwrap();
    let mut cursor = rig.client.dead_cursor(&mut db, DeadFilter::new().limit(1)).await.unwrap();
    assert_eq!(cursor.delete(&mut db).await.unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(rig.count("dead").await, 6);

    let mut filter = DeadFilter::new();
    filter.error = Some("refused".into());
    assert_eq!(Memory::new().dead_jobs(filter).unwrap_err().kind(), ErrorKind::Invalid);
}

/// The size and the line of each group of 60 dead jobs, whose error is SQL over their number `n`.
async fn groups(error: &str) -> Vec<(u64, String)> {
    let rig = Rig::new().await;
    let jobs = DEAD_JOBS.replace("CASE n % 2 WHEN 1 THEN 'timed out' ELSE 'refused' END", error);
    rig.execute(&jobs.replace("(1, 6)", "(1, 60)")).await;
    let (all, mut db) = (DeadFilter::new(), rig.pool.acquire().await.unwrap());
    let summary = rig.client.dead_summary(&mut db, &all, Precision::Exact).await.unwrap();
    let mut groups = Vec::from_iter(summary.groups.into_iter().map(|it| (it.jobs, it.line)));
    groups.sort();
    groups
}

#[tokio::test]
async fn statuses_and_exit_codes_tell_groups_apart_and_other_numbers_do_not() {
    let forms = ["HTTP %s", "HTTP/1.1 %s", "status_code=%s", r#"{"status":%s}"#, "API returned %s"];
    let forms = forms.into_iter().chain(["(exit status: %s)"]);
    let array = Vec::from_iter(forms.clone().map(|form| format!("'{form}'"))).join(",");
    let error = format!(
        "format((ARRAY[{array}])[n % 6 + 1], CASE WHEN n <= 36 THEN 503 ELSE 404 END) || ' for user ' || 400 + n"
    );
    let line = |form: &str, code| form.replace("%s", code) + " for user #";
    let both = |form| [(6, line(form, "503")), (4, line(form, "404"))];
    let mut expected = Vec::from_iter(forms.flat_map(both));
    expected.sort();
    assert_eq!(groups(&error).await, expected);
}

#[tokio::test]
async fn a_long_trace_is_one_group_wherever_its_numbers_put_the_cut() {
    let (id, frames) = ("repeat('7', n % 6 + 1)", r"repeat(E'    at handle (app.js)\n', 200)");
    let start_kept = format!(r"'no user ' || {id} || E'\n' || {frames}");
    assert_eq!(groups(&start_kept).await, [(60, "no user #".into())]);
    let end_kept = format!("'…' || right({frames} || 'no user ' || {id}, 1900)");
    assert_eq!(groups(&end_kept).await, [(60, "no user #".into())]);
}

#[tokio::test]
async fn each_group_of_traces_shows_the_line_that_differs() {
    let error = r#"format(E'Traceback (most recent call last):\n  File "app.py", line %s, in %s\n    run()\n%s\n', n,
        (ARRAY['send', 'send', 'bill'])[n % 3 + 1], (ARRAY['ValueError: no', 'KeyError: a', 'KeyError: a'])[n % 3 + 1])"#;
    let lines = [
        r#"KeyError: a | File "app.py", line #, in bill"#,
        r#"KeyError: a | File "app.py", line #, in send"#,
        "ValueError: no",
    ];
    assert_eq!(groups(error).await, lines.map(|line| (20, line.into())));
}

#[tokio::test]
async fn a_long_python_trace_keeps_its_message_from_sql_and_from_a_worker() {
    let frames = "  File \"app.py\", line 7, in run\n    run()\n".repeat(100);
    let trace = format!("Traceback (most recent call last):\n{frames}");
    let error = format!("'{trace}' || (ARRAY['KeyError: ', 'OSError: '])[n % 2 + 1] || n * n");
    assert_eq!(groups(&error).await, [(30, "KeyError: #".into()), (30, "OSError: #".into())]);

    let rig = Rig::new().await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    let id = rig.enqueue("max_attempts => 1").await;
    puppet.next().await.fail(format!("{trace}KeyError: é"));
    let stored = rig.until_state(id, "dead").await.1.unwrap();
    assert!(stored.starts_with('…') && stored.ends_with("KeyError: é"), "{stored}");
    assert_eq!(stored.chars().count(), 2000);
}

#[tokio::test]
async fn a_search_finds_its_job_as_people_type_it() {
    let rig = Rig::new().await;
    rig.enqueue(r#"'{"order": {"customer_id": 4711, "name": "Müller"}}', track_for => '1 hour'"#)
        .await;
    let _running = (rig.enqueuer(), Tally::default().worker(rig.backend(), &["default"]));
    rig.until_state(1, "completed").await;
    let other =
        r#"'{"customer_id": 47110, "note": "say \"hi\" to C:\\temp (a.b)"}', delay => '1 hour'"#;
    rig.enqueue(other).await;

    let mut db = rig.pool.acquire().await.unwrap();
    let mut find = async |text: &str| {
        let mut filter = JobFilter::default();
        filter.payload = Some(text.into());
        let page = rig.client.search_jobs(&mut db, &filter, Paging::default()).await;
        page.map(|page| Vec::from_iter(page.jobs.iter().map(|job| job.id)))
    };
    for (text, ids) in [
        ("4711 ", &[1, 2][..]),
        (r#""customer_id":4711"#, &[1]),
        (r#""customer_id": 47110"#, &[2]),
        (r#" {"customer_id":47110}"#, &[2]),
        ("müller", &[1]),
        ("name: MÜLLER", &[1]),
        (r#"say "hi""#, &[2]),
        (r"c:\temp (a.b)", &[2]),
        ("M.ller", &[]),
        ("***=[^ß\n", &[]),
    ] {
        assert_eq!(find(text).await.unwrap(), ids, "{text}");
    }
    assert_eq!(find(" ").await.unwrap_err().kind(), ErrorKind::Invalid);
}
