//! Decides which items of a SELECT list are computed after the LIMIT, and which before it.

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, HashSet};
use datafusion_expr::{Expr, ExprSchemable};

use super::cut::Cut;
use super::{AfterLimit, without_alias};
use crate::classify::outweighs_a_copy;
use crate::guard::seal::conjuncts::is_subquery;
use crate::rewrite::logical::{contains, is_constant, is_leaf_call, is_match};
use crate::rewrite::reach::Reach;
use crate::tree::{Context, Tree};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Timing {
    /// Before the sort, which reads it or would have to carry something wider in its place.
    Early,
    Either,
    Late,
}

impl AfterLimit<'_> {
    pub(super) fn timings(
        self,
        items: &[Expr],
        input: &DFSchema,
        output: &DFSchema,
        cut: &Cut,
    ) -> Vec<Timing> {
        let read = cut.keys().flat_map(Expr::column_refs);
        let read: HashSet<usize> = read.filter_map(|c| output.maybe_index_of_column(c)).collect();
        let timing = |(position, item): (usize, &Expr)| match without_alias(item) {
            Expr::Column(_) | Expr::Literal(..) => Timing::Either,
            _ if read.contains(&position) => Timing::Early,
            item => self.timing(item, input, cut),
        };
        let mut timings: Vec<Timing> = items.iter().enumerate().map(timing).collect();
        let computed = self.computed_early(items, &timings, input);
        for (item, timing) in items.iter().zip(&mut timings) {
            if *timing == Timing::Late && computed.contains(without_alias(item)) {
                *timing = Timing::Early;
            }
        }
        timings
    }

    /// When to compute an `item` that the sort does not read.
    pub(super) fn timing(self, item: &Expr, input: &DFSchema, cut: &Cut) -> Timing {
        // Only a scan can answer `input_file_name()`.
        if contains(item, |node| is_leaf_call(node) && !node.any_column_refs()) {
            return Timing::Early;
        }
        let properties = self.classifier.logical(item, input);
        if is_constant(item) && !properties.user_defined {
            return Timing::Either;
        }
        if properties.leaves_a_trace()
            || (properties.user_defined && (properties.expensive || properties.can_fail))
        {
            return Timing::Late;
        }
        let columns = item.column_refs();
        let has_narrow_inputs = columns.iter().all(|&c| is_narrow(&c.clone().into(), input));
        // Waiting makes the sort copy the item's inputs. That pays if they are narrow or the item
        // is slow, as finding the bad rows of a parser is.
        let is_worth_its_inputs = has_narrow_inputs
            || contains(item, is_slower_than_a_copy)
            || (properties.can_fail && !cut.copies_many_rows());
        if properties.expensive && is_worth_its_inputs && cut.keeps_few_rows() {
            Timing::Late
        } else if (cut.sort.is_none() || (has_narrow_inputs && columns.len() <= 1))
            && !contains(item, is_subquery)
        {
            Timing::Either
        } else {
            Timing::Early
        }
    }

    /// The costly parts of the early items that every row needs. No late item computes them again.
    pub(super) fn computed_early(
        self,
        items: &[Expr],
        timings: &[Timing],
        schema: &DFSchema,
    ) -> HashSet<Expr> {
        let mut parts = HashSet::new();
        let mut reach = Reach {
            is_on_the_way: &|part: &Expr| !matches!(part, Expr::Lambda(_)),
            open: &Tree::open,
            visit: &mut |part, path| {
                if path.is_empty()
                    && self.classifier.logical_node(part, schema).expensive
                    && !part.is_volatile()
                {
                    parts.insert(part.clone());
                }
            },
        };
        let early = items.iter().zip(timings).filter(|(_, timing)| **timing == Timing::Early);
        early.for_each(|(item, _)| reach.walk(item.clone(), Context::Value));
        parts
    }
}

/// Whether each of its values takes a few bytes.
pub(super) fn is_narrow(value: &Expr, schema: &DFSchema) -> bool {
    value.get_type(schema).is_ok_and(|t| t.is_primitive() || t == DataType::Boolean)
}

fn is_slower_than_a_copy(node: &Expr) -> bool {
    match node {
        Expr::ScalarFunction(call) => outweighs_a_copy(call.name()),
        Expr::BinaryExpr(e) => is_match(e.op),
        _ => false,
    }
}
