//! The copy of a risky conjunct that runs ahead of its guards.
//!
//! A prefilter cannot fail, since it keeps the rows that it cannot judge. It cuts rows where
//! DataFusion would have, and the original judges what is left. All that is safe in it stays in
//! sight, for pushdown and pruning:
//!
//! ```text
//! NOT (day <> 1 OR 10 / x = 1)   ->   day = 1 AND maybe(NOT 10 / x = 1)
//! CAST(zoned AS DATE) = d        ->   maybe(zoned < min OR zoned > max OR CAST(zoned AS DATE) = d)
//! array_length(m, 2) = 3         ->   true
//! ```

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_expr::{Expr, ExprSchemable, lit};
use recursive::recursive;

use super::conjuncts::{Conjunct, Conjuncts, Role};
use super::normal_form::{junction, negated};
use crate::classify::harmless_times;
use crate::functions::Carrier;
use crate::tree::{Context, Kind, Tree};

impl Conjuncts<'_> {
    /// `None` if the conjunct needs none, or can have none.
    pub(crate) fn prefilter(self, conjunct: &Conjunct) -> Option<Expr> {
        self.weakened_by(conjunct, &|leaf| self.dropping_errors(leaf))
    }

    /// The same without the risky parts, for a conjunct whose calls must not be made twice.
    pub(crate) fn safe_part(self, conjunct: &Conjunct) -> Option<Expr> {
        self.weakened_by(conjunct, &|_| None)
    }

    fn weakened_by(
        self,
        conjunct: &Conjunct,
        weaken: &dyn Fn(Expr) -> Option<Expr>,
    ) -> Option<Expr> {
        if conjunct.role != Role::Risky || conjunct.traits.is_volatile() {
            return None;
        }
        self.weakened(Tree::open(conjunct.expr.clone(), Context::Truth), weaken)
    }

    /// `None` stands for TRUE.
    #[recursive]
    fn weakened(self, tree: Tree<Expr>, weaken: &dyn Fn(Expr) -> Option<Expr>) -> Option<Expr> {
        let is_safe = |leaf| self.classifier.logical(leaf, self.schema).is_safe();
        match tree {
            _ if tree.leaves().all(is_safe) => Some(tree.into_plain()),
            Tree::Junction(kind, arguments) => {
                let parts = arguments.into_iter().map(|a| self.weakened(a, weaken).map(Tree::Leaf));
                let parts: Vec<_> = match kind {
                    Kind::Or => parts.collect::<Option<_>>()?,
                    _ => parts.flatten().collect(),
                };
                (!parts.is_empty()).then(|| junction(kind, parts).into_plain())
            }
            Tree::Not(inner) if !matches!(*inner, Tree::Junction(Kind::Where, _)) => {
                self.weakened(negated(*inner), weaken)
            }
            leaf => weaken(leaf.close(self.classifier, self.schema)),
        }
    }

    fn dropping_errors(self, condition: Expr) -> Option<Expr> {
        let mut tests = Vec::new();
        if self.classifier.logical(&condition, self.schema).can_panic {
            self.add_tests_for_panics(&condition, &mut tests)?;
        }
        let either = tests.into_iter().chain([condition]).map(Tree::Leaf).collect();
        Some(
            Carrier::Prefilter
                .call([junction(Kind::Or, either).close(self.classifier, self.schema)]),
        )
    }

    /// Adds conditions of which one is true wherever `expr` might panic, innermost first. `None` if
    /// there is no telling where it might.
    #[recursive]
    fn add_tests_for_panics(self, expr: &Expr, tests: &mut Vec<Expr>) -> Option<()> {
        let mut operands = Vec::new();
        let _infallible = expr.apply_children(|operand| {
            operands.push(operand);
            Ok(TreeNodeRecursion::Continue)
        });
        operands.iter().try_for_each(|operand| self.add_tests_for_panics(operand, tests))?;
        if !self.classifier.logical_node(expr, self.schema).can_panic {
            return Some(());
        }
        let time = operands
            .pop()
            .filter(|time| !self.classifier.logical(time, self.schema).user_defined)?;
        let [least, greatest] = harmless_times(&time.get_type(self.schema).ok()?)?;
        tests.extend([time.clone().lt(lit(least)), time.clone().gt(lit(greatest))]);
        Some(())
    }
}
