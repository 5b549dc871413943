//! Puts the guards within one expression beyond the optimizer's reach.
//!
//! ```text
//! x = 0 OR f(x)                ->   short_circuit('or(_, _)', () -> x = 0, () -> f(x))
//! coalesce(f(a), 10 / x)       ->   short_circuit_coalesce(() -> f(a), () -> 10 / x)
//! ```

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, HashSet, Result};
use datafusion_expr::expr::ScalarFunction;
use datafusion_expr::simplify::ExprSimplifyResult;
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{Case, Expr, ExprSchemable, Operator, lit};
use recursive::recursive;

use super::Sealer;
use super::conditions::with_common_guards_first;
use super::conjuncts::{Conjunct, Role, is_correlated_key, is_prefilter, is_subquery};
use super::normal_form::without_constants;
use crate::classify::Classifier;
use crate::functions::{Carrier, Marker};
use crate::guard::simplify::{self, unused_values};
use crate::rewrite::logical::{
    contains, is_async_call, is_coalesce, is_constant, is_junction, is_ours,
};
use crate::tree::{Context, Tree};

/// Whether sealing could change `expr`. Most expressions stop here.
pub(crate) fn is_concerned(expr: &Expr, classifier: Classifier, schema: &DFSchema) -> bool {
    let is_sealed = |node: &Expr| is_ours(node) && Marker::of_call(node) != Some(Marker::Opaque);
    if contains(expr, |node| is_sealed(node) || is_coalesce(node)) {
        return true;
    }
    let properties = classifier.logical(expr, schema);
    let has_lambda = || contains(expr, |node| matches!(node, Expr::Lambda(_)));
    properties.leaves_a_trace()
        || (properties.can_fail && (unused_values::may_have_some(expr, schema) || has_lambda()))
}

/// Whether `expr` is operators alone and divides by a column, which no simplifying makes safe.
fn is_plain_division(expr: &Expr) -> bool {
    let is_plain = |node: &Expr| {
        matches!(node, Expr::Column(_) | Expr::Literal(..) | Expr::Cast(_) | Expr::BinaryExpr(_))
    };
    let divides_by_column = |node: &Expr| {
        matches!(node, Expr::BinaryExpr(e)
            if matches!(e.op, Operator::Divide | Operator::Modulo) && e.right.any_column_refs())
    };
    contains(expr, divides_by_column) && !contains(expr, |node| !is_plain(node))
}

impl Sealer<'_> {
    #[recursive]
    pub(crate) fn seal(&self, expr: Expr, context: Context) -> Result<Expr> {
        if is_junction(&expr) {
            if self.properties(&expr).leaves_a_trace() {
                return Ok(self.tree(expr, context)?.close(self.classifier, self.schema()));
            }
            return self.leaves(expr);
        }
        match expr {
            Expr::Case(case) if case.expr.is_none() => self.case(case),
            Expr::ScalarFunction(call) if call.func.short_circuits() => self.conditional(call),
            Expr::AggregateFunction(mut call) => {
                let filter = self.condition(call.params.filter.take())?;
                let mut sealed = self.children(Expr::AggregateFunction(call))?;
                if let Expr::AggregateFunction(call) = &mut sealed {
                    call.params.filter = filter;
                }
                Ok(sealed)
            }
            Expr::WindowFunction(mut call) => {
                let filter = self.condition(call.params.filter.take())?;
                let mut sealed = self.children(Expr::WindowFunction(call))?;
                if let Expr::WindowFunction(call) = &mut sealed {
                    call.params.filter = filter;
                }
                Ok(sealed)
            }
            // No physical rule reaches into a lambda of the user's.
            Expr::Lambda(ref lambda) if !lambda.params.is_empty() => {
                Sealer { classifier: self.classifier.pinning_errors(), ..*self }.children(expr)
            }
            other if is_correlated_key(&other) => {
                unused_values::with_bare_casts(self.children(other)?)
            }
            other => self.children(other),
        }
    }

    /// Seals within the arguments of a `junction` that keeps its own shape.
    #[recursive]
    fn leaves(&self, junction: Expr) -> Result<Expr> {
        let part = |part: Expr| match is_junction(&part) {
            true => self.leaves(part),
            false => self.seal(part, Context::Value),
        };
        junction.map_children(|child| part(child).map(Transformed::yes)).data()
    }

    /// Opens `expr` and seals each of its leaves.
    pub(crate) fn tree(&self, expr: Expr, context: Context) -> Result<Tree<Expr>> {
        // A leaf is simplified now, since that may leave nothing in it to seal, as with a constant
        // or an unwrapped cast. Once sealed, it would be hidden from pruning.
        let is_from_a_pass = |node: &Expr| {
            Carrier::of(node).is_some_and(Carrier::is_junction) && !contains(node, is_subquery)
        };
        let is_new = !contains(&expr, is_from_a_pass) && !is_prefilter(&expr);
        let tree = Tree::open(expr, context).try_map(&mut |leaf| {
            let leaf = self.seal(leaf, Context::Value)?;
            let is_settled = || is_plain_division(&leaf) || self.properties(&leaf).is_traceless();
            if leaf.as_literal().is_some() || (!is_constant(&leaf) && (!is_new || is_settled())) {
                return Ok(leaf);
            }
            // DataFusion's own pass will report the error, in its own words.
            let simplified = simplify::expression(leaf.clone(), self.classifier, self.context);
            // The simplifier turns some functions into casts, and the cast of a dictionary must not
            // see unused values.
            let compact =
                |leaf| unused_values::compact_within(leaf, self.classifier, self.schema());
            simplified.map_or(Ok(leaf), compact)
        })?;
        let tree = tree.try_map(&mut |leaf| match is_correlated_key(&leaf) {
            true => unused_values::with_bare_casts(leaf),
            false => Ok(leaf),
        })?;
        let mut tree = tree.flatten(context);
        // In a SELECT list, dropping a NULL or a lone argument's AND could change the column's type.
        if context == Context::Truth && tree.leaves().any(|leaf| leaf.as_literal().is_some()) {
            tree = without_constants(tree, context).flatten(context);
        }
        let tree = self.with_lazy_conditions(tree, context)?.flatten(context);
        Ok(if context == Context::Truth { with_common_guards_first(tree, self) } else { tree })
    }

    fn children(&self, expr: Expr) -> Result<Expr> {
        let expr =
            expr.map_children(|child| self.seal(child, Context::Value).map(Transformed::yes))?.data;
        let expr = unused_values::without_hidden_fields(
            expr,
            self.is_in_memory,
            self.classifier,
            self.schema(),
        )?;
        unused_values::compact_for(expr, self.classifier, self.schema())
    }

    fn condition(&self, condition: Option<Box<Expr>>) -> Result<Option<Box<Expr>>> {
        let Some(condition) = condition else { return Ok(None) };
        let sealed = self.seal(*condition, Context::Truth)?;
        // An async call cannot stand in a carrier. IS TRUE records instead that only truth matters,
        // in case the condition moves to a projection.
        let is_unsealed = is_junction(&sealed) && contains(&sealed, is_async_call);
        Ok(Some(Box::new(if is_unsealed { sealed.is_true() } else { sealed })))
    }

    fn case(&self, case: Case) -> Result<Expr> {
        // DataFusion infers from the conditions that a value is not NULL, but not through our calls.
        let gets_our_calls = case.when_then_expr.iter().any(|(when, then)| {
            is_junction(when) || unused_values::may_have_some(then, self.schema())
        });
        let is_never_null =
            gets_our_calls && Expr::Case(case.clone()).nullable(self.schema()).is_ok_and(|is| !is);

        let is_boolean_and_fallible =
            case.when_then_expr.iter().any(|(_, then)| {
                then.get_type(self.schema()).is_ok_and(|t| t == DataType::Boolean)
            }) && self.properties(&Expr::Case(case.clone())).can_fail;
        let value = |value: Box<Expr>| self.seal(*value, Context::Value).map(Box::new);
        let branches = case
            .when_then_expr
            .into_iter()
            .map(|(when, then)| Ok((Box::new(self.seal(*when, Context::Truth)?), value(then)?)));
        // DataFusion 55 takes a Boolean CASE apart, unless it has an operand.
        let must_stay_whole = self.classifier.pins_errors() && is_boolean_and_fallible;
        let sealed = Expr::Case(Case::new(
            must_stay_whole.then(|| Box::new(lit(true))),
            branches.collect::<Result<_>>()?,
            case.else_expr.map(value).transpose()?,
        ));
        Ok(if is_never_null && sealed.nullable(self.schema())? {
            Marker::NotNull.call(sealed)
        } else {
            sealed
        })
    }

    /// `if`, `nvl2`, COALESCE and their like, which the simplifier would lower to a CASE and
    /// take apart in one go.
    fn conditional(&self, call: ScalarFunction) -> Result<Expr> {
        let expr = Expr::ScalarFunction(call.clone());
        if is_coalesce(&expr) {
            return self.coalesce(call);
        }
        if self.properties(&expr).leaves_a_trace()
            && let Ok(ExprSimplifyResult::Simplified(case @ Expr::Case(_))) =
                call.func.simplify(call.args, self.context)
        {
            return self.seal(case, Context::Value);
        }
        self.children(expr)
    }

    /// A COALESCE as a carrier, if that saves work. The CASE that DataFusion makes of it has each
    /// argument but the last twice.
    fn coalesce(&self, call: ScalarFunction) -> Result<Expr> {
        let ScalarFunction { func, args } = call;
        let args = args.into_iter().map(|argument| {
            let folded = is_constant(&argument).then(|| {
                simplify::expression(argument.clone(), self.classifier, self.context).ok()
            });
            self.seal(folded.flatten().unwrap_or(argument), Context::Value)
        });
        let mut args = args.collect::<Result<Vec<_>>>()?;
        let plain = func.call(args.clone());
        // The simplifier drops what follows an argument that is never NULL.
        let is_never_null = |argument: &Expr| argument.nullable(self.schema()).is_ok_and(|is| !is);
        args.truncate(args.iter().position(is_never_null).map_or(usize::MAX, |last| last + 1));
        let (Some((last, others)), Ok(data_type)) =
            (args.split_last(), plain.get_type(self.schema()))
        else {
            return Ok(plain);
        };
        if others.is_empty() {
            return last.clone().cast_to(&data_type, self.schema());
        }

        let is_worth_it = others.iter().any(|argument| !self.properties(argument).is_trivial())
            || (data_type == DataType::Boolean && self.properties(last).leaves_a_trace());
        // DataFusion takes time exponential in the depth of nested lambdas to find their types.
        let is_carrier = |node: &Expr| Carrier::of(node) == Some(Carrier::Coalesce);
        let would_nest = data_type != DataType::Boolean
            && !others.iter().any(Expr::is_volatile)
            && args.iter().any(|argument| !is_carrier(argument) && contains(argument, is_carrier));
        if !is_worth_it || would_nest || data_type.is_null() || contains(&plain, is_async_call) {
            return Ok(plain);
        }
        let mut bodies = Vec::new();
        for argument in args {
            match argument {
                Expr::HigherOrderFunction(nested)
                    if Carrier::of(&argument) == Some(Carrier::Coalesce)
                        && argument.get_type(self.schema())? == data_type =>
                {
                    bodies.extend(Carrier::bodies(nested));
                }
                // PREPARE has not coerced them yet.
                other => bodies.push(other.cast_to(&data_type, self.schema())?),
            }
        }
        Ok(Carrier::Coalesce.call(bodies))
    }
}

/// The conjuncts of `predicate`, each sealed within. Those that an earlier pass has held are held
/// again.
pub(crate) fn sealed_conjuncts(predicate: Option<Expr>, sealer: &Sealer) -> Result<Vec<Conjunct>> {
    let Some(predicate) = predicate else { return Ok(Vec::new()) };
    let filters = sealer.filters();
    let has_a_held_part =
        |expr: &Expr| contains(expr, |node| Carrier::of(node) == Some(Carrier::Held));
    // What stands beside a held carrier, as a join's key does, is not held itself.
    let beside: Option<HashSet<Expr>> = has_a_held_part(&predicate).then(|| {
        split_conjunction(&predicate).into_iter().filter(|c| !has_a_held_part(c)).cloned().collect()
    });
    let mut is_behind_a_held_call = false;
    let conjuncts =
        sealer.tree(predicate, Context::Truth)?.into_conjuncts().into_iter().map(|tree| {
            let mut conjunct = filters.conjunct(tree.close(filters.classifier, filters.schema));
            let was_held = beside.as_ref().is_some_and(|beside| !beside.contains(&conjunct.expr));
            if was_held && conjunct.role == Role::Pinned {
                (conjunct.role, is_behind_a_held_call) = (Role::Held, true);
            } else if was_held && is_behind_a_held_call {
                // If it were not held too, it would be pushed below the call that guards it.
                conjunct.hold();
            }
            conjunct
        });
    Ok(conjuncts.collect())
}
