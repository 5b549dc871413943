//! Keeps DataFusion from moving a call below its guards.
//!
//! A function may ask to be evaluated next to the scan, as the JSON functions do. Two stock rules
//! then compute it for every row. While they run, such a call wears a disguise that asks for nothing.
//!
//! ```text
//! Stock                                     Ours
//! Filter: id < 9 AND value > 1              Filter: id < 9 AND json_get_int(doc, 'n') > 1
//!   Projection: json_get_int(doc, 'n')
//! ```

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, Result};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion_expr::expr::ScalarFunction;
use datafusion_expr::{
    ColumnarValue, Expr, Join, LogicalPlan, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature,
};

use super::hidden::{hidden_in, hide};
use crate::classify::Classifier;
#[cfg(feature = "datafusion-55")]
use crate::compat::padded_fields::pads_a_field;
use crate::rewrite::logical::{contains, is_junction, is_leaf_call};
use crate::rewrite::plan::{
    any_expression, has_guard, has_limit, input_schema, reads_only, where_needed,
};

const STOCK_RULES: [&str; 2] = ["extract_leaf_expressions", "push_down_leaf_projections"];

/// The two rules that go around the stock ones.
#[derive(Debug)]
pub(crate) enum LeafCalls {
    Disguise,
    Reveal,
}

impl LeafCalls {
    pub(crate) fn insert_into(rules: &mut Vec<Arc<dyn OptimizerRule + Send + Sync>>) {
        let mut places = (0..rules.len()).filter(|&i| STOCK_RULES.contains(&rules[i].name()));
        if let Some(first) = places.next() {
            let last = places.next_back().unwrap_or(first);
            rules.insert(last + 1, Arc::new(Self::Reveal));
            rules.insert(first, Arc::new(Self::Disguise));
        }
    }
}

impl OptimizerRule for LeafCalls {
    fn name(&self) -> &str {
        match self {
            Self::Disguise => "short_circuit_disguise_leaf_calls",
            Self::Reveal => "short_circuit_reveal_leaf_calls",
        }
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let options = config.options();
        let classifier = Classifier::of(&options);
        let has = |node: &LogicalPlan, is_wanted: fn(&Expr) -> bool| {
            any_expression(node, |expr| contains(expr, is_wanted))
        };
        match self {
            _ if classifier.options.is_disabled() => Ok(Transformed::no(plan)),
            Self::Disguise => {
                where_needed(plan, &|node| has(node, is_leaf_call) || pads_a_field(node), &|node| {
                    match pads_a_field(&node) {
                        true => Ok(hide(node)),
                        false => disguise_guarded_calls(node, classifier),
                    }
                })
            }
            Self::Reveal => where_needed(
                plan,
                &|node| has(node, |e| disguised_function(e).is_some()) || hidden_in(node).is_some(),
                &|node| match hidden_in(&node) {
                    Some(part) => self.rewrite(part.clone(), config).data(),
                    None => node.map_expressions(|e| e.transform_up(|e| Ok(revealed(e)))).data(),
                },
            ),
        }
    }
}

#[cfg(feature = "datafusion-56")]
fn pads_a_field(_: &LogicalPlan) -> bool {
    false
}

fn disguise_guarded_calls(plan: LogicalPlan, classifier: Classifier) -> Result<LogicalPlan> {
    let schema = input_schema(&plan);
    let is_filtered = plan.inputs().into_iter().any(|input| has_guard(input) || has_limit(input));
    // A guard may keep a subquery's condition in its join. The join's mark takes its qualifier from the
    // subquery's columns, and an added one has none.
    let marked = match &plan {
        LogicalPlan::Join(join)
            if join.join_type == JoinType::LeftMark && !has_a_plain_key(join) =>
        {
            Some(Arc::clone(join.right.schema()))
        }
        _ => None,
    };
    #[cfg(feature = "datafusion-55")]
    let is_shadowed = crate::compat::shadowed_columns::has_one(&plan);
    #[cfg(feature = "datafusion-56")]
    let is_shadowed = false;
    let is_a_filter = matches!(plan, LogicalPlan::Filter(_));
    let disguised = plan.map_expressions(|expr| {
        let is_conditional = contains(&expr, |node| {
            is_junction(node) || matches!(node, Expr::Case(_) | Expr::Lambda(_))
        });
        let must_stay = |call: &Expr| {
            let properties = classifier.logical_node(call, &schema);
            (is_conditional && !properties.is_trivial())
                // Within its condition, the raw text can be looked at first.
                || (is_a_filter && properties.expensive)
                || is_shadowed
                || (is_filtered && !properties.is_infallible())
                || marked.as_ref().is_some_and(|subquery| reads_only(call, subquery))
        };
        // Top-down, because a disguised argument would change what its call asks for.
        expr.transform_down(|node| {
            let must_stay = is_leaf_call(&node) && must_stay(&node);
            Ok(match node {
                Expr::ScalarFunction(ScalarFunction { func, args }) if must_stay => {
                    Transformed::yes(ScalarUDF::from(InPlace(func)).call(args))
                }
                other => Transformed::no(other),
            })
        })
    });
    disguised.data()
}

/// Whether the second input of `join` keeps a column of its own for a key, whatever is extracted.
fn has_a_plain_key(join: &Join) -> bool {
    let look_at = |part: &Expr| {
        Ok(match part {
            Expr::Column(_) => TreeNodeRecursion::Stop,
            _ if is_leaf_call(part) => TreeNodeRecursion::Jump,
            _ => TreeNodeRecursion::Continue,
        })
    };
    join.on.iter().any(|(_, key)| matches!(key.apply(look_at), Ok(TreeNodeRecursion::Stop)))
}

fn disguised_function(node: &Expr) -> Option<&Arc<ScalarUDF>> {
    let Expr::ScalarFunction(call) = node else { return None };
    call.func.inner().downcast_ref::<InPlace>().map(|disguise| &disguise.0)
}

fn revealed(node: Expr) -> Transformed<Expr> {
    match (disguised_function(&node).cloned(), node) {
        (Some(func), Expr::ScalarFunction(call)) => {
            Transformed::yes(Expr::ScalarFunction(ScalarFunction { func, ..call }))
        }
        (_, other) => Transformed::no(other),
    }
}

/// A function with the default placement, and otherwise the same name and type.
#[derive(Debug, PartialEq, Eq, Hash)]
struct InPlace(Arc<ScalarUDF>);

impl ScalarUDFImpl for InPlace {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        self.0.schema_name(args)
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        self.0.return_field_from_args(args)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.0.invoke_with_args(args)
    }
}
