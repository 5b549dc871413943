//! Each of our operators as a [`Body`], and back.

use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_physical_expr::PhysicalExprRef;

use super::body::{Body, JudgedInput, Positions};
use crate::exec::join_parts::JoinParts;
use crate::exec::{ErrorSources, JudgeOptions, JudgedJoinExec, MaskedCallExec};
use crate::tree::Tree;

pub(super) fn read_calls(
    body: &Body,
    leaves: Vec<PhysicalExprRef>,
    input: Arc<dyn ExecutionPlan>,
) -> Result<MaskedCallExec> {
    let Tree::Junction(_, mut outputs) = Tree::from_shape(&body.text, leaves)? else {
        return plan_err!("a MaskedCallExec has no list of expressions");
    };
    let predicate = (outputs.len() > body.columns.len()).then(|| outputs.remove(0));
    if outputs.len() != body.columns.len() {
        return plan_err!("a MaskedCallExec does not have one expression for each column");
    }
    let fields = body.columns.iter().map(Field::try_from).collect::<Result<Vec<_>, _>>()?;
    let columns = outputs.into_iter().zip(fields).collect();
    let calls = MaskedCallExec::try_new(input, predicate, columns, &body.config()?)?;
    Ok(calls.limited_to(body.fetch.map(|fetch| fetch as usize)))
}

pub(super) fn judged_join(JudgedJoinExec { join, options, .. }: &JudgedJoinExec) -> Body {
    let positions =
        |columns: &Vec<usize>| Positions { columns: columns.iter().map(|&i| i as u32).collect() };
    let inputs = options.sources.iter().map(|input| JudgedInput {
        keys: input.keys.iter().map(positions).collect(),
        marks: positions(&input.marks),
        tested: positions(&input.tested),
        is_unique: input.is_unique,
        can_fail_whole: input.can_fail_whole,
    });
    let all = JoinParts::of(join).map(|parts| parts.output()).unwrap_or_default();
    let output =
        options.output.iter().filter_map(|column| all.iter().position(|other| other == column));
    let output = output.map(|position| position as u32).collect();
    Body { inputs: inputs.collect(), output, raises: options.raises, ..Body::default() }
}

pub(super) fn read_judged_join(
    body: &Body,
    join: &Arc<dyn ExecutionPlan>,
) -> Result<JudgedJoinExec> {
    let damaged = || plan_datafusion_err!("a judged join does not fit its {}", join.name());
    let (parts, inputs) = (JoinParts::of(join).ok_or_else(damaged)?, join.children());
    let sources = |side: usize| {
        let (input, width) = (body.inputs.get(side)?, inputs[side].schema().fields().len());
        let columns = |p: &Positions| {
            p.columns.iter().map(|&i| Some(i as usize).filter(|&i| i < width)).collect()
        };
        let keys = input.keys.iter().map(columns).collect::<Option<_>>()?;
        Some(ErrorSources {
            keys,
            marks: columns(&input.marks)?,
            tested: columns(&input.tested)?,
            is_unique: input.is_unique,
            can_fail_whole: input.can_fail_whole,
        })
    };
    let (sources, all) =
        ([sources(0).ok_or_else(damaged)?, sources(1).ok_or_else(damaged)?], parts.output());
    let output = body.output.iter().map(|&i| all.get(i as usize).cloned().ok_or_else(damaged));
    let options =
        JudgeOptions { sources, output: output.collect::<Result<_>>()?, raises: body.raises };
    JudgedJoinExec::try_new(Arc::clone(join), options, &body.config()?)
}
