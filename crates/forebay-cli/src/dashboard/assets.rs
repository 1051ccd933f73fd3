//! The page's files, which are compiled in.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

macro_rules! files {
    ($($name:literal),+ $(,)?) => { [$(($name, include_str!(concat!("assets/", $name)))),+] };
}

const INDEX: &str = include_str!("assets/index.html");
const FILES: &[(&str, &str)] = &files![
    "actions/act.js",
    "actions/dead.js",
    "actions/jobs.js",
    "actions/queue.js",
    "actions/schedule.js",
    "actions/workflow.js",
    "aim.js",
    "api.js",
    "app.js",
    "base.css",
    "chart.js",
    "dialog.js",
    "dom.js",
    "figures.js",
    "format.js",
    "forms.js",
    "graph.js",
    "icon.svg",
    "notices.js",
    "pages.css",
    "pages/dead.js",
    "pages/installation.js",
    "pages/job.js",
    "pages/jobs.js",
    "pages/kinds.js",
    "pages/overview.js",
    "pages/queue.js",
    "pages/schedules.js",
    "pages/sign-in.js",
    "pages/subscriptions.js",
    "pages/workflow.js",
    "pages/workflows.js",
    "parts.js",
    "pipelines.js",
    "progress.js",
    "servers.js",
    "toast.js",
    "token.js",
    "trends.js",
    "workers.js",
];

pub(super) fn routes() -> Router {
    let index = get(async || ([(CONTENT_TYPE, "text/html; charset=utf-8")], INDEX));
    FILES.iter().fold(Router::new().route("/", index), |routes, &(name, text)| {
        let file = get(move || async move { ([(CONTENT_TYPE, media_type(name))], text) });
        routes.route(&format!("/assets/{name}"), file)
    })
}

fn media_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    }
}
