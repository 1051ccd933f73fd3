//! Child process for ../chasquimq.mjs: `chasquimq-rs ROLE OPTIONS_JSON`. Protocol: see ../harness.mjs.
use chasquimq::{Consumer, ConsumerConfig, Job, Producer, ProducerConfig};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use tokio_util::sync::CancellationToken;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const QUEUE: &str = "bench";

static HANDLED: AtomicU64 = AtomicU64::new(0);

/// CLOCK_MONOTONIC in microseconds: the same clock as Node's process.hrtime.
fn now() -> u64 {
    let mut t = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `t` is a valid timespec for the call to fill.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut t) };
    t.tv_sec as u64 * 1_000_000 + t.tv_nsec as u64 / 1_000
}

/// The other peers' payload, which ChasquiMQ stores as MessagePack.
#[derive(Clone, Deserialize, Serialize)]
struct Noop {
    i: u64,
    t: u64,
    pad: String,
}

async fn worker(url: &str, options: &Value) -> Result<()> {
    let size = |key: &str, usual: usize| options[key].as_u64().map_or(usual, |n| n as usize);
    let usual = ConsumerConfig::default();
    let config = ConsumerConfig {
        queue_name: QUEUE.into(),
        concurrency: size("concurrency", usual.concurrency),
        batch: size("batch", usual.batch),
        ack_batch: size("ackBatch", usual.ack_batch),
        events_enabled: options["events"].as_u64().map_or(usual.events_enabled, |n| n > 0),
        ..usual
    };
    println!("{}", json!({ "start": now() }));
    std::thread::spawn(|| {
        loop {
            std::thread::sleep(Duration::from_millis(20));
            println!("{}", json!({ "handled": HANDLED.load(Relaxed) }));
        }
    });
    let noop = |_: Job<Noop>| async {
        HANDLED.fetch_add(1, Relaxed);
        Ok(Default::default())
    };
    Ok(Consumer::new(url, config).run(noop, CancellationToken::new()).await?)
}

async fn insert(url: &str, options: &Value) -> Result<()> {
    let jobs = options["jobs"].as_u64().ok_or("jobs is required")?;
    let chunk = options["chunk"].as_u64().ok_or("chunk is required")?;
    let config = ProducerConfig { queue_name: QUEUE.into(), ..Default::default() };
    let (producer, start) = (Producer::connect(url, config).await?, Instant::now());
    for from in (0..jobs).step_by(chunk as usize) {
        let batch = (from..jobs.min(from + chunk)).map(|i| Noop { i, t: 0, pad: "x".repeat(73) });
        producer.add_bulk(batch.collect()).await?;
    }
    println!("{}", json!({ "seconds": start.elapsed().as_secs_f64() }));
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().collect();
    let url = std::env::var("PEER_URL").map_err(|_| "PEER_URL is required")?;
    match &args[1..] {
        [role, options] if role == "worker" => worker(&url, &options.parse()?).await,
        [role, options] if role == "insert" => insert(&url, &options.parse()?).await,
        _ => Err("usage: PEER_URL=URL chasquimq-rs worker|insert OPTIONS_JSON".into()),
    }
}
