//! The compiled evaluator against a row-at-a-time oracle.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion_expr::{ColumnarValue, Volatility, create_udf};
use datafusion_physical_expr::expressions::{Column, lit};
use datafusion_physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use fastrand::Rng;
use parking_lot::Mutex;

use super::Compiler;
use crate::config::{FunctionHint, Mode, Reorder, ShortCircuitOptions};
use crate::tree::{Context, Kind, Tree};

const ROWS: usize = 400;

/// A leaf's value on one row, or that it fails there.
type Cell = Result<Option<bool>, ()>;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Nature {
    Safe,
    Harmless,
    Pinned,
    Volatile,
    Constant,
}

#[derive(Debug, Clone)]
struct Leaf {
    nature: Nature,
    cells: Arc<Vec<Cell>>,
    seen: Arc<Mutex<Vec<usize>>>,
}

fn random_tree(rng: &mut Rng, depth: u8) -> Tree<Leaf> {
    if depth > 0 && rng.u8(..4) < 1 + depth {
        let kind = if rng.bool() { Kind::And } else { Kind::Or };
        let junction = Tree::Junction(
            kind,
            (0..rng.usize(2..5)).map(|_| random_tree(rng, depth - 1)).collect(),
        );
        return if rng.u8(..5) == 0 { Tree::Not(Box::new(junction)) } else { junction };
    }
    use Nature::*;
    let nature =
        [Safe, Safe, Safe, Harmless, Harmless, Harmless, Pinned, Pinned, Volatile, Constant]
            [rng.usize(..10)];
    let (true_rate, null_rate) = ([0, 1, 5, 9, 10][rng.usize(..5)], [0, 0, 2][rng.usize(..3)]);
    let mut cells: Vec<Cell> = (0..ROWS)
        .map(|_| Ok((rng.u8(..10) >= null_rate).then(|| rng.u8(..10) < true_rate)))
        .collect();
    match nature {
        Constant => cells = vec![cells[0]; ROWS],
        Safe => {}
        _ => (0..rng.usize(..3)).for_each(|_| cells[rng.usize(..ROWS)] = Err(())),
    }
    Tree::Leaf(Leaf { nature, cells: Arc::new(cells), seen: Arc::default() })
}

/// Evaluates one row as written, and notes the leaves that it reaches. If `is_lenient`, a failed
/// argument is saved by any other that decides the row.
fn oracle<'a>(
    tree: &'a Tree<Leaf>,
    row: usize,
    context: Context,
    is_lenient: bool,
    reached: &mut Vec<&'a Leaf>,
) -> Cell {
    match tree {
        Tree::Leaf(leaf) => {
            reached.push(leaf);
            leaf.cells[row]
        }
        Tree::Not(inner) => {
            Ok(oracle(inner, row, Context::Value, is_lenient, reached)?.map(|value| !value))
        }
        Tree::Junction(kind, arguments) => {
            let decisive = *kind == Kind::Or;
            let mut result = Ok(Some(!decisive));
            for argument in arguments {
                match oracle(argument, row, context, is_lenient, reached) {
                    Ok(Some(value)) if value == decisive => return Ok(Some(decisive)),
                    Ok(None) if !decisive && context == Context::Truth => return Ok(Some(false)),
                    Ok(None) => result = result.and(Ok(None)),
                    Ok(Some(_)) => {}
                    Err(()) if is_lenient => result = Err(()),
                    Err(()) => return Err(()),
                }
            }
            result
        }
    }
}

/// Compiles `tree` under random settings, hints and timings, and so in a random order.
fn compiled(
    tree: &Tree<Leaf>,
    context: Context,
    schema: &Schema,
    rng: &mut Rng,
) -> PhysicalExprRef {
    let mut options = ShortCircuitOptions::default();
    options.mode = [Mode::Enable, Mode::ForceEnable][rng.usize(..2)];
    options.reorder =
        [Reorder::Off, Reorder::Static, Reorder::Adaptive, Reorder::Speculative][rng.usize(..4)];
    let (now, noise) = (AtomicU64::new(0), Mutex::new(rng.fork()));
    options.set_clock(move || {
        Duration::from_nanos(now.fetch_add(1 << noise.lock().u8(..20), Relaxed))
    });

    let mut count = 0;
    let calls = tree.clone().try_map(&mut |leaf| {
        count += 1;
        let hint = if rng.bool() {
            FunctionHint::new().cheap()
        } else {
            FunctionHint::new().selectivity(rng.f64())
        };
        let hint = match leaf.nature {
            Nature::Constant => return Ok(lit(ScalarValue::Boolean(leaf.cells[0].unwrap()))),
            Nature::Safe => hint.cannot_fail(),
            Nature::Harmless | Nature::Volatile => hint.harmless(),
            Nature::Pinned => hint.pinned(),
        };
        options.declare(&format!("f{count}"), hint);
        call(&format!("f{count}"), leaf, schema)
    });
    let mut config = ConfigOptions::default();
    config.extensions.insert(options);
    Compiler::new(&config, schema).node(calls.unwrap().flatten(context)).unwrap()
}

fn call(name: &str, leaf: Leaf, schema: &Schema) -> Result<PhysicalExprRef> {
    let volatility =
        if leaf.nature == Nature::Volatile { Volatility::Volatile } else { Volatility::Immutable };
    let body = Arc::new(move |arguments: &[ColumnarValue]| {
        let ids = arguments[0].to_array(0)?;
        let rows: Vec<usize> =
            ids.as_primitive::<Int64Type>().values().iter().map(|&id| id as usize).collect();
        assert!(!rows.is_empty(), "an argument was evaluated on no rows");
        leaf.seen.lock().extend(&rows);
        // Sliced, so that the answer does not start at a byte's edge.
        let cells = [Ok(None); 3].into_iter().chain(rows.iter().map(|&row| leaf.cells[row]));
        let values = cells
            .collect::<Result<BooleanArray, ()>>()
            .map_err(|()| exec_datafusion_err!("bad row"))?;
        Ok(ColumnarValue::Array(Arc::new(values.slice(3, rows.len()))))
    });
    let function =
        Arc::new(create_udf(name, vec![DataType::Int64], DataType::Boolean, volatility, body));
    Ok(Arc::new(ScalarFunctionExpr::try_new(
        function,
        vec![Arc::new(Column::new("id", 0))],
        schema,
        Arc::default(),
    )?))
}

#[test]
fn every_order_agrees_with_the_oracle() {
    let schema = Arc::new(Schema::new(vec![Field::new("id", DataType::Int64, false)]));
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..ROWS as i64));
    let table = RecordBatch::try_new(Arc::clone(&schema), vec![ids]).unwrap();
    let (mut saved, mut failed) = (0, 0);

    for seed in 0..250 {
        let mut rng = Rng::with_seed(seed);
        let tree = random_tree(&mut rng, 3);
        let context = if rng.bool() { Context::Truth } else { Context::Value };
        let variants: Vec<_> =
            (0..4).map(|_| compiled(&tree, context, &schema, &mut rng)).collect();

        for _ in 0..10 {
            let len = [0, 1, 63, 64, 65, 200, 300][rng.usize(..7)];
            let start = rng.usize(..ROWS - len);
            let mut reached = vec![Vec::new(); ROWS];
            let mut read = |is_lenient| -> Result<Vec<_>, ()> {
                let visible = |value: Option<bool>| {
                    if context == Context::Truth { Some(value == Some(true)) } else { value }
                };
                reached.iter_mut().for_each(Vec::clear);
                (start..start + len)
                    .map(|row| {
                        oracle(&tree, row, context, is_lenient, &mut reached[row]).map(visible)
                    })
                    .collect()
            };
            let (lenient, strict) = (read(true), read(false));

            let mut outcomes = Vec::new();
            for expr in &variants {
                tree.leaves().for_each(|leaf| leaf.seen.lock().clear());
                let actual = expr.evaluate(&table.slice(start, len)).map(|value| {
                    let array = value.into_array(len).unwrap();
                    let visible = array
                        .as_boolean()
                        .iter()
                        .map(|v| if context == Context::Truth { v.or(Some(false)) } else { v });
                    visible.collect::<Vec<_>>()
                });
                match &actual {
                    Ok(values) => assert_eq!(Ok(values), lenient.as_ref(), "seed {seed}: {expr}"),
                    Err(error) => assert!(
                        strict.is_err() && error.to_string().contains("bad row"),
                        "seed {seed}: {error}"
                    ),
                }
                outcomes.push(actual.is_ok());

                for leaf in tree.leaves().filter(|_| strict.is_ok()) {
                    let reaches = |row: &usize| {
                        reached[*row].iter().any(|other| Arc::ptr_eq(&other.seen, &leaf.seen))
                    };
                    let seen = leaf.seen.lock();
                    match leaf.nature {
                        Nature::Volatile => assert_eq!(
                            *seen,
                            (0..ROWS).filter(reaches).collect::<Vec<_>>(),
                            "seed {seed}: {expr}"
                        ),
                        Nature::Pinned => assert!(seen.iter().all(reaches), "seed {seed}: {expr}"),
                        _ => {}
                    }
                }
            }
            assert!(
                outcomes.iter().all(|&ok| ok == outcomes[0]),
                "seed {seed}: the outcome depends on the order"
            );
            saved += usize::from(outcomes[0] && strict.is_err());
            failed += usize::from(!outcomes[0]);
        }
    }
    assert!(saved > 20 && failed > 20, "{saved} saved, {failed} failed");
}
