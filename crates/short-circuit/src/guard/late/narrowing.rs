//! Spares a sort the wide columns of an item that waits, where the item needs little of them.
//!
//! ```text
//! Projection: f(length(body))           Projection: f(n)
//!   Sort: ts, fetch=5000           ->     Sort: ts, fetch=5000
//!                                           Projection: length(body) AS n, ts
//! ```

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, HashMap};
use datafusion_expr::utils::disjunction;
use datafusion_expr::{Expr, ExprSchemable};

use super::AfterLimit;
use super::carried::Ahead;
use super::cut::Cut;
use super::timing::{Timing, is_narrow};
use crate::classify::takes_a_piece;
use crate::guard::seal::conjuncts::is_subquery;
use crate::rewrite::logical::contains;
use crate::rewrite::reach::{Reach, Step};
use crate::tree::{Context, Tree, join_all};

/// An item that reads wide columns more often than this takes longer than carrying them does.
const MOST_READS: usize = 8;

impl AfterLimit<'_> {
    /// The parts of a late `item` that go ahead of the cut.
    pub(super) fn narrow_parts(
        self,
        item: &Expr,
        schema: &DFSchema,
        cut: &Cut,
    ) -> HashMap<Expr, Ahead> {
        let is_wide = |node: &Expr| matches!(node, Expr::Column(_)) && !is_narrow(node, schema);
        if !(1..=MOST_READS).contains(&count(item, is_wide)) {
            return HashMap::new();
        }
        let mut has_branches = false;
        // For each place of a part, the condition under which a row gets there.
        let mut places: HashMap<Expr, Vec<Option<Expr>>> = HashMap::new();
        Reach {
            is_on_the_way: &|part| contains(part, is_wide),
            open: &Tree::open,
            visit: &mut |part, path| {
                has_branches |= !path.is_empty();
                if gives_little(part, schema) {
                    places.entry(part.clone()).or_default().push(condition_of(path));
                }
            },
        }
        .walk(item.clone(), Context::Value);

        // With columns in its branches, DataFusion may no longer see that an item is never NULL.
        let is_nullable = item.nullable(schema).unwrap_or_default();
        let with_its_way = |(part, places): (Expr, Vec<Option<Expr>>)| {
            let condition = places.into_iter().collect::<Option<Vec<_>>>().and_then(disjunction);
            let way = self.way_ahead(&part, condition, schema, cut)?;
            (is_nullable || (!has_branches && matches!(way, Ahead::Always))).then_some((part, way))
        };
        places.into_iter().filter_map(with_its_way).collect()
    }

    /// How to compute `part` ahead of the cut, if it may be. It is needed where `condition` holds,
    /// or else on every row.
    fn way_ahead(
        self,
        part: &Expr,
        condition: Option<Expr>,
        schema: &DFSchema,
        cut: &Cut,
    ) -> Option<Ahead> {
        let is_movable = |value: &Expr| !contains(value, needs_its_place);
        let is_early = |value: &Expr| {
            self.classifier.logical(value, schema).is_traceless()
                && self.timing(value, schema, cut) != Timing::Late
        };
        let properties = self.classifier.logical(part, schema);
        match condition {
            _ if !is_movable(part) => None,
            _ if !is_early(part) => None,
            Some(condition) if properties.expensive => {
                (is_movable(&condition) && is_early(&condition)).then_some(Ahead::Where(condition))
            }
            _ => Some(Ahead::Always),
        }
    }
}

fn needs_its_place(node: &Expr) -> bool {
    matches!(node, Expr::Lambda(_) | Expr::LambdaVariable(_)) || is_subquery(node)
}

fn gives_little(part: &Expr, schema: &DFSchema) -> bool {
    matches!(part, Expr::ScalarFunction(call) if takes_a_piece(call.name()))
        || is_narrow(part, schema)
}

fn condition_of(path: &[Step<Expr>]) -> Option<Expr> {
    let conditions = path.iter().map(|step| step.clone().into_condition(Tree::<Expr>::into_plain));
    join_all(conditions.collect(), Expr::and)
}

fn count(expr: &Expr, is_wanted: impl Fn(&Expr) -> bool) -> usize {
    let mut count = 0;
    let _infallible = expr.apply(|node| {
        count += usize::from(is_wanted(node));
        Ok(TreeNodeRecursion::Continue)
    });
    count
}
