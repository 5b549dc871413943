//! Tells whether an operator's expressions would share work if they were in one program.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, HashMap, HashSet};
use datafusion_expr::{Expr, LogicalPlan, Operator};

use crate::classify::Classifier;
use crate::pattern::COMPARISONS_PER_PASS;
use crate::rewrite::logical::{contains, is_match, is_pattern_call};
use crate::rewrite::plan::{any_expression, input_schema};

/// Whether `plan` repeats an expensive call or tests a column more often than a pass or an index would take, counting
/// what the projections and the filter right below it do.
pub(super) fn has_work_in_common(plan: &LogicalPlan, classifier: Classifier) -> bool {
    let (mut seen, schema) = (Seen::default(), input_schema(plan));
    if seen.repeats_in(plan, classifier, &schema) {
        return true;
    }
    let mut below = plan.inputs().first().copied().filter(|_| !seen.is_empty());
    while let Some(node @ (LogicalPlan::Projection(_) | LogicalPlan::Filter(_))) = below {
        if any_expression(node, |expr| contains(expr, |part| seen.has(part))) {
            return true;
        }
        below = node.inputs().first().copied();
    }
    false
}

/// Whether `expr` has an expensive call or a test of a column, which another expression might
/// share.
pub(super) fn has_work(expr: &Expr, classifier: Classifier, schema: &DFSchema) -> bool {
    contains(expr, |node| {
        is_expensive_call(node, classifier, schema) || tested_column(node).is_some()
    })
}

#[derive(Default)]
struct Seen<'e> {
    calls: HashSet<&'e Expr>,
    /// For each column, its tests so far, counted in comparisons.
    tests: HashMap<&'e Column, usize>,
}

impl<'e> Seen<'e> {
    fn is_empty(&self) -> bool {
        self.calls.is_empty() && self.tests.is_empty()
    }

    fn has(&self, node: &Expr) -> bool {
        (may_be_expensive(node) && self.calls.contains(node))
            || tested_column(node).is_some_and(|(column, weight)| {
                self.tests.get(column).is_some_and(|tests| tests + weight > COMPARISONS_PER_PASS)
            })
    }

    fn repeats_in(
        &mut self,
        plan: &'e LogicalPlan,
        classifier: Classifier,
        schema: &DFSchema,
    ) -> bool {
        let exprs: Vec<&Expr> = match plan {
            LogicalPlan::Aggregate(node) => node.group_expr.iter().chain(&node.aggr_expr).collect(),
            LogicalPlan::Window(node) => node.window_expr.iter().collect(),
            LogicalPlan::Sort(node) => node.expr.iter().map(|key| &key.expr).collect(),
            _ => Vec::new(),
        };
        let mut note = |node: &'e Expr| {
            if self.has(node) {
                return Ok(TreeNodeRecursion::Stop);
            }
            if let Some((column, weight)) = tested_column(node) {
                *self.tests.entry(column).or_default() += weight;
            }
            if is_expensive_call(node, classifier, schema) {
                self.calls.insert(node);
            }
            Ok(TreeNodeRecursion::Continue)
        };
        exprs.into_iter().any(|expr| matches!(expr.apply(&mut note), Ok(TreeNodeRecursion::Stop)))
    }
}

/// A first look that needs no types.
fn may_be_expensive(node: &Expr) -> bool {
    match node {
        Expr::BinaryExpr(e) => e.op == Operator::StringConcat || is_match(e.op),
        Expr::ScalarFunction(_) | Expr::HigherOrderFunction(_) | Expr::Like(_) => true,
        Expr::Cast(_) | Expr::TryCast(_) => true,
        _ => false,
    }
}

fn is_expensive_call(node: &Expr, classifier: Classifier, schema: &DFSchema) -> bool {
    may_be_expensive(node) && {
        let properties = classifier.logical_node(node, schema);
        properties.expensive && !properties.is_volatile() && node.any_column_refs()
    }
}

/// The column that `node` tests against a constant, and how many comparisons that test is worth. A
/// pattern counts so that two of them are worth a scan in common.
fn tested_column(node: &Expr) -> Option<(&Column, usize)> {
    const PATTERN: usize = COMPARISONS_PER_PASS / 2 + 1;
    let (mut subject, constant, weight): (&Expr, &Expr, usize) = match node {
        Expr::Like(like) => (&like.expr, &like.pattern, PATTERN),
        Expr::BinaryExpr(e) if is_match(e.op) => (&e.left, &e.right, PATTERN),
        Expr::BinaryExpr(e) if e.op.supports_propagation() => (&e.left, &e.right, 1),
        Expr::InList(list) => (&list.expr, list.list.first()?, 1),
        // Calls for the fields of one JSON document share a walk over it, so they count as
        // patterns.
        Expr::ScalarFunction(call)
            if is_pattern_call(call.name()) || call.name().starts_with("json_") =>
        {
            (call.args.first()?, call.args.get(1)?, PATTERN)
        }
        _ => return None,
    };
    constant.as_literal().filter(|constant| weight < PATTERN || constant.try_as_str().is_some())?;
    loop {
        subject = match subject {
            Expr::Column(column) => return Some((column, weight)),
            Expr::Alias(alias) => &alias.expr,
            Expr::Cast(cast) => &cast.expr,
            Expr::ScalarFunction(call) if matches!(call.name(), "lower" | "upper") => {
                call.args.first()?
            }
            _ => return None,
        };
    }
}
