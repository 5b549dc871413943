//! The copy of a conjunct that goes where its errors could not be carried, or its calls must not be made.
//!
//! A prefilter cannot fail, since it keeps the rows that it cannot judge. It cuts rows where
//! DataFusion would have, and the original judges what is left. All that is infallible in it stays in
//! sight, for pushdown and pruning:
//!
//! ```text
//! NOT (day <> 1 OR 10 / x = 1)   ->   day = 1 AND maybe(NOT 10 / x = 1)
//! day = 1 AND is_spam(body)      ->   day = 1
//! ```

use datafusion_expr::Expr;
use recursive::recursive;

use super::conjuncts::{Conjunct, Conjuncts, Role};
use super::normal_form::{junction, negated};
use crate::functions::Carrier;
use crate::learn::Properties;
use crate::tree::{Context, Kind, Tree};

impl Conjuncts<'_> {
    /// The prefilter of `conjunct`, without its calls that leave a trace. `None` if it needs none,
    /// or nothing of it can be copied.
    pub(crate) fn prefilter(self, conjunct: &Conjunct) -> Option<Expr> {
        self.prefilter_of(conjunct, Properties::is_traceless)
    }

    /// The same with only the parts that it `may_copy`.
    pub(crate) fn prefilter_of(
        self,
        conjunct: &Conjunct,
        may_copy: fn(Properties) -> bool,
    ) -> Option<Expr> {
        let Conjunct { expr, properties, role } = conjunct;
        if !matches!(role, Role::Guard | Role::Pinned)
            || properties.is_infallible()
            || properties.is_volatile()
        {
            return None;
        }
        self.weakened(Tree::open(expr.clone(), Context::Truth), may_copy)
    }

    /// A condition that cannot fail, and is true wherever `tree` is true or fails. `None` stands
    /// for TRUE.
    #[recursive]
    fn weakened(self, tree: Tree<Expr>, may_copy: fn(Properties) -> bool) -> Option<Expr> {
        let properties: Properties =
            tree.leaves().map(|e| self.classifier.logical(e, self.schema)).collect();
        match tree {
            _ if properties.is_infallible() => Some(tree.into_plain()),
            Tree::Junction(kind, arguments) => {
                let parts =
                    arguments.into_iter().map(|a| self.weakened(a, may_copy).map(Tree::Leaf));
                let parts: Vec<_> = match kind {
                    Kind::Or => parts.collect::<Option<_>>()?,
                    _ => parts.flatten().collect(),
                };
                (!parts.is_empty()).then(|| junction(kind, parts).into_plain())
            }
            Tree::Not(inner) if !matches!(*inner, Tree::Junction(Kind::Where, _)) => {
                self.weakened(negated(*inner), may_copy)
            }
            leaf => may_copy(properties)
                .then(|| Carrier::Prefilter.call([leaf.close(self.classifier, self.schema)])),
        }
    }
}
