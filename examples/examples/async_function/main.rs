//! An async function that calls an HTTP service, with and without the extension.

mod client;
mod server;

use std::error::Error;
use std::time::{Duration, Instant};

use datafusion::prelude::{SessionConfig, SessionContext};
use tokio::time::{sleep, timeout};

use crate::server::Server;

const TICKETS: &str = "CREATE TABLE tickets AS
    SELECT value AS id, value % 10 = 0 AS is_open, concat('ticket ', value % 1500) AS body FROM range(4000)";

const QUERIES: [&str; 3] = [
    "SELECT count(*) FROM tickets WHERE NOT is_open OR topic(body) IN ('bug', 'abuse')",
    "SELECT id, topic(body) FROM tickets ORDER BY id DESC LIMIT 10",
    "SELECT id FROM tickets WHERE topic(body) = 'bug' LIMIT 10",
];

async fn session(server: &Server, has_extension: bool) -> Result<SessionContext, Box<dyn Error>> {
    let ctx = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(2));
    if has_extension {
        datafusion_short_circuit::register(&ctx)?;
    }
    ctx.register_udf(client::topic(&server.url)?);
    ctx.sql(TICKETS).await?;
    Ok(ctx)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let server = Server::start().await?;
    let (stock, ours) = (session(&server, false).await?, session(&server, true).await?);
    for sql in QUERIES {
        println!("{sql}");
        for (name, ctx) in [("without the extension", &stock), ("with the extension", &ours)] {
            let start = Instant::now();
            ctx.sql(sql).await?.collect().await?;
            println!("  {name:22} {:5} calls in {:.0?}", server.take_calls(), start.elapsed());
        }
    }

    for (trouble, text) in [("fails", server::REFUSED), ("is too slow", server::STALLED)] {
        let sql = format!("SELECT topic(if(id = 7, '{text}', body)) FROM tickets WHERE id < 9");
        let error = ours.sql(&sql).await?.collect().await.err().ok_or("the query succeeded")?;
        println!("When the service {trouble}: {}", error.find_root());
    }

    server.take_calls();
    let query = ours.sql("SELECT topic(concat(body, value)) FROM tickets, range(100)").await?;
    timeout(Duration::from_millis(500), query.collect()).await.err().ok_or("the query ended")?;
    // A request that was already on the wire still arrives.
    sleep(Duration::from_millis(200)).await;
    let before = server.take_calls();
    sleep(Duration::from_millis(500)).await;
    let after = server.take_calls();
    println!("When the query is dropped: {before} calls before, and {after} after");
    if after == 0 { Ok(()) } else { Err("a dropped query made calls".into()) }
}

#[test]
fn it_runs() {
    main().unwrap();
}
