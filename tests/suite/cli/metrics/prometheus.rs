//! A private Prometheus.

use std::process::Command;

use forebay_tests::process::Process;
use forebay_tests::servers::scratch_dir;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// Dropping kills it.
pub(super) struct Prometheus {
    address: String,
    _process: Process,
    _dir: TempDir,
}

impl Prometheus {
    /// Scrapes these processes, each at the address that it logged.
    pub(super) async fn start(processes: &[Process]) -> Self {
        let mut targets = Vec::new();
        for process in processes {
            let line = process.line("listening on").await;
            targets.push(line.split_once("http://").unwrap().1.to_owned());
        }
        let (dir, port) = (scratch_dir(), forebay_local::free_port().unwrap());
        let job = json!({"job_name": "forebay", "static_configs": [{"targets": targets}]});
        let settings = json!({"global": {"scrape_interval": "500ms"}, "scrape_configs": [job]});
        std::fs::write(dir.path().join("prometheus.yml"), settings.to_string()).unwrap();

        let (address, mut command) = (format!("127.0.0.1:{port}"), Command::new("prometheus"));
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        let process =
            Process::spawn(command.args(["--web.listen-address", &address]).current_dir(&dir));
        process.line("Server is ready to receive web requests").await;
        Self { address, _process: process, _dir: dir }
    }

    /// The numbers that a query gives now. NaN is no number.
    pub(super) async fn ask(&self, query: &str) -> Vec<f64> {
        let escaped: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let request = format!("GET /api/v1/query?query={escaped} HTTP/1.0\r\n\r\n");
        let (mut link, mut response) =
            (TcpStream::connect(&self.address).await.unwrap(), String::new());
        link.write_all(request.as_bytes()).await.unwrap();
        link.read_to_string(&mut response).await.unwrap();
        let answer: Value =
            serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap();
        let series =
            answer["data"]["result"].as_array().unwrap_or_else(|| panic!("{query}: {answer}"));
        let values =
            series.iter().map(|one| one["value"][1].as_str().unwrap().parse::<f64>().unwrap());
        values.filter(|value| !value.is_nan()).collect()
    }
}
