//! Spares a sort the wide columns of an item that waits, where the item needs little of them.
//!
//! ```text
//! Projection: 100 / length(body)        Projection: 100 / n
//!   Sort: ts, fetch=5000           ->     Sort: ts, fetch=5000
//!                                           Projection: length(body) AS n, ts
//! ```

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, HashMap};
use datafusion_expr::utils::disjunction;
use datafusion_expr::{Case, Expr, ExprSchemable};

use super::AfterLimit;
use super::cut::Cut;
use super::timing::{Timing, is_narrow};
use crate::classify::takes_a_piece;
use crate::guard::conjuncts::is_subquery;
use crate::rewrite::logical::contains;
use crate::rewrite::reach::{Reach, Step};
use crate::tree::{Context, Tree, join_all};

/// An item that reads wide columns more often than this takes longer than carrying them does.
const MOST_READS: usize = 8;

impl AfterLimit<'_> {
    /// The parts of a late `item` that go ahead of the cut, each with the value to compute for it.
    pub(super) fn narrow_parts(
        self,
        item: &Expr,
        schema: &DFSchema,
        cut: &Cut,
    ) -> HashMap<Expr, Expr> {
        let is_wide = |node: &Expr| matches!(node, Expr::Column(_)) && !is_narrow(node, schema);
        if !(1..=MOST_READS).contains(&count(item, is_wide)) {
            return HashMap::new();
        }
        let mut has_branches = false;
        // For each place of a part, the condition under which a row gets there.
        let mut guards: HashMap<Expr, Vec<Option<Expr>>> = HashMap::new();
        Reach {
            is_on_the_way: &|part| contains(part, is_wide),
            open: &Tree::open,
            visit: &mut |part, path| {
                has_branches |= !path.is_empty();
                if gives_little(part, schema) && self.can_go_ahead(part, schema, cut) {
                    guards.entry(part.clone()).or_default().push(condition_of(path));
                }
            },
        }
        .walk(item.clone(), Context::Value);
        // With columns in its branches, DataFusion may no longer see that the item is never NULL.
        if has_branches && !item.nullable(schema).unwrap_or_default() {
            return HashMap::new();
        }

        let with_value = |(part, guards): (Expr, Vec<Option<Expr>>)| {
            let guard = guards.into_iter().collect::<Option<Vec<_>>>().and_then(disjunction);
            let value = match guard {
                Some(guard) if self.classifier.logical(&part, schema).expensive => {
                    Expr::Case(Case::new(None, vec![(guard.into(), part.clone().into())], None))
                }
                _ => part.clone(),
            };
            self.can_go_ahead(&value, schema, cut).then_some((part, value))
        };
        guards.into_iter().filter_map(with_value).collect()
    }

    /// Whether `value` would be computed below the cut if it were an item of its own.
    fn can_go_ahead(self, value: &Expr, schema: &DFSchema, cut: &Cut) -> bool {
        let needs_its_place = |node: &Expr| {
            matches!(node, Expr::Lambda(_) | Expr::LambdaVariable(_)) || is_subquery(node)
        };
        !contains(value, needs_its_place)
            && self.classifier.logical(value, schema).is_safe()
            && self.timing(value, schema, cut) != Timing::Late
    }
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
