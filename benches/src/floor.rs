//! The floor: DataFusion's own kernels, on full batches of just the rows that the best order
//! needs, with nothing charged for finding or gathering those rows.

use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::{BatchCoalescer, filter_record_batch, not, prep_null_mask_filter};
use datafusion::common::DFSchema;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::split_binary;
use datafusion::logical_expr::{Expr, Operator};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExprRef;

use crate::engine::Engine;
use crate::report::Table;
use crate::report::Unit::{Milliseconds, Ratio};
use crate::tables::Tables;
use crate::workload::queries;
use crate::{Options, Result, race};

/// The best order is found anew for each part of the table, so that it follows a drift.
const PARTS: usize = 4;

enum Condition {
    /// An expression, and the columns that it reads.
    Kernel(PhysicalExprRef, Vec<usize>),
    Junction(Operator, Vec<Condition>),
}

pub async fn run(options: &Options) -> Result<()> {
    let tables = Tables::generate().await?;
    let stock = tables.in_memory(1)?;
    let ours = stock.extended()?;
    let columns = [("floor ms", Milliseconds), ("ours ms", Milliseconds), ("ours/floor", Ratio)];
    let mut table = Table::new("gain queries over the floor, 1 partition", &columns);
    for query in queries("gain", options)? {
        let batches = &tables.0[query.table()];
        let schema = Arc::new(DFSchema::try_from(batches[0].schema())?);
        let simplifier = ExprSimplifier::new(
            SimplifyContext::builder().with_schema(Arc::clone(&schema)).build(),
        );
        let expr =
            simplifier.coerce(stock.0.parse_sql_expr(query.condition(), &schema)?, &schema)?;
        let expr = simplifier.simplify(expr)?;

        let mut parts = Vec::new();
        for part in batches.chunks(batches.len().div_ceil(PARTS)) {
            let mut condition = Condition::of(&expr, &schema, &stock)?;
            condition.sort(&part[part.len() / 2])?;
            parts.push((condition, part));
        }
        let sql = query.as_written();
        let t = race::race(&query.name, 2, options.patience(), async |entrant| match entrant {
            0 => parts.iter().map(|(condition, part)| condition.time(part)).sum(),
            _ => Ok(ours.run(&sql).await?.0),
        });
        let t = t.await?;
        table.add(&query.name, &[t.median(0), t.median(1), t.ratio(1, 0)]);
    }
    table.with_geometric_mean().print();
    Ok(())
}

impl Condition {
    fn of(expr: &Expr, schema: &DFSchema, engine: &Engine) -> Result<Self> {
        if let Expr::BinaryExpr(binary) = expr
            && binary.op.is_logic_operator()
        {
            let arguments = split_binary(expr, binary.op)
                .into_iter()
                .map(|argument| Self::of(argument, schema, engine));
            return Ok(Self::Junction(binary.op, arguments.collect::<Result<_>>()?));
        }
        let columns: Vec<usize> =
            expr.column_refs().iter().filter_map(|c| schema.maybe_index_of_column(c)).collect();
        let narrow = DFSchema::try_from(schema.as_arrow().project(&columns)?)?;
        Ok(Self::Kernel(engine.0.create_physical_expr(expr.clone(), &narrow)?, columns))
    }

    /// Orders the arguments greedily, by time per decided row of `sample`.
    fn sort(&mut self, sample: &RecordBatch) -> Result<()> {
        let Self::Junction(op, arguments) = self else { return Ok(()) };
        let mut left = sample.clone();
        for place in 0..arguments.len() {
            let mut ranks = Vec::new();
            for argument in &mut arguments[place..] {
                argument.sort(&left)?;
                let decided = left.num_rows() - argument.undecided(*op, &left)?.num_rows();
                ranks.push(argument.time(std::slice::from_ref(&left))? / (decided + 1) as f64);
            }
            let best = (0..ranks.len()).min_by(|&a, &b| ranks[a].total_cmp(&ranks[b])).unwrap_or(0);
            arguments.swap(place, place + best);
            left = arguments[place].undecided(*op, &left)?;
        }
        Ok(())
    }

    fn time(&self, batches: &[RecordBatch]) -> Result<f64> {
        match self {
            Self::Kernel(kernel, columns) => {
                let batches = batches.iter().map(|batch| Ok(batch.project(columns)?));
                let batches = full_batches(batches.collect::<Result<_>>()?)?;
                let start = Instant::now();
                batches.iter().try_for_each(|batch| kernel.evaluate(batch).map(drop))?;
                Ok(start.elapsed().as_secs_f64())
            }
            Self::Junction(op, arguments) => {
                let (mut left, mut seconds) = (batches.to_vec(), 0.0);
                for (place, argument) in arguments.iter().enumerate() {
                    seconds += argument.time(&left)?;
                    if place + 1 < arguments.len() {
                        left = left
                            .iter()
                            .map(|batch| argument.undecided(*op, batch))
                            .collect::<Result<_>>()?;
                    }
                }
                Ok(seconds)
            }
        }
    }

    fn undecided(&self, op: Operator, batch: &RecordBatch) -> Result<RecordBatch> {
        let is_true = self.is_true(batch)?;
        Ok(filter_record_batch(batch, &if op == Operator::And { is_true } else { not(&is_true)? })?)
    }

    fn is_true(&self, batch: &RecordBatch) -> Result<BooleanArray> {
        match self {
            Self::Kernel(kernel, columns) => {
                let answer =
                    kernel.evaluate(&batch.project(columns)?)?.into_array(batch.num_rows())?;
                let answer = answer.as_boolean();
                Ok(if answer.iter().any(|value| value.is_none()) {
                    prep_null_mask_filter(answer)
                } else {
                    answer.clone()
                })
            }
            Self::Junction(op, arguments) => {
                let mut bits = arguments[0].is_true(batch)?.into_parts().0;
                for argument in &arguments[1..] {
                    let more = argument.is_true(batch)?.into_parts().0;
                    bits = if *op == Operator::And { &bits & &more } else { &bits | &more };
                }
                Ok(BooleanArray::new(bits, None))
            }
        }
    }
}

fn full_batches(batches: Vec<RecordBatch>) -> Result<Vec<RecordBatch>> {
    // Joining batches would join their dictionaries too, and copy what is already full.
    let is_dictionary =
        |batch: &RecordBatch| batch.columns().iter().any(|c| c.as_any_dictionary_opt().is_some());
    if batches.iter().all(|batch| batch.num_rows() > 2048 || is_dictionary(batch)) {
        return Ok(batches);
    }
    let mut coalescer = BatchCoalescer::new(batches[0].schema(), 8192);
    batches.into_iter().try_for_each(|batch| coalescer.push_batch(batch))?;
    coalescer.finish_buffered_batch()?;
    Ok(std::iter::from_fn(|| coalescer.next_completed_batch()).collect())
}
