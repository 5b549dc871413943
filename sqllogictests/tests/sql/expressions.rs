//! The expression-level API, with no session.

use std::fmt::{self, Display, Formatter};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion_short_circuit::{ExprCompiler, FunctionHint, KernelKind, ShortCircuitOptions};
use short_circuit_sqllogictests::{Session, Spy};

use crate::assert_has;
use crate::datafusion::arrow::array::RecordBatch;
use crate::datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use crate::datafusion::arrow::util::display::array_value_to_string;
use crate::datafusion::common::{DFSchema, Result};
use crate::datafusion::logical_expr::{ColumnarValue, Expr, Operator, col};
use crate::datafusion::physical_expr::expressions::{BinaryExpr, Column};
use crate::datafusion::physical_expr::{PhysicalExpr, PhysicalExprRef};

async fn batch() -> RecordBatch {
    let rows = "SELECT * FROM (VALUES (0, 'n/a'), (2, '7'), (20, '12'), (NULL, 'x')) AS t(x, s)";
    Session::stock().batches(rows).await.unwrap().remove(0)
}

fn parsed(sql: &str, batch: &RecordBatch) -> Expr {
    Session::new().ctx.parse_sql_expr(sql, &DFSchema::try_from(batch.schema()).unwrap()).unwrap()
}

/// As an engine without our rules would have it.
fn physical(sql: &str, batch: &RecordBatch) -> PhysicalExprRef {
    let schema = DFSchema::try_from(batch.schema()).unwrap();
    Session::stock().ctx.create_physical_expr(parsed(sql, batch), &schema).unwrap()
}

/// NULL is the empty text.
fn values(expr: &PhysicalExprRef, batch: &RecordBatch) -> Result<Vec<String>> {
    let array = expr.evaluate(batch)?.into_array(batch.num_rows())?;
    (0..array.len()).map(|row| Ok(array_value_to_string(&array, row)?)).collect()
}

#[tokio::test]
async fn physical_and_logical_expressions_get_their_guards() {
    let batch = batch().await;
    let compiler = ExprCompiler::for_values(batch.schema());
    for (sql, expected) in [
        ("x <> 0 AND 10 / x > 1", ["false", "true", "false", ""]),
        ("x = 0 OR 10 / x > 1", ["true", "true", "false", ""]),
        ("CAST(s AS INT) > 9 AND s ~ '^[0-9]+$'", ["false", "false", "true", "false"]),
        ("CASE WHEN x <> 0 AND 10 / x > 1 THEN 1 ELSE 2 END + 1", ["3", "2", "3", "3"]),
    ] {
        let plain = physical(sql, &batch);
        assert!(values(&plain, &batch).is_err(), "stock has learned to guard {sql}");
        for compiled in [compiler.compile(plain), compiler.compile_logical(parsed(sql, &batch))] {
            assert_eq!(values(&compiled.unwrap(), &batch).unwrap(), expected, "{sql}");
        }
    }
    for (sql, expected) in [
        ("try(10 / x)", ["", "5", "0", ""]),
        ("coalesce(nullif(x, 2), 10 / x)", ["0", "5", "20", ""]),
        ("if(x <> 0, 10 / x > 1, true)", ["true", "true", "false", "true"]),
        ("s <> '' OR CAST('many' AS INT) > x", ["true"; 4]),
    ] {
        let compiled = compiler.compile_logical(parsed(sql, &batch)).unwrap();
        assert_eq!(values(&compiled, &batch).unwrap(), expected, "{sql}");
    }
}

#[tokio::test]
async fn null_decides_only_a_condition() {
    let batch = batch().await;
    let expr = physical("x > 0 AND CAST(s AS INT) > 9", &batch);
    let as_value = ExprCompiler::for_values(batch.schema()).compile(Arc::clone(&expr)).unwrap();
    assert_has(&values(&as_value, &batch).unwrap_err().to_string(), "Cannot cast string 'x'");
    let condition = ExprCompiler::for_conditions(batch.schema()).compile(expr).unwrap();
    assert_eq!(values(&condition, &batch).unwrap()[..3], ["false", "false", "true"]);
}

#[tokio::test]
async fn what_does_not_fit_is_refused() {
    let batch = batch().await;
    let compiler = ExprCompiler::for_conditions(batch.schema());
    let message = |outcome: Result<PhysicalExprRef>| outcome.unwrap_err().to_string();
    assert_has(&message(compiler.compile(physical("x + 1", &batch))), "must be Boolean");
    assert_has(&message(compiler.compile(Arc::new(Column::new("y", 7)))), "'y'");
    assert_has(&message(compiler.compile_logical(col("y"))), "No field named y");
}

#[tokio::test]
async fn many_expressions_share_their_work() {
    let (batch, spy) = (batch().await, Spy::new("f", |x| x > 5));
    let compiler = ExprCompiler::for_conditions(batch.schema());
    let call = spy.function().call(vec![col("x")]);
    let rules = ["s LIKE '%7%'", "s ~ '[27]$'", "s ILIKE 'Z%'"]
        .map(|guard| compiler.compile_logical(parsed(guard, &batch).and(call.clone())).unwrap());
    let rules = compiler.compile_all(rules).unwrap();
    for _ in 0..2 {
        let hits = rules.iter().map(|rule| values(rule, &batch).unwrap().contains(&"true".into()));
        assert_eq!(hits.collect::<Vec<_>>(), [false, true, false]);
        assert_eq!(spy.take_seen(), [2, 20]);
    }
    let junctions = ExprCompiler::figures(&rules);
    let guard = &junctions[2].arguments[0];
    assert_eq!((junctions.len(), guard.kernel, guard.decided), (3, KernelKind::Patterns, 8));
}

/// A host's own expression. It reads the first column, as a child or straight from the batch.
struct Hosts(Spy, Option<PhysicalExprRef>);

impl PhysicalExpr for Hosts {
    fn return_field(&self, _: &Schema) -> Result<FieldRef> {
        Ok(Arc::new(Field::new("hosts", DataType::Boolean, true)))
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let first = || Ok(Arc::clone(batch.column(0)).into());
        self.0.invoke(&[self.1.as_ref().map_or_else(first, |child| child.evaluate(batch))?])
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        self.1.iter().collect()
    }

    fn with_new_children(
        self: Arc<Self>,
        mut new: Vec<PhysicalExprRef>,
    ) -> Result<PhysicalExprRef> {
        Ok(Arc::new(Self(self.0.clone(), new.pop())))
    }

    fn fmt_sql(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("hosts")
    }
}

impl Display for Hosts {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.fmt_sql(f)
    }
}

impl fmt::Debug for Hosts {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.fmt_sql(f)
    }
}

impl PartialEq for Hosts {
    fn eq(&self, other: &Self) -> bool {
        self.1 == other.1
    }
}

impl Eq for Hosts {}

impl Hash for Hosts {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.1.hash(state);
    }
}

#[tokio::test]
async fn a_hosts_own_type_is_pinned_until_it_is_declared() {
    let batch = batch().await;
    let mut declared = ShortCircuitOptions::default();
    declared.declare_type::<Hosts>(FunctionHint::new().cannot_fail().selectivity(0.01));
    for child in [Some(physical("x", &batch)), None] {
        for (options, seen) in
            [(ShortCircuitOptions::default(), &[2, 20][..]), (declared.clone(), &[0, 2, 20])]
        {
            let spy = Spy::new("hosts", |x| x > 5);
            let (guard, own) = (physical("s ~ '[0-9]'", &batch), Hosts(spy.clone(), child.clone()));
            let both = Arc::new(BinaryExpr::new(guard, Operator::And, Arc::new(own)));
            let compiler = ExprCompiler::for_conditions(batch.schema()).with_options(options);
            let passes = values(&compiler.compile(both).unwrap(), &batch).unwrap();
            assert_eq!(passes[..3], ["false", "false", "true"]);
            assert_eq!(spy.take_seen(), seen);
        }
    }
}
