//! Logical expressions as [`Tree`]s, and back.

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_expr::{
    BinaryExpr, Cast, Expr, ExprSchemable, ExpressionPlacement, Operator, Subquery, lit,
};
use recursive::recursive;

use crate::classify::{Classifier, is_built_in};
use crate::eval::try_cast_is_exact;
use crate::functions::{Carrier, Marker, Present};
use crate::tree::{Kind, Leaf, Top, Tree, join_all};

impl Leaf for Expr {
    fn top(self) -> Top<Self> {
        if !is_junction(&self) {
            return Top::Plain(Tree::Leaf(self));
        }
        match self {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                Top::Plain(junction(op, *left, *right))
            }
            Expr::Not(inner) => Top::Plain(Tree::Not(Box::new(Tree::Leaf(*inner)))),
            Expr::Alias(alias) => (*alias.expr).top(),
            Expr::HigherOrderFunction(call) => {
                let shape = Carrier::shape(call.args.first().and_then(Expr::as_literal));
                let lambdas =
                    call.args.iter().filter(|argument| matches!(argument, Expr::Lambda(_)));
                // A call that a user wrote by hand may be malformed. Planning it reports that.
                let Ok(tree) = Tree::from_shape(shape, lambdas.map(|_| ())) else {
                    return Top::Plain(Tree::Leaf(Expr::HigherOrderFunction(call)));
                };
                let mut bodies = Carrier::bodies(call);
                Top::Sealed(tree.map(&mut |()| bodies.next().unwrap_or_default()))
            }
            other => Top::Plain(Tree::Leaf(other)),
        }
    }

    fn is_volatile(&self) -> bool {
        contains(self, |node| node.is_volatile_node() && !is_ours(node))
    }
}

/// For a look at DataFusion's own operators that copies nothing. A carrier stays a leaf.
impl Leaf for &Expr {
    fn top(self) -> Top<Self> {
        Top::Plain(match self {
            _ if !is_junction(self) => Tree::Leaf(self),
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => junction(*op, left, right),
            Expr::Not(inner) => Tree::Not(Box::new(Tree::Leaf(inner))),
            Expr::Alias(alias) => return alias.expr.as_ref().top(),
            _ => Tree::Leaf(self),
        })
    }

    fn is_volatile(&self) -> bool {
        Leaf::is_volatile(*self)
    }
}

fn junction<L>(op: Operator, left: L, right: L) -> Tree<L> {
    let kind = if op == Operator::Or { Kind::Or } else { Kind::And };
    Tree::Junction(kind, vec![Tree::Leaf(left), Tree::Leaf(right)])
}

/// Whether `expr` is an AND or OR, sealed or not, negated or not.
pub(crate) fn is_junction(mut expr: &Expr) -> bool {
    loop {
        match expr {
            Expr::Not(inner) => expr = inner,
            Expr::Alias(alias) => expr = &alias.expr,
            Expr::BinaryExpr(binary) => return matches!(binary.op, Operator::And | Operator::Or),
            other => return Carrier::of(other).is_some_and(Carrier::is_junction),
        }
    }
}

/// Whether `node` is an equality of which both operands read a column, as a join's key is.
pub(crate) fn equates_columns(node: &Expr) -> bool {
    matches!(node, Expr::BinaryExpr(e)
        if matches!(e.op, Operator::Eq | Operator::IsNotDistinctFrom)
            && e.left.any_column_refs() && e.right.any_column_refs())
}

/// Whether `op` matches a string against a regex or a LIKE pattern.
pub(crate) fn is_match(op: Operator) -> bool {
    use Operator::*;
    matches!(op, RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch)
        || matches!(op, LikeMatch | ILikeMatch | NotLikeMatch | NotILikeMatch)
}

/// `exists` would check the room on the stack at each node, which takes longer than most tests do.
pub(crate) fn contains(expr: &Expr, is_wanted: impl Fn(&Expr) -> bool) -> bool {
    if is_wanted(expr) {
        return true;
    }
    let (mut next, mut waiting) = (Some(expr), Vec::new());
    while let Some(node) = next {
        let search = node.apply_children(|child| {
            if is_wanted(child) {
                return Ok(TreeNodeRecursion::Stop);
            }
            // Most nodes are leaves, above all in a long IN list, so those are not stacked.
            if !matches!(child, Expr::Literal(..) | Expr::Column(_)) {
                waiting.push(child);
            }
            Ok(TreeNodeRecursion::Continue)
        });
        if matches!(search, Ok(TreeNodeRecursion::Stop)) {
            return true;
        }
        next = waiting.pop();
    }
    false
}

pub(crate) fn is_coalesce(node: &Expr) -> bool {
    matches!(node, Expr::ScalarFunction(call) if matches!(call.name(), "coalesce" | "nvl") && is_built_in(&call.func))
}

pub(crate) fn is_try(node: &Expr) -> bool {
    Carrier::of(node).is_some_and(Carrier::is_try)
}

/// Whether `node` is a call that asks to be evaluated next to the scan.
pub(crate) fn is_leaf_call(node: &Expr) -> bool {
    matches!(node, Expr::ScalarFunction(_))
        && node.placement() == ExpressionPlacement::MoveTowardsLeafNodes
}

/// Whether `node` is a call that only this extension understands.
pub(crate) fn is_ours(node: &Expr) -> bool {
    Carrier::of(node).is_some() || Marker::of_call(node).is_some() || Present::is_called_by(node)
}

/// Whether a built-in of this name tests its first argument against the pattern in its second.
pub(crate) fn is_pattern_call(name: &str) -> bool {
    matches!(name, "contains" | "starts_with" | "ends_with" | "strpos" | "regexp_like")
}

/// Whether `expr` has one value for all rows, and that is known now.
pub(crate) fn is_constant(expr: &Expr) -> bool {
    let reads_rows = |node: &Expr| {
        matches!(node, Expr::Column(_) | Expr::OuterReferenceColumn(..) | Expr::LambdaVariable(_))
            || matches!(node, Expr::AggregateFunction(_) | Expr::WindowFunction(_))
            || matches!(node, Expr::Placeholder(_))
            || subquery_of(node).is_some()
    };
    !contains(expr, reads_rows)
}

pub(crate) fn subquery_of(node: &Expr) -> Option<&Subquery> {
    match node {
        Expr::ScalarSubquery(subquery) => Some(subquery),
        Expr::Exists(test) => Some(&test.subquery),
        Expr::InSubquery(test) => Some(&test.subquery),
        Expr::SetComparison(test) => Some(&test.subquery),
        _ => None,
    }
}

/// DataFusion cannot plan one of these inside a lambda.
pub(crate) fn is_async_call(node: &Expr) -> bool {
    matches!(node, Expr::ScalarFunction(call) if call.func.as_async().is_some())
}

/// Whether a TRY_CAST in place of `cast` would be NULL exactly where that fails.
pub(crate) fn has_exact_try_cast(cast: &Cast, schema: &DFSchema) -> bool {
    cast.expr.get_type(schema).is_ok_and(|from| try_cast_is_exact(&from, cast.field.data_type()))
}

impl Tree<Expr> {
    /// The tree in DataFusion's own operators, which guard nothing.
    #[recursive]
    pub(crate) fn into_plain(self) -> Expr {
        match self {
            Tree::Leaf(leaf) => leaf,
            Tree::Not(inner) => Expr::Not(Box::new(inner.into_plain())),
            Tree::Junction(kind, arguments) => {
                let join = if kind == Kind::Or { Expr::or } else { Expr::and };
                join_all(arguments.into_iter().map(Self::into_plain).collect(), join)
                    .unwrap_or(lit(kind != Kind::Or))
            }
        }
    }

    /// The tree as one expression, in a carrier if any of it needs a guard.
    pub(crate) fn close(self, classifier: Classifier, schema: &DFSchema) -> Expr {
        if let Tree::Leaf(leaf) = self {
            return leaf;
        }
        let (tree, is_traceless) = self.with_traceless_runs_plain(classifier, schema);
        if is_traceless
            || matches!(tree, Tree::Leaf(_))
            || tree.leaves().any(|leaf| contains(leaf, is_async_call))
        {
            return tree.into_plain();
        }
        Carrier::Junction.seal(tree)
    }

    /// Makes one plain leaf of each run of safe arguments, so that DataFusion can still simplify
    /// it, for example into an IN list. Also says whether the whole tree is safe.
    #[recursive]
    fn with_traceless_runs_plain(self, classifier: Classifier, schema: &DFSchema) -> (Self, bool) {
        match self {
            Tree::Leaf(leaf) => {
                let is_traceless = classifier.logical(&leaf, schema).is_traceless();
                (Tree::Leaf(leaf), is_traceless)
            }
            Tree::Not(inner) => {
                let (inner, is_traceless) = inner.with_traceless_runs_plain(classifier, schema);
                (Tree::Not(Box::new(inner)), is_traceless)
            }
            Tree::Junction(kind, arguments) => {
                let (mut closed, mut run, mut is_traceless) = (Vec::new(), Vec::new(), true);
                let plain = |run: Vec<Self>| {
                    (!run.is_empty()).then(|| Tree::Leaf(Tree::Junction(kind, run).into_plain()))
                };
                for argument in arguments {
                    match argument.with_traceless_runs_plain(classifier, schema) {
                        (safe, true) => run.push(safe),
                        (pinned, false) => {
                            closed.extend(plain(std::mem::take(&mut run)));
                            closed.push(pinned);
                            is_traceless = false;
                        }
                    }
                }
                closed.extend(plain(run));
                (Tree::Junction(kind, closed), is_traceless)
            }
        }
    }
}
