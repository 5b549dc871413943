//! Seals and simplifies an expression that belongs to no plan, as the rules would in a SELECT list.

use std::sync::Arc;

use datafusion::common::{DFSchemaRef, Result, internal_err};
use datafusion::optimizer::OptimizerConfig;
use datafusion::optimizer::simplify_expressions::{ExprSimplifier, SimplifyExpressions};
use datafusion_expr::{EmptyRelation, Expr, LogicalPlan, Projection};

use super::Sealer;
use crate::classify::Classifier;
use crate::guard::{simplify, tries};
use crate::rewrite::plan::map_keeping_names;
use crate::tree::Context;

pub(crate) fn sealed(
    expr: Expr,
    context: Context,
    schema: DFSchemaRef,
    config: &dyn OptimizerConfig,
) -> Result<Expr> {
    let (options, types) = (config.options(), simplify::context(Arc::clone(&schema), config));
    let classifier = Classifier::of(&options);
    let expr = ExprSimplifier::new(types.clone()).coerce(expr.unalias(), &schema)?;
    let rows = LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema });
    let plan = Projection::try_new(vec![expr.alias("value")], Arc::new(rows))?;
    let mut plan = tries::lower(LogicalPlan::Projection(plan), classifier)?.data;
    if !classifier.options.is_disabled() {
        let sealer = Sealer {
            classifier: classifier.pinning_errors(),
            context: &types,
            inputs: &[],
            is_in_memory: true,
        };
        plan = map_keeping_names(plan, |expr| sealer.seal(expr.unalias(), context))?;
    }
    match simplify::node(plan, classifier, &SimplifyExpressions::new(), config)?.data {
        LogicalPlan::Projection(mut done) => Ok(done.expr.remove(0).unalias()),
        other => internal_err!("the simplifier made {other} of a projection"),
    }
}
