//! Runs a few detection rules over a web server's log, and shows where the time went.

use datafusion::error::Result;
use datafusion::prelude::SessionContext;

const LOG: &str = "
CREATE TABLE log AS SELECT concat(
    '10.0.0.', value % 250, ' GET ',
    CASE value % 97 WHEN 0 THEN '/a/../../etc/passwd' WHEN 1 THEN '/find?q=1+UNION+SELECT+2'
      WHEN 2 THEN '/wp-login.php' WHEN 3 THEN '/.git/config' ELSE concat('/item/', value) END,
    CASE WHEN value % 5 = 0 THEN ' 404 ' ELSE ' 200 ' END,
    CASE value % 89 WHEN 0 THEN 'sqlmap/1.8' WHEN 1 THEN 'Nikto/2.5' ELSE 'Mozilla/5.0' END) AS line
FROM range(100000)";

const PATH: &str = "split_part(line, ' ', 3)";

/// The path is cut out once a row, and all the patterns on it share one pass.
fn rules() -> String {
    format!(
        r"SELECT count(*) FILTER (WHERE {PATH} LIKE '%../%' OR {PATH} ILIKE '%/etc/passwd') AS traversal,
          count(*) FILTER (WHERE {PATH} ~* 'union[+ ]select' OR contains({PATH}, '--')) AS injection,
          count(*) FILTER (WHERE starts_with({PATH}, '/wp-') AND line LIKE '% 404 %') AS probing,
          count(*) FILTER (WHERE {PATH} ~ '/\.(git|env)\b' AND line LIKE '% 200 %') AS leak,
          count(*) FILTER (WHERE line ILIKE '%sqlmap/%' OR lower(line) LIKE '%nikto/%') AS scanner
        FROM log"
    )
}

#[tokio::main]
async fn main() -> Result<()> {
    let ctx = SessionContext::new();
    datafusion_short_circuit::register(&ctx)?;
    ctx.sql(LOG).await?;
    ctx.sql(&rules()).await?.show().await?;

    let analysis = ctx.sql(&format!("EXPLAIN ANALYZE {}", rules())).await?.to_string().await?;
    println!("The work that the rules share, from EXPLAIN ANALYZE:");
    for rest in analysis.split(" WITH [").skip(1) {
        let shared = rest.split_once("] as ").map_or(rest, |(shared, _)| shared);
        println!("  {}", shared.replace("; ", "\n  "));
    }
    Ok(())
}
