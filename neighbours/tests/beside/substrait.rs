//! `datafusion-substrait`, with stock DataFusion as the consumer.

use datafusion_short_circuit::export_plan;
use datafusion_substrait::logical_plan::consumer::from_substrait_plan;
use datafusion_substrait::logical_plan::producer::to_substrait_plan;
use short_circuit_sqllogictests::Session;

use crate::{GUARDED, assert_same_rows, reference, rows};

#[tokio::test]
async fn guards_within_an_expression_hold_on_the_consumer() {
    let (ours, stock) = (reference(60).await, Session::stock());
    stock.run(&format!("CREATE TABLE t AS {}", rows(60))).await;
    for sql in GUARDED.iter().filter(|sql| !sql.contains("t b")) {
        let plan = ours.ctx.sql(sql).await.unwrap().into_optimized_plan().unwrap();
        let sent = to_substrait_plan(&export_plan(plan).unwrap(), &ours.ctx.state()).unwrap();
        assert!(!format!("{:?}", sent.extensions).contains("short_circuit"), "{sql}");

        let received = from_substrait_plan(&stock.ctx.state(), &sent).await.unwrap();
        let received = stock.ctx.execute_logical_plan(received).await.unwrap();
        for (session, frame) in [(&stock, received), (&ours, ours.ctx.sql(sql).await.unwrap())] {
            session.ctx.deregister_table("answer").unwrap();
            session.ctx.register_table("answer", frame.into_view()).unwrap();
        }
        assert_same_rows(&stock, &ours, &["SELECT * FROM answer"]).await;
    }
}
