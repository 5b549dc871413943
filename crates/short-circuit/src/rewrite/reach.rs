//! Which rows reach a subexpression, through AND, OR, NOT, CASE, COALESCE and FILTER.
//!
//! In `a OR CASE WHEN b THEN c ELSE x END`, the *path* to `x` is "`a` is not true, `b` is not true".

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_expr::{Expr, Operator, binary_expr};
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::expressions::{BinaryExpr, CaseExpr};
use recursive::recursive;

use super::logical::is_coalesce;
use super::physical::bodies;
use crate::eval::ShortCircuitExpr;
use crate::functions::{Carrier, Conditional};
use crate::tree::{Context, Kind, Leaf, Tree};

/// One thing that is so on every row that gets further.
#[derive(Debug, Clone, PartialEq)]
#[expect(clippy::enum_variant_names, reason = "they are named as in SQL")]
pub(crate) enum Step<L> {
    IsTrue(Tree<L>),
    IsNotTrue(Tree<L>),
    IsNotFalse(Tree<L>),
    IsNull(L),
}

/// The operands of an expression that is no junction, by when they run.
pub(crate) enum Operands<L> {
    /// All of them, on every row.
    Eager(Vec<L>),
    /// Each value where its condition is the first that is true, and the last where none is.
    Branches(Vec<(L, L)>, Option<L>),
    /// Those of an aggregate or window function.
    Filtered { eager: Vec<L>, filter: L, guarded: Vec<L> },
    /// Each on the rows where those before it are NULL.
    UntilNotNull(Vec<L>),
}

pub(crate) trait Lazy: Leaf + Clone {
    fn operands(&self) -> Operands<Self>;
}

/// A walk over the parts of an expression, each with its path.
pub(crate) struct Reach<'a, L> {
    /// Whether a part is worth entering.
    pub is_on_the_way: &'a dyn Fn(&L) -> bool,
    /// A junction's arguments in the order that they run. Anything else stays a leaf.
    pub open: &'a dyn Fn(L, Context) -> Tree<L>,
    pub visit: &'a mut dyn FnMut(&L, &[Step<L>]),
}

impl<L: Lazy> Reach<'_, L> {
    pub(crate) fn walk(&mut self, expr: L, context: Context) {
        self.expression(expr, context, &mut Vec::new());
    }

    #[recursive]
    fn expression(&mut self, expr: L, context: Context, path: &mut Vec<Step<L>>) {
        if (self.is_on_the_way)(&expr) {
            self.tree((self.open)(expr, context), context, path);
        }
    }

    #[recursive]
    fn tree(&mut self, tree: Tree<L>, context: Context, path: &mut Vec<Step<L>>) {
        let depth = path.len();
        match tree {
            Tree::Leaf(leaf) if !(self.is_on_the_way)(&leaf) => {}
            Tree::Leaf(leaf) => self.leaf(&leaf, path),
            Tree::Not(inner) => self.tree(*inner, Context::Value, path),
            Tree::Junction(kind, arguments) => {
                for argument in arguments {
                    self.tree(argument.clone(), kind.inner_context(context), path);
                    path.push(match kind {
                        Kind::And => Step::IsNotFalse(argument),
                        Kind::Where => Step::IsTrue(argument),
                        Kind::Or => Step::IsNotTrue(argument),
                    });
                }
            }
        }
        path.truncate(depth);
    }

    fn leaf(&mut self, leaf: &L, path: &mut Vec<Step<L>>) {
        (self.visit)(leaf, path);
        match leaf.operands() {
            Operands::Eager(operands) => self.values(operands, path),
            Operands::Branches(branches, otherwise) => {
                for (when, then) in branches {
                    let when = self.branch(when, [then], path);
                    path.push(Step::IsNotTrue(when));
                }
                self.values(otherwise, path);
            }
            Operands::Filtered { eager, filter, guarded } => {
                self.values(eager, path);
                self.branch(filter, guarded, path);
            }
            Operands::UntilNotNull(operands) => {
                for operand in operands {
                    self.expression(operand.clone(), Context::Value, path);
                    path.push(Step::IsNull(operand));
                }
            }
        }
    }

    fn values(&mut self, values: impl IntoIterator<Item = L>, path: &mut Vec<Step<L>>) {
        values.into_iter().for_each(|value| self.expression(value, Context::Value, path));
    }

    fn branch(
        &mut self,
        when: L,
        then: impl IntoIterator<Item = L>,
        path: &mut Vec<Step<L>>,
    ) -> Tree<L> {
        self.expression(when.clone(), Context::Truth, path);
        let when = Tree::open(when, Context::Truth);
        path.push(Step::IsTrue(when.clone()));
        self.values(then, path);
        path.pop();
        when
    }
}

/// The path to each place in `root` that has `target`, as written.
pub(crate) fn paths_to(target: &Expr, root: &Expr, context: Context) -> Vec<Vec<Step<Expr>>> {
    let mut paths = Vec::new();
    Reach {
        is_on_the_way: &|part| super::logical::contains(part, |node| node == target),
        open: &Tree::open,
        visit: &mut |node, path| paths.extend((node == target).then(|| path.to_vec())),
    }
    .walk(root.clone(), context);
    paths
}

impl Step<Expr> {
    /// As a condition, with `close` to make one expression of a tree.
    pub(crate) fn into_condition(self, close: impl Fn(Tree<Expr>) -> Expr) -> Expr {
        match self {
            Self::IsTrue(tree) => close(tree),
            Self::IsNotTrue(tree) => close(tree).is_not_true(),
            Self::IsNotFalse(tree) => close(tree).is_not_false(),
            Self::IsNull(value) => value.is_null(),
        }
    }
}

impl Lazy for Expr {
    fn operands(&self) -> Operands<Self> {
        let mut all = Vec::new();
        let _infallible = self.apply_children(|child| {
            all.push(child.clone());
            Ok(TreeNodeRecursion::Continue)
        });
        let (filter, arguments, keys) = match self {
            Expr::Case(case) => {
                let branches = case.when_then_expr.iter().map(|(when, then)| {
                    let when = case.expr.iter().fold(*when.clone(), |when, operand| {
                        binary_expr(*operand.clone(), Operator::Eq, when)
                    });
                    (when, *then.clone())
                });
                return Operands::Branches(branches.collect(), case.else_expr.as_deref().cloned());
            }
            Expr::HigherOrderFunction(call) if Carrier::of(self) == Some(Carrier::Coalesce) => {
                return Operands::UntilNotNull(Carrier::bodies(call.clone()).collect());
            }
            _ if is_coalesce(self) => return Operands::UntilNotNull(all),
            Expr::ScalarFunction(call) if call.func.inner().is::<Conditional>() => {
                let (branches, otherwise) = all.as_chunks();
                let branches = branches.iter().map(|[when, then]| (when.clone(), then.clone()));
                return Operands::Branches(branches.collect(), otherwise.first().cloned());
            }
            Expr::AggregateFunction(call) => {
                (&call.params.filter, &call.params.args, &call.params.order_by[..])
            }
            Expr::WindowFunction(call) => (&call.params.filter, &call.params.args, &[][..]),
            _ => return Operands::Eager(all),
        };
        let Some(filter) = filter.as_deref() else { return Operands::Eager(all) };
        let guarded: Vec<Expr> =
            arguments.iter().chain(keys.iter().map(|key| &key.expr)).cloned().collect();
        // What is left are the keys of a window.
        all.retain(|operand| operand != filter && !guarded.contains(operand));
        Operands::Filtered { eager: all, filter: filter.clone(), guarded }
    }
}

impl Lazy for PhysicalExprRef {
    fn operands(&self) -> Operands<Self> {
        if let Some(Ok(written)) = self.downcast_ref().map(ShortCircuitExpr::written) {
            return Operands::Eager(written.leaves().cloned().collect());
        }
        if Carrier::of_physical(self) == Some(Carrier::Coalesce) {
            return Operands::UntilNotNull(bodies(self).collect());
        }
        let Some(case) = self.downcast_ref::<CaseExpr>() else {
            return Operands::Eager(self.children().into_iter().cloned().collect());
        };
        let branches = case.when_then_expr().iter().map(|(when, then)| {
            let when = case.expr().map_or(Arc::clone(when), |operand| {
                Arc::new(BinaryExpr::new(Arc::clone(operand), Operator::Eq, Arc::clone(when)))
            });
            (when, Arc::clone(then))
        });
        Operands::Branches(branches.collect(), case.else_expr().cloned())
    }
}
