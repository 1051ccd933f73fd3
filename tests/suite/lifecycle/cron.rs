//! Schedules: what is accepted, and one job for each tick whatever happens to the leader.

use std::time::{Duration, UNIX_EPOCH};

use forebay::{Backoff, ErrorKind, Missed, NewJob, Schedule};
use forebay_tests::puppet::Puppet;
use forebay_tests::rig::Rig;

use super::{HOUR, job, refusal, run, until, until_blocked};

const WORKED_OUT: &str = "bool_and(due_at > now()) IS NOT FALSE FROM forebay.cron_entries";

async fn set(rig: &Rig, name: &str, schedule: Schedule) -> Result<(), forebay::Error> {
    rig.client.set_schedule(&mut rig.pool.acquire().await.unwrap(), name, schedule).await
}

/// An hourly expression whose last tick was half an hour ago, so that none comes during a test.
async fn hourly(rig: &Rig) -> String {
    rig.value(
        "SELECT extract(minute FROM now() AT TIME ZONE 'UTC' - interval '30 min') || ' * * * *'",
    )
    .await
}

/// As if no enqueuer had led for this long.
async fn miss(rig: &Rig, span: &str) {
    let rewind = format!("done_to = now() - interval '{span}', due_at = now()");
    rig.execute(&format!("UPDATE forebay.cron_entries SET {rewind}; SELECT forebay.ring('')"))
        .await;
}

/// For each job of a schedule, how many whole hours ago its tick was.
async fn ticks(rig: &Rig, name: &str) -> Vec<i32> {
    rig.value(&format!(
        "SELECT ARRAY(SELECT floor(extract(epoch FROM now() - (headers ->> 'tick')::timestamptz) / 3600)::int
                      FROM forebay.jobs WHERE headers ->> 'schedule' = '{name}' ORDER BY id)"
    ))
    .await
}

#[tokio::test]
async fn after_ten_missed_ticks_each_schedule_follows_its_rule() {
    let rig = Rig::new().await;
    let cron = hourly(&rig).await;
    set(&rig, "skip", Schedule::new(&cron, job()).missed(Missed::Skip)).await.unwrap();
    set(&rig, "all", Schedule::new(&cron, job()).missed(Missed::All)).await.unwrap();
    rig.execute(&format!("SELECT forebay.set_schedule('once', '{cron}', 'test')")).await;
    miss(&rig, "10 hours").await;
    // As an application does at every start.
    set(&rig, "all", Schedule::new(&cron, job()).missed(Missed::All)).await.unwrap();

    let _enqueuer = rig.enqueuer();
    until(&rig, WORKED_OUT).await;
    assert_eq!((ticks(&rig, "skip").await, ticks(&rig, "once").await), (vec![], vec![0]));
    assert_eq!(ticks(&rig, "all").await, Vec::from_iter((0..10).rev()));
}

#[tokio::test]
async fn each_tick_gets_one_job_though_leaders_die_before_and_after_committing_it() {
    let rig = Rig::new().await;
    // One leader dies within the statement that moves the schedule, and the next just after it.
    rig.execute(
        "CREATE SEQUENCE forebay.turns;
         CREATE FUNCTION forebay.doom() RETURNS trigger LANGUAGE plpgsql AS $$
         BEGIN
             CASE nextval('forebay.turns')
                 WHEN 2 THEN PERFORM pg_terminate_backend(pg_backend_pid());
                 WHEN 3 THEN PERFORM set_config('idle_session_timeout', '1', false);
                 ELSE
             END CASE;
             RETURN NULL;
         END $$",
    )
    .await;
    set(&rig, "a", Schedule::new(hourly(&rig).await, job()).missed(Missed::All)).await.unwrap();
    miss(&rig, "450 hours").await;
    rig.execute(
        "CREATE TRIGGER doom AFTER UPDATE ON forebay.cron_entries
         FOR EACH ROW EXECUTE FUNCTION forebay.doom()",
    )
    .await;
    let _enqueuers = (rig.enqueuer(), rig.enqueuer());
    until(&rig, WORKED_OUT).await;
    assert_eq!(ticks(&rig, "a").await, Vec::from_iter((0..450).rev()));
    assert!(rig.value::<i64>("SELECT last_value FROM forebay.turns").await > 5);
}

#[tokio::test]
async fn a_ticks_job_is_as_the_schedule_gave_it_from_rust_or_sql() {
    let rig = Rig::new().await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    let cron = hourly(&rig).await;
    let job = NewJob::json("report", [7]).max_attempts(2).header("by", "cron").tenant("a");
    let job = job.private().timeout(HOUR).backoff(Backoff::new(HOUR));
    set(&rig, "rust", Schedule::new(&cron, job)).await.unwrap();
    rig.execute(&format!(
        r#"SELECT forebay.set_schedule('sql', '{cron}', 'report', '[7]', max_attempts => 2, tenant => 'a',
               headers => '{{"by": "cron"}}', private => true, timeout => '1h', backoff => '1h')"#
    ))
    .await;
    until(&rig, WORKED_OUT).await;
    miss(&rig, "1 hour").await;
    for _ in 0..2 {
        let attempt = puppet.next().await;
        assert_eq!((attempt.cx.kind(), attempt.payload.to_string()), ("report", "[7]".into()));
        assert_eq!((attempt.cx.max_attempts(), attempt.cx.header("by")), (2, Some("cron")));
    }
    let given = r#"SELECT count(*) FROM forebay.in_flight_jobs WHERE tenant = 'a'
        AND options = '{"private": true, "timeout": 3600, "backoff": [3600, 3, 3600]}'"#;
    assert_eq!(rig.value::<i64>(given).await, 2);

    let mut connection = rig.pool.acquire().await.unwrap();
    let listed = rig.client.schedules(&mut connection).await.unwrap().remove(0);
    let last = listed.last_tick().unwrap();
    assert_eq!(listed.next_ticks(), [last + HOUR, last + HOUR * 2, last + HOUR * 3]);
    for was_there in [true, false] {
        assert_eq!(rig.client.remove_schedule(&mut connection, "rust").await.unwrap(), was_there);
    }
}

#[tokio::test]
async fn a_schedule_being_changed_holds_up_no_other_and_a_removal_waits_for_it() {
    let rig = Rig::new().await;
    let cron = hourly(&rig).await;
    let set = |name| format!("SELECT forebay.set_schedule('{name}', '{cron}', 'test');");
    rig.execute(&(set("held") + &set("free"))).await;
    miss(&rig, "1 hour").await;
    let mut tx = rig.pool.begin().await.unwrap();
    run(&rig, &mut tx, &set("held")).await.unwrap();
    let _enqueuer = rig.enqueuer();
    until(&rig, "EXISTS (TABLE forebay.jobs)").await;
    assert_eq!((ticks(&rig, "free").await, ticks(&rig, "held").await), (vec![0], vec![]));

    let remove = rig.value::<bool>("SELECT forebay.remove_schedule('held')");
    let (was_there, ()) = tokio::join!(remove, async {
        until_blocked(&rig, 1).await;
        tx.commit().await.unwrap();
    });
    assert!(was_there);
}

#[tokio::test]
async fn a_schedule_that_cannot_tick_is_refused_when_it_is_set() {
    let rig = Rig::new().await;
    for (cron, zone, why) in [
        ("0 0 30 2 *", "UTC", "cron never ticks"),
        ("0 0 31 apr,jun *", "UTC", "cron never ticks"),
        ("* * * *", "UTC", "five fields"),
        ("0 * * * * *", "UTC", "five fields"),
        ("60 * * * *", "UTC", "minute must be"),
        ("*/0 * * * *", "UTC", "minute must be"),
        ("0 5-1 * * *", "UTC", "hour must be"),
        ("0 0 L * *", "UTC", "day must be"),
        ("0 0 * * 8", "UTC", "weekday must be"),
        ("@daily", "Mars/Olympus", "time_zone must be"),
        ("@daily", "+02:00", "time_zone must be"),
    ] {
        let sql = format!("SELECT forebay.set_schedule('a', '{cron}', 'a', time_zone => '{zone}')");
        let message = refusal(&rig, &sql).await;
        assert!(message.contains(why), "{cron} in {zone}: {message}");
        let error = set(&rig, "a", Schedule::new(cron, job()).time_zone(zone)).await.unwrap_err();
        assert_eq!((error.kind(), error.to_string()), (ErrorKind::Invalid, message));
    }
    for job in
        [job().unique_key("k"), job().track_for(HOUR), job().expires_in(HOUR), job().delay(HOUR)]
    {
        let error = set(&rig, "a", Schedule::new("@daily", job)).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
    }
    assert_eq!(rig.value::<i64>("SELECT count(*) FROM forebay.schedules").await, 0);
}

/// A field in any of the forms that SQL accepts, with its ends favoured.
fn field(random: &mut fastrand::Rng, low: usize, high: usize, names: &str) -> String {
    let names: Vec<_> = names.split_whitespace().collect();
    let mut item = || {
        let mut pick = || [low, high, random.usize(low..=high)][random.usize(..3)];
        let (a, b, step) = (pick(), pick(), pick().max(1));
        let mut spell = |n: usize| match names.get(n - low) {
            Some(name) if random.bool() => (*name).to_owned(),
            _ => format!("{n:0width$}", width = random.usize(1..=2)),
        };
        let (from, to) = (spell(a.min(b)), spell(a.max(b)));
        let forms = [
            "*".into(),
            format!("*/{step}"),
            format!("{from}-{to}"),
            format!("{from}-{to}/{step}"),
            from,
        ];
        forms[random.usize(..forms.len())].clone()
    };
    let (first, second) = (item(), item());
    [format!("{first},{second}"), first, "*".into()][random.usize(..3)].clone()
}

#[tokio::test]
async fn the_enqueuer_can_work_out_whatever_sql_accepts() {
    let rig = Rig::new().await;
    let mut random = fastrand::Rng::with_seed(5);
    let months = "jan feb mar apr may jun jul aug sep oct nov dec";
    let days = "sun mon tue wed thu fri sat sun";
    let fields = [(0, 59, ""), (0, 23, ""), (1, 31, ""), (1, 12, months), (0, 7, days)];
    let mut crons =
        Vec::from_iter((0..600).map(|_| {
            fields.map(|(low, high, names)| field(&mut random, low, high, names)).join(" ")
        }));
    let rare = "@yearly;@monthly;@weekly;@daily;@hourly;0 0 29 2 *;0 0 30 2 mon;0 0 30 2 */2";
    crons.extend(rare.split(';').map(String::from));
    // Not through set_schedule, which would read the list of zones each time.
    let entry = "INSERT INTO forebay.cron_entries
        (name, cron, time_zone, missed, queue, kind, payload, max_attempts, priority, tenant)";
    rig.execute(&format!(
        "{entry} SELECT n, cron, 'UTC', 'skip', 'q', 'k', '0', 1, 0, ''
         FROM string_to_table('{}', ';') WITH ORDINALITY AS given (cron, n) WHERE forebay.cron_fault(cron) IS NULL;
         {entry} SELECT name, '@daily', name, 'skip', 'q', 'k', '0', 1, 0, '' FROM forebay.time_zones",
        crons.join(";")
    ))
    .await;
    assert_eq!(rig.value::<i64>("SELECT count(next_tick) FROM forebay.schedules").await, 0);
    let _enqueuer = rig.enqueuer();
    until(&rig, WORKED_OUT).await;
    let stuck = "SELECT cron, time_zone, error FROM forebay.schedules WHERE error IS NOT NULL OR next_tick IS NULL";
    assert_eq!(rig.rows::<(String, String, Option<String>)>(stuck).await, []);
    assert!(
        rig.value::<i64>("SELECT count(*) FROM forebay.schedules WHERE name ~ '^[0-9]'").await
            > 500
    );

    // And the two read each field alike.
    let misread = format!(
        "SELECT cron, next_tick::text FROM forebay.schedules, string_to_array(cron, ' ') AS f,
             timezone('UTC', next_tick) AS tick,
             LATERAL (SELECT extract(day FROM tick) = ANY (forebay.cron_values(f[3], 1, 31)) AS day,
                 ARRAY[extract(dow FROM tick), extract(isodow FROM tick)]::int[] && forebay.cron_weekdays(f[5]) AS weekday) AS hit
         WHERE cron !~ '@' AND NOT (extract(minute FROM tick) = ANY (forebay.cron_values(f[1], 0, 59))
             AND extract(hour FROM tick) = ANY (forebay.cron_values(f[2], 0, 23))
             AND extract(month FROM tick) = ANY (forebay.cron_values(f[4], 1, 12, string_to_array('{months}', ' ')))
             AND CASE WHEN '*' IN (f[3], f[5]) THEN day AND weekday ELSE day OR weekday END)"
    );
    assert_eq!(rig.rows::<(String, String)>(&misread).await, []);
}

#[tokio::test]
async fn a_time_is_read_in_the_schedules_zone() {
    let rig = Rig::new().await;
    set(&rig, "a", Schedule::new("0 9 * * *", job()).time_zone("Asia/Kolkata")).await.unwrap();
    let listed = rig.client.schedules(&mut rig.pool.acquire().await.unwrap()).await.unwrap();
    let next = listed[0].next_ticks()[0].duration_since(UNIX_EPOCH).unwrap();
    assert_eq!(Duration::from_secs(next.as_secs() % 86_400), HOUR * 7 / 2);
}
