//! Declares the columns that are never NULL, where our rewrites have put that in doubt.
//!
//! The physical planner of 55 and 56 misses some reasons for it, and yet insists that an aggregate's input is no
//! more nullable than the logical plan says.

use datafusion::common::DFSchema;
use datafusion_expr::{Expr, ExprSchemable, LogicalPlan, Projection};

use crate::classify::Classifier;
use crate::functions::Marker;
use crate::rewrite::logical::{contains, is_ours};
use crate::rewrite::plan::COLUMN_PREFIX;

pub(crate) fn has_columns_to_declare(plan: &LogicalPlan, classifier: Classifier) -> bool {
    matches!(plan, LogicalPlan::Projection(projection)
        if (0..projection.expr.len()).any(|column| is_in_doubt(projection, column, classifier)))
}

pub(crate) fn declare_columns(mut plan: LogicalPlan, classifier: Classifier) -> LogicalPlan {
    if let LogicalPlan::Projection(projection) = &mut plan {
        for column in 0..projection.expr.len() {
            if is_in_doubt(projection, column, classifier) {
                let (qualifier, field) = projection.schema.qualified_field(column);
                let value = std::mem::take(&mut projection.expr[column]);
                projection.expr[column] = match value {
                    Expr::Alias(mut alias) => {
                        *alias.expr = Marker::NotNull.call(*alias.expr);
                        Expr::Alias(alias)
                    }
                    _ => Marker::NotNull
                        .call(value)
                        .alias_qualified(qualifier.cloned(), field.name()),
                };
            }
        }
    }
    plan
}

fn is_in_doubt(projection: &Projection, column: usize, classifier: Classifier) -> bool {
    let (field, schema) = (projection.schema.field(column), projection.input.schema());
    let value = match &projection.expr[column] {
        Expr::Column(_) => return false,
        Expr::Alias(alias) => &alias.expr,
        value => value,
    };
    if field.is_nullable() || Marker::of_call(value) == Some(Marker::NotNull) {
        return false;
    }
    // The reason for a hoisted column may have moved on, into a common subexpression.
    if field.name().starts_with(COLUMN_PREFIX) {
        return value.as_literal().is_none();
    }
    contains(value, |node| hides_a_null(node, schema))
        && (contains(value, is_ours) || !classifier.logical(value, schema).is_infallible())
}

/// Whether the physical planner takes `node` to be as nullable as a part of it that is.
fn hides_a_null(node: &Expr, schema: &DFSchema) -> bool {
    use Expr::*;
    let is_nullable = |part: &Expr| part.nullable(schema).unwrap_or(true);
    match node {
        Case(case) => case.when_then_expr.iter().any(|(_, then)| is_nullable(then)),
        IsTrue(part) | IsFalse(part) | IsNotTrue(part) | IsNotFalse(part) => is_nullable(part),
        IsUnknown(part) | IsNotUnknown(part) => is_nullable(part),
        _ => false,
    }
}
