//! An export of all orders, as a tracked job with progress and an output.

use forebay::{Context, Failure, Job};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::services::Services;

const EXPORT_PAGE: i64 = 100;

#[derive(Deserialize, Serialize)]
pub(crate) struct Export;

impl Job for Export {
    const KIND: &'static str = "orders.export";
}

/// An output holds 1 MiB. A larger shop would upload the file, and give its address.
pub(crate) async fn export(_: Export, cx: Context<Services>) -> Result<(), Failure> {
    let pool = &cx.state().pool;
    let total: i64 = sqlx::query_scalar("SELECT count(*) FROM orders").fetch_one(pool).await?;
    let (mut csv, mut done, mut after) = (String::from("order,cents\n"), 0, 0);
    loop {
        cx.report_progress(json!({ "done": done, "of": total })).await?;
        let page = "SELECT id, payments.cents FROM orders JOIN payments ON order_id = id WHERE id > $1 ORDER BY id LIMIT $2";
        let page: Vec<(i64, i32)> =
            sqlx::query_as(page).bind(after).bind(EXPORT_PAGE).fetch_all(pool).await?;
        let Some(&(last, _)) = page.last() else { break };
        csv.extend(page.iter().map(|(id, cents)| format!("{id},{cents}\n")));
        (done, after) = (done + page.len(), last);
    }
    cx.set_output(csv).map_err(Failure::permanent)
}
