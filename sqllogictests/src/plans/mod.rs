//! Checks a query's plan: that its guards hold, that it is stock's if the query calls only built-ins,
//! and that it is nowhere worse than stock's in any case.

mod exceptions;
pub(crate) mod limits;
mod merits;
mod outline;
mod shapes;

use std::collections::BTreeSet;

use datafusion::common::{DataFusionError, Result};
use datafusion::dataframe::DataFrame;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use datafusion_short_circuit::verify_guards;

use self::merits::{Loss, Merits};
use self::outline::Outline;
use crate::session::cells;
use crate::{Excuse, Excuses};

/// The stock rule that makes a column of a repeated part.
pub(crate) const SHARING: &str = "common_sub_expression_eliminate";

/// What is wrong with the plan of the query in `sql`.
///
/// Nothing, if it has none or we cannot plan it: whoever runs the statement judges that error.
pub async fn faults(ctx: &SessionContext, sql: &str, excuses: &Excuses) -> Vec<String> {
    let mut state = ctx.state();
    let Some(plan) = state.create_logical_plan(sql).await.ok().and_then(query_in) else {
        return Vec::new();
    };
    // What a dynamic filter saves depends on timing.
    set(&mut state, "datafusion.optimizer.enable_dynamic_filter_pushdown", "false");
    let mut faults = match verify_guards(DataFrame::new(ctx.state(), plan.clone())).await {
        Ok(escapes) if escapes.is_empty() => escapes,
        Ok(escapes) => match limits::on_guards(&plan) {
            Some(excuse) => excused(excuse, excuses),
            None => escapes,
        },
        Err(DataFusionError::NotImplemented(why)) if why.ends_with("a condition that can fail") => {
            excused(Excuse::ProviderOrder, excuses)
        }
        Err(_) if state.create_physical_plan(&plan).await.is_err() => return Vec::new(),
        Err(error) => vec![format!("not verified: {error}")],
    };
    match difference(&state, &plan, excuses).await {
        Ok(found) => faults.extend(found.map(|found| format!("not stock's plan: {found}"))),
        Err(error) => faults.push(format!("not compared with stock: {error}")),
    }
    match losses(&state, &plan, excuses).await {
        Ok(losses) => {
            faults.extend(losses.iter().map(|loss| format!("worse than stock: {loss:?}")))
        }
        Err(error) => faults.push(format!("not compared with stock: {error}")),
    }
    faults
}

fn excused(excuse: Excuse, excuses: &Excuses) -> Vec<String> {
    excuses.note(excuse);
    Vec::new()
}

fn query_in(statement: LogicalPlan) -> Option<LogicalPlan> {
    use LogicalPlan::*;
    match statement {
        Explain(explain) => query_in(explain.plan.as_ref().clone()),
        Analyze(analyze) => query_in(analyze.input.as_ref().clone()),
        Ddl(_) | Dml(_) | Copy(_) | Statement(_) => None,
        query => Some(query),
    }
}

/// How the plan of a query that calls only built-ins differs from stock's, for no reason on the contract's list.
async fn difference(
    state: &SessionState,
    plan: &LogicalPlan,
    excuses: &Excuses,
) -> Result<Option<String>> {
    let mut disabled = state.clone();
    set(&mut disabled, "short_circuit.mode", "disable");
    let compare = async |plan: &LogicalPlan| match Outline::of(plan, &disabled).await {
        Ok(stock) => Ok(Outline::of(plan, state).await?.difference_to(&stock, excuses)),
        Err(_) => Result::<_>::Ok(None),
    };
    if shapes::any_part(plan, shapes::is_own_call) {
        return Ok(None);
    }
    let Some(found) = compare(plan).await? else { return Ok(None) };
    if let Some(apart) = with_branches_apart(state, plan)? {
        excuses.note(Excuse::SharedScan);
        return Box::pin(difference(&apart, plan, excuses)).await;
    }
    if shapes::any_part(plan, shapes::is_costly)
        && let Ok(stock) = Outline::of(plan, &without_rule(&disabled, SHARING)).await
        && Outline::of(plan, state).await?.difference_to(&stock, excuses).is_none()
    {
        excuses.note(Excuse::Repeated);
        return Ok(None);
    }
    for (used, rest) in exceptions::without_causes_of_differences(plan)? {
        if compare(&rest).await?.is_none() {
            used.into_iter().for_each(|excuse| excuses.note(excuse));
            return Ok(None);
        }
    }
    if is_corrected(plan, [state, &disabled], excuses).await {
        return Ok(None);
    }
    Ok(Some(found))
}

/// Whether the two sessions give other rows. Whoever runs the query judges which of them is right.
async fn is_corrected(
    plan: &LogicalPlan,
    [ours, stock]: [&SessionState; 2],
    excuses: &Excuses,
) -> bool {
    let rows = async |state: &SessionState| {
        let batches = DataFrame::new(state.clone(), plan.clone()).collect().await.ok()?;
        cells(&batches).ok().map(BTreeSet::from_iter)
    };
    let differ = rows(ours).await.zip(rows(stock).await).is_some_and(|(ours, stock)| ours != stock);
    if differ {
        excuses.note(Excuse::Corrected);
    }
    differ
}

/// `state` without the rule that gives the branches of a union one scan, if that is what it does to `plan`.
fn with_branches_apart(state: &SessionState, plan: &LogicalPlan) -> Result<Option<SessionState>> {
    let apart = without_rule(state, "short_circuit_share_scans");
    let scans = |state: &SessionState| {
        let nodes = shapes::nodes(&state.optimize(plan)?);
        Result::<_>::Ok(
            nodes.iter().filter(|node| matches!(node, LogicalPlan::TableScan(_))).count(),
        )
    };
    Ok((scans(state)? < scans(&apart)?).then_some(apart))
}

/// What stock's plan has and ours lacks, less what the contract's exceptions account for.
async fn losses(state: &SessionState, plan: &LogicalPlan, excuses: &Excuses) -> Result<Vec<Loss>> {
    let mut disabled = state.clone();
    set(&mut disabled, "short_circuit.mode", "disable");
    // No plan is worse than none.
    let Ok(stock) = Merits::of(plan, &disabled).await else { return Ok(Vec::new()) };
    let ours = Merits::of(plan, state).await?;
    let mut losses = ours.losses_to(&stock);
    if losses.iter().any(|loss| matches!(loss, Loss::NoFilterOn(_))) {
        let needed = merits::filtered_without_sharing(plan, &disabled)?;
        losses.retain(|loss| !matches!(loss, Loss::NoFilterOn(column) if !needed.contains(column)));
    }
    if losses.contains(&Loss::MoreScans)
        && shapes::any_part(plan, shapes::can_fail)
        && let Ok(unshared) = Merits::of(plan, &without_rule(&disabled, SHARING)).await
        && ours.scans <= unshared.scans
    {
        excuses.note(Excuse::Repeated);
        losses = ours.losses_to(&unshared);
    }
    let comparison =
        exceptions::Comparison { written: plan, ours: &ours, state, disabled: &disabled };
    let losses = comparison.unexcused(losses, excuses).await?;
    // A call of the tests' own would count the runs that this takes.
    let may_run = !losses.is_empty() && !shapes::any_part(plan, shapes::is_own_call);
    Ok(if may_run && is_corrected(plan, [state, &disabled], excuses).await {
        Vec::new()
    } else {
        losses
    })
}

pub(crate) fn without_rule(state: &SessionState, name: &str) -> SessionState {
    let mut rules = state.optimizers().to_vec();
    rules.retain(|rule| rule.name() != name);
    SessionStateBuilder::new_from_existing(state.clone()).with_optimizer_rules(rules).build()
}

fn set(state: &mut SessionState, key: &str, value: &str) {
    state.config_mut().options_mut().set(key, value).expect("a valid setting");
}
