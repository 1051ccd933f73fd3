//! The SQL in the manual, run as it is written.

use forebay_tests::rig::Rig;

#[tokio::test]
async fn the_sql_on_the_jobs_page_does_what_it_says() {
    let rig = Rig::new().await;
    for block in include_str!("../../docs/jobs.md").split("```sql\n").skip(1) {
        rig.execute(block.split_once("```").unwrap().0).await;
    }
    assert_eq!((rig.count("staged").await, rig.count("scheduled").await), (1001, 1));
    assert_eq!(
        rig.value::<i32>("SELECT window_jobs FROM forebay.queues WHERE queue = 'mail'").await,
        5000
    );
}
