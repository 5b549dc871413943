//! Finds the built-ins and casts that panic on some value, and checks that none of them meets such
//! a value ahead of its guards. Also checks that whatever returns an error is known to.

use std::collections::{BTreeSet, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use futures::FutureExt;
use short_circuit_sqllogictests::Session;

use crate::datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, UInt64Array, make_array};
use crate::datafusion::arrow::compute::{concat_batches, take};
use crate::datafusion::arrow::datatypes::{DataType, Field};
use crate::datafusion::common::{DFSchema, ScalarValue};
use crate::datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use crate::datafusion::logical_expr::{Expr, Operator, ScalarUDF, binary_expr};
use crate::datafusion::prelude::{JoinType, cast, col, lit, try_cast};

const LONG: &str =
    "0, 1, -1, 2, 40, 2147483647, -2147483648, 9223372036854775807, -9223372036854775808";
const INT: &str = "0, 1, -1, 40, 2147483647, -2147483648";
/// In each unit, the last two are within a day of the ends of the calendar.
const SECONDS: &str =
    "0, -1, 9223372036854775807, -9223372036854775808, 8210266876799, -8334601228800";
const MICROS: &str =
    "0, -1, 9223372036854775807, -9223372036854775808, 8210266876799000000, -8334601228800000000";
const TEXT: &str = "'', 'a', 'İßǅ😀', '(', '%Q', '%Y', 'day', 'year', 'epoch', '+14:00', '2262-04-12', '9999999999 years', 'hex'";

/// Each type, and values at its edges.
const EDGES: [(&str, &str); 20] = [
    ("Boolean", "true, false"),
    ("Int32", INT),
    ("Int64", LONG),
    ("UInt64", "0, 1, 18446744073709551615"),
    ("Float64", "'0', '-1', '0.5', 'NaN', 'inf', '-1.7e308', '5e-324'"),
    ("Decimal128(38, 10)", "'0', '-1', '0.0000000001', '9999999999999999999999999999.9'"),
    ("Utf8", TEXT),
    ("Binary", "X'', X'ff00'"),
    ("Date32", INT),
    ("Date64", SECONDS),
    ("Time64(Nanosecond)", LONG),
    ("Timestamp(Second, None)", SECONDS),
    ("Timestamp(Nanosecond, None)", LONG),
    ("Timestamp(Second, Some(\"-12:00\"))", SECONDS),
    ("Timestamp(Microsecond, Some(\"+14:00\"))", MICROS),
    ("Timestamp(Nanosecond, Some(\"Europe/Paris\"))", LONG),
    ("Duration(Second)", SECONDS),
    (
        "Interval(MonthDayNano)",
        "'0 days', '1 day', '1 month', '-2147483648 months', '2147483647 days'",
    ),
    ("List(Int64)", "[], [1,NULL], [9223372036854775807,-9223372036854775807]"),
    ("List(List(Int64))", "[], [[]], [[1],[1,2]], [NULL,[1]]"),
];

/// These are never run early, and some would take all the memory there is.
const PINNED: [&str; 7] =
    ["repeat", "lpad", "rpad", "range", "generate_series", "array_repeat", "array_resize"];

async fn edge_columns(session: &Session) -> Vec<ArrayRef> {
    let mut columns = Vec::new();
    for (data_type, values) in EDGES {
        let data_type: DataType = data_type.parse().unwrap();
        let is_count = [LONG, INT, SECONDS, MICROS].contains(&values);
        let written = match data_type.primitive_width() {
            _ if !is_count => data_type.to_string(),
            Some(4) => "Int32".to_owned(),
            _ => "Int64".to_owned(),
        };
        let rows = values.split(", ").chain(["NULL"]);
        let rows: Vec<_> =
            rows.map(|v| format!("SELECT arrow_cast({v}, '{written}') AS v")).collect();
        let batches = session.batches(&rows.join(" UNION ALL ")).await.unwrap();
        let data = concat_batches(&batches[0].schema(), &batches).unwrap().column(0).to_data();
        columns.push(make_array(data.into_builder().data_type(data_type).build().unwrap()));
    }
    columns
}

/// Every combination of the values of `columns`, as `c0`, `c1` and so on, and an `id`.
fn combinations(columns: &[&ArrayRef]) -> RecordBatch {
    let rows: usize = columns.iter().map(|column| column.len()).product();
    let mut stride = 1;
    let spread = columns.iter().enumerate().map(|(n, column)| {
        let positions = (0..rows).map(|row| (row / stride % column.len()) as u64);
        let spread = take(column, &UInt64Array::from_iter_values(positions), None).unwrap();
        stride *= column.len();
        (format!("c{n}"), spread, true)
    });
    let ids = Arc::new(Int64Array::from_iter_values(0..rows as i64)) as ArrayRef;
    RecordBatch::try_from_iter_with_nullable(spread.chain([("id".to_owned(), ids, false)])).unwrap()
}

/// The rows of `batch` on which `expr` panics, and whether it fails in any way. Each row runs alone,
/// since an error would hide the rest.
fn panicking_rows(session: &Session, expr: &Expr, batch: &RecordBatch) -> (Vec<RecordBatch>, bool) {
    let schema = DFSchema::try_from(batch.schema()).unwrap();
    let plan = || session.ctx.create_physical_expr(expr.clone(), &schema);
    let Ok(Ok(physical)) = catch_unwind(AssertUnwindSafe(plan)) else { return (Vec::new(), false) };
    let succeeds =
        |rows: &RecordBatch| catch_unwind(AssertUnwindSafe(|| physical.evaluate(rows).is_ok()));
    if succeeds(batch).unwrap_or_default() {
        return (Vec::new(), false);
    }
    let rows = (0..batch.num_rows()).map(|row| batch.slice(row, 1));
    let outcomes: Vec<_> = rows.map(|row| (succeeds(&row).ok(), row)).collect();
    // One that fails on every row has the wrong types.
    let depends_on_the_row = outcomes.iter().any(|(outcome, _)| *outcome == Some(true));
    (
        outcomes
            .into_iter()
            .filter_map(|(outcome, row)| outcome.is_none().then_some(row))
            .collect(),
        depends_on_the_row,
    )
}

/// Whether the extension takes it that `expr` can fail.
async fn is_guarded(session: &Session, expr: &Expr, batch: &RecordBatch) -> bool {
    let guarded = col("id").gt(lit(0_i64)).and(expr.clone().is_null());
    let frame = session.ctx.read_batch(batch.clone()).unwrap().filter(guarded).unwrap();
    let plan =
        AssertUnwindSafe(frame.explain(false, false).unwrap().to_string()).catch_unwind().await;
    !matches!(plan, Ok(Ok(plan)) if !plan.contains("barrier="))
}

/// Whether `expr` stays off `rows` behind a costlier guard, and their panic is caught below a join.
async fn is_kept_from(session: &Session, expr: &Expr, rows: &[RecordBatch]) -> bool {
    let table =
        || session.ctx.read_batch(concat_batches(&rows[0].schema(), rows).unwrap()).unwrap();
    let never = |id: &str| cast(col(id), DataType::Utf8).like(lit("%x%"));
    let condition = || expr.clone().is_null();
    let beside = table().filter(never("id").and(condition())).unwrap();
    let plan = beside.clone().explain(false, false).unwrap().to_string().await.unwrap();

    let other = table().select([col("id").alias("other")]).unwrap();
    let joined = table().join(other, JoinType::Inner, &["id"], &["other"], None).unwrap();
    // The guard reads both tables, so it does not empty either.
    let guard = (col("id") + col("other")).lt(lit(0_i64));
    let above = joined.filter(guard.and(condition())).unwrap();
    plan.contains("barrier=pinned")
        && matches!(AssertUnwindSafe(above.collect()).catch_unwind().await, Ok(Ok(_)))
}

fn is_taken_as_it_is(function: &ScalarUDF, arguments: &[&ArrayRef]) -> bool {
    let types = || arguments.iter().map(|column| column.data_type());
    let is_common = |t: &&DataType| matches!(t, DataType::Int32 | DataType::Int64 | DataType::Utf8);
    // Three different types would be too many to try, apart from an interval and two times.
    let rare: HashSet<_> = types().filter(|t| !is_common(t)).collect();
    if arguments.len() == 3 && rare.len() > if types().all(DataType::is_temporal) { 2 } else { 1 } {
        return false;
    }
    let fields: Vec<_> = types().map(|t| Arc::new(Field::new("", t.clone(), true))).collect();
    let is_same =
        |(new, old): (&DataType, &DataType)| new == old || (new.is_string() && old.is_string());
    let is_as_given = |coerced: Vec<Arc<Field>>| {
        coerced.iter().map(|field| field.data_type()).zip(types()).all(is_same)
    };
    let coerce = || fields_with_udf(&fields, function).is_ok_and(is_as_given);
    catch_unwind(AssertUnwindSafe(coerce)).unwrap_or_default()
}

/// The lists of up to three columns that `function` takes as they are.
fn signatures<'c>(function: &ScalarUDF, columns: &'c [ArrayRef]) -> Vec<Vec<&'c ArrayRef>> {
    let (mut lists, mut taken) = (vec![Vec::new()], Vec::new());
    for _ in 0..3 {
        lists = lists
            .iter()
            .flat_map(|list| columns.iter().map(move |c| [&list[..], &[c]].concat()))
            .collect();
        let fits = |list: &&Vec<&ArrayRef>| is_taken_as_it_is(function, list);
        let fitting: Vec<_> = lists.iter().filter(fits).cloned().collect();
        // One that takes anything, such as `make_array`, does not look at the values.
        if fitting.len() < 100 {
            taken.extend(fitting);
        }
    }
    taken
}

/// Calls of `function` on columns, and with its first or last argument a constant.
fn calls(function: &ScalarUDF, arguments: &[&ArrayRef]) -> Vec<Expr> {
    let columns: Vec<Expr> = (0..arguments.len()).map(|n| col(format!("c{n}"))).collect();
    let mut calls = vec![function.call(columns.clone())];
    for position in
        BTreeSet::from([0, arguments.len() - 1]).into_iter().filter(|_| arguments.len() > 1)
    {
        let column = arguments[position];
        for row in (0..column.len()).filter(|_| !column.data_type().is_nested()) {
            let mut operands = columns.clone();
            operands[position] = lit(ScalarValue::try_from_array(column, row).unwrap());
            calls.push(function.call(operands));
        }
    }
    calls
}

/// Describes those of `exprs` that do worse than the extension expects, and counts those that panic.
async fn escapes(
    session: &Session,
    exprs: Vec<Expr>,
    columns: &[&ArrayRef],
) -> (Vec<String>, usize) {
    let (batch, mut escapes, mut count) = (combinations(columns), Vec::new(), 0);
    for expr in exprs {
        let (rows, can_fail) = panicking_rows(session, &expr, &batch);
        count += usize::from(!rows.is_empty());
        let fault = if !rows.is_empty() && !is_kept_from(session, &expr, &rows).await {
            "panics ahead of its guard"
        } else if can_fail && !is_guarded(session, &expr, &batch).await {
            "can fail"
        } else {
            continue;
        };
        let types: Vec<_> = columns.iter().map(|column| column.data_type().to_string()).collect();
        escapes.push(format!("{expr} {fault}, on {types:?}"));
    }
    (escapes, count)
}

#[tokio::test]
async fn no_function_panics_ahead_of_its_guard() {
    let session = Session::new();
    let (columns, state) = (edge_columns(&session).await, session.ctx.state());
    let (mut all, mut count) = (Vec::new(), 0);
    for (name, function) in state.scalar_functions() {
        if name != function.name()
            || name.starts_with("short_circuit")
            || PINNED.contains(&function.name())
        {
            continue;
        }
        for arguments in signatures(function, &columns) {
            let (found, panicking) =
                escapes(&session, calls(function, &arguments), &arguments).await;
            all.extend(found);
            count += panicking;
        }
    }
    assert!(all.is_empty(), "{}", all.join("\n"));
    assert!(count > 0, "nothing panics any more, or the search is broken");
}

#[tokio::test]
async fn no_cast_or_operator_panics_ahead_of_its_guard() {
    use Operator::*;
    let session = Session::new();
    let columns = edge_columns(&session).await;
    let (mut all, mut count) = (Vec::new(), 0);
    for (left, right) in
        columns.iter().flat_map(|left| columns.iter().map(move |right| (left, right)))
    {
        let to = right.data_type();
        let operations =
            [Plus, Minus, Multiply, Divide, Modulo].map(|op| binary_expr(col("c0"), op, col("c1")));
        let casts = [cast(col("c0"), to.clone()), try_cast(col("c0"), to.clone())];
        let (found, panicking) =
            escapes(&session, casts.into_iter().chain(operations).collect(), &[left, right]).await;
        all.extend(found);
        count += panicking;
    }
    assert!(all.is_empty(), "{}", all.join("\n"));
    assert!(count > 0, "nothing panics any more, or the search is broken");
}

/// TRY_CAST is the quick way to the same, but not between all types.
#[tokio::test]
async fn try_of_a_cast_is_null_exactly_where_the_cast_fails() {
    let session = Session::new();
    let columns = edge_columns(&session).await;
    let try_of = session.ctx.state().scalar_functions()["try"].clone();
    let (mut wrong, mut compared) = (Vec::new(), 0);
    for (from, to) in columns.iter().flat_map(|a| columns.iter().map(move |b| (a, b.data_type()))) {
        let (batch, strict) = (combinations(&[from]), cast(col("c0"), to.clone()));
        let schema = DFSchema::try_from(batch.schema()).unwrap();
        let Ok(physical) = session.ctx.create_physical_expr(strict.clone(), &schema) else {
            continue;
        };
        // Where Arrow's own arithmetic overflows, a release build and a debug build differ.
        let on_row =
            |row| catch_unwind(AssertUnwindSafe(|| physical.evaluate(&batch.slice(row, 1))));
        let expected: Vec<_> = (0..batch.num_rows()).map(|row| on_row(row).ok()?.ok()).collect();
        if expected.iter().all(Option::is_none) {
            continue;
        }
        let frame = session.ctx.read_batch(batch.clone()).unwrap();
        let tried = frame.select([try_of.call(vec![strict])]).unwrap().collect().await;
        let tried = tried.unwrap_or_else(|error| panic!("{} to {to}: {error}", from.data_type()));
        for (row, expected) in expected.into_iter().enumerate() {
            let actual = tried[0].column(0).slice(row, 1);
            // The ends of the calendar fail a day early.
            let is_far =
                from.data_type().is_temporal() && (4..6).contains(&row) && actual.is_null(0);
            compared += 1;
            if !expected
                .map_or(actual.is_null(0), |value| is_far || *value.to_array(1).unwrap() == *actual)
            {
                wrong.push(format!("row {row} of {} to {to}", from.data_type()));
            }
        }
    }
    assert!(wrong.is_empty() && compared > 1000, "{}", wrong.join("\n"));
}
