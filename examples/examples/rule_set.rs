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

/// The path is cut out once a row, and all the patterns on it share one pass.
const RULES: &str = r"
SELECT count(*) FILTER (WHERE path LIKE '%../%' OR path ILIKE '%/etc/passwd') AS traversal,
       count(*) FILTER (WHERE path ~* 'union[+ ]select' OR contains(path, '--')) AS injection,
       count(*) FILTER (WHERE starts_with(path, '/wp-') AND line LIKE '% 404 %') AS probing,
       count(*) FILTER (WHERE path ~ '/\.(git|env)\b' AND line LIKE '% 200 %') AS leak,
       count(*) FILTER (WHERE line ILIKE '%sqlmap/%' OR lower(line) LIKE '%nikto/%') AS scanner
FROM (SELECT line, split_part(line, ' ', 3) AS path FROM log)";

#[tokio::main]
async fn main() -> Result<()> {
    let ctx = SessionContext::new();
    datafusion_short_circuit::register(&ctx)?;
    ctx.sql(LOG).await?;
    ctx.sql(RULES).await?.show().await?;

    ctx.sql("SET datafusion.explain.analyze_level = 'summary'").await?;
    ctx.sql(&format!("EXPLAIN ANALYZE {RULES}")).await?.show().await
}
