//! An operator's expressions as one graph, in which equal subexpressions are one node.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{HashMap, HashSet, Result, ScalarValue};
use datafusion_expr::{ExpressionPlacement, Operator};
use datafusion_physical_expr::expressions::{
    BinaryExpr, CaseExpr, Column, InListExpr, IsNotNullExpr, LambdaExpr, LambdaVariable, Literal,
    lit,
};
use datafusion_physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion_physical_expr::{
    HigherOrderFunctionExpr, PhysicalExpr, PhysicalExprRef, ScalarFunctionExpr,
};
use recursive::recursive;

use super::Compiler;
use super::parsing::Field;
use super::spellings::{PatternMatch, built_in_call};
use crate::eval::{Catch, ShortCircuitExpr, is_strict};
use crate::functions::{Carrier, Marker};
use crate::learn::Properties;
use crate::parse::Cut;
use crate::pattern::Pattern;
use crate::rewrite::physical::{bodies, contains, is_async_call, is_junction};
use crate::rewrite::reach::{Lazy, Operands};
use crate::tree::{Context, Tree};

/// A node's position in its graph. Its parts come before it.
pub(super) type Id = usize;

pub(super) struct Node {
    /// What it was written as. A junction has only its form.
    pub expr: PhysicalExprRef,
    pub form: Form,
    /// Of the node and all its parts.
    pub properties: Properties,
    pub reads: Reads,
    /// Another way to compute it, if it tests a string.
    pub test: Option<StringTest>,
    /// Another way to compute it, if a parser can cut it from a string.
    pub field: Option<FieldOf>,
}

pub(super) struct FieldOf {
    pub subject: Id,
    pub cut: Cut,
    pub finish: Option<PhysicalExprRef>,
}

impl FieldOf {
    /// Equal for the fields that one parser finds.
    pub(super) fn parser(&self) -> (Id, Option<&str>) {
        (self.subject, self.cut.family())
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Form {
    /// It comes from the batch.
    Input,
    /// All of its children are evaluated first, apart from the opaque ones.
    Call(Vec<Id>),
    /// Its parent decides when and on which rows it runs, so only its inputs are ours.
    Opaque(Vec<Id>),
    Junction(Tree<Id>),
    Case {
        branches: Vec<[Id; 2]>,
        otherwise: Option<Id>,
    },
    Coalesce(Vec<Id>),
    /// It makes a value of the errors of its part.
    Caught(Catch, Id),
}

/// The inputs that a node depends on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reads {
    None,
    One(Id),
    Several,
}

pub(super) struct StringTest {
    pub subject: Id,
    pub patterns: Vec<Pattern>,
    pub is_negated: bool,
    pub is_comparison: bool,
}

pub(super) struct Graph<'a> {
    pub nodes: Vec<Node>,
    pub compiler: Compiler<'a>,
    /// Picks inputs beyond the usual ones.
    is_extra_input: &'a dyn Fn(&PhysicalExprRef) -> bool,
    /// Nodes by their parts. Those without any go by their expression.
    alike: HashMap<(Form, Option<PhysicalExprRef>), Vec<Id>>,
}

impl Form {
    pub(super) fn parts(&self) -> Vec<Id> {
        match self {
            Self::Input => Vec::new(),
            Self::Caught(_, part) => vec![*part],
            Self::Call(parts) | Self::Opaque(parts) | Self::Coalesce(parts) => parts.clone(),
            Self::Junction(tree) => tree.leaves().copied().collect(),
            Self::Case { branches, otherwise } => {
                branches.iter().flatten().chain(otherwise).copied().collect()
            }
        }
    }
}

impl FromIterator<Reads> for Reads {
    fn from_iter<I: IntoIterator<Item = Reads>>(parts: I) -> Self {
        parts.into_iter().fold(Self::None, |all, part| match (all, part) {
            (Self::None, only) | (only, Self::None) => only,
            _ if all == part => all,
            _ => Self::Several,
        })
    }
}

impl std::ops::Index<Id> for Graph<'_> {
    type Output = Node;

    fn index(&self, id: Id) -> &Node {
        &self.nodes[id]
    }
}

impl<'a> Graph<'a> {
    pub(super) fn new(
        compiler: Compiler<'a>,
        is_extra_input: &'a dyn Fn(&PhysicalExprRef) -> bool,
    ) -> Self {
        Self { nodes: Vec::new(), compiler, is_extra_input, alike: HashMap::new() }
    }

    pub(super) fn properties(&self, tree: &Tree<Id>) -> Properties {
        tree.leaves().map(|&leaf| self[leaf].properties).collect()
    }

    pub(super) fn written(&self, tree: &Tree<Id>) -> Tree<PhysicalExprRef> {
        match tree {
            Tree::Leaf(id) if let Form::Junction(inner) = &self[*id].form => self.written(inner),
            _ => tree.clone().map(&mut |leaf| Arc::clone(&self[leaf].expr)),
        }
    }

    /// Adds to `needed` the nodes that have no guard within `roots`.
    pub(super) fn add_always_needed(&self, mut roots: Vec<Id>, needed: &mut HashSet<Id>) {
        while let Some(id) = roots.pop() {
            if needed.insert(id) {
                match &self[id].form {
                    Form::Call(children) => roots.extend(children),
                    lazy => roots.extend(lazy.parts().first()),
                }
            }
        }
    }

    /// Whether each call in `tree` that leaves a trace is a view's item, or among those that are `called` already.
    pub(super) fn has_no_call_of_its_own(&self, tree: &Tree<Id>, called: &HashSet<Id>) -> bool {
        !self.has_a_cause(tree, Properties::leaves_a_trace, |id| {
            called.contains(&id) || Marker::of_physical(&self[id].expr) == Some(Marker::Item)
        })
    }

    /// Whether `tree` can fail only by reading an error column.
    pub(super) fn has_no_error_of_its_own(&self, tree: &Tree<Id>) -> bool {
        let is_a_check = |id: Id| Marker::of_physical(&self[id].expr) == Some(Marker::Checked);
        !self.has_a_cause(tree, |properties| properties.can_fail, is_a_check)
    }

    /// Whether a node of `tree` has a `property` by itself, outside those that are exempt.
    fn has_a_cause(
        &self,
        tree: &Tree<Id>,
        property: fn(Properties) -> bool,
        is_exempt: impl Fn(Id) -> bool,
    ) -> bool {
        let (mut waiting, mut seen) = (Vec::from_iter(tree.leaves().copied()), HashSet::new());
        while let Some(id) = waiting.pop() {
            let Node { expr, form, properties, .. } = &self[id];
            if !property(*properties) || is_exempt(id) || !seen.insert(id) {
                continue;
            }
            let alone = || self.compiler.classifier().physical_node(expr, self.compiler.schema);
            match form {
                Form::Input | Form::Opaque(_) => return true,
                Form::Call(_) if property(alone()) => return true,
                _ => waiting.extend(form.parts()),
            }
        }
        false
    }

    /// The dictionary that is all that `tree` reads.
    pub(super) fn only_dictionary(&self, tree: &Tree<Id>) -> Option<Id> {
        let Reads::One(input) = tree.leaves().map(|&leaf| self[leaf].reads).collect() else {
            return None;
        };
        let data_type = self[input].expr.data_type(self.compiler.schema);
        matches!(data_type, Ok(DataType::Dictionary(..))).then_some(input)
    }

    pub(super) fn constant(&self, id: Id) -> Option<ScalarValue> {
        let literal = self[id]
            .expr
            .downcast_ref::<Literal>()
            .filter(|_| matches!(self[id].form, Form::Call(_)));
        literal.map(|literal| literal.value().clone())
    }

    pub(super) fn is_paid_call(&self, id: Id) -> bool {
        let Node { expr, form, properties, .. } = &self[id];
        properties.is_paid && matches!(form, Form::Call(_)) && self.compiler.is_paid_call(expr)
    }

    /// The node of `expr`, if that is an input.
    pub(super) fn input(&self, expr: &PhysicalExprRef) -> Option<Id> {
        let key = self.is_input(expr).then(|| (Form::Input, Some(Arc::clone(expr))))?;
        self.alike.get(&key)?.first().copied()
    }

    pub(super) fn add_tree(&mut self, tree: Tree<PhysicalExprRef>, context: Context) -> Result<Id> {
        match tree {
            Tree::Leaf(leaf) => self.add(&leaf, context),
            tree => {
                let tree = tree.try_map(&mut |leaf| self.add(&leaf, Context::Value))?;
                Ok(self.intern(&lit(true), Form::Junction(tree), None))
            }
        }
    }

    #[recursive]
    fn add(&mut self, expr: &PhysicalExprRef, context: Context) -> Result<Id> {
        if self.is_input(expr) {
            return Ok(self.intern(expr, Form::Input, None));
        }
        if let Some(compiled) = expr.downcast_ref::<ShortCircuitExpr>() {
            return self.add_tree(compiled.written()?.flatten(context), context);
        }
        if is_junction(expr) {
            match Tree::open(Arc::clone(expr), context) {
                // A carrier that a user wrote by hand may be malformed.
                Tree::Leaf(leaf) if Arc::ptr_eq(&leaf, expr) => {}
                tree => return self.add_tree(tree, context),
            }
        }
        if let Some(form) = self.lazy_form(expr)? {
            return Ok(self.intern(expr, form, None));
        }

        // No carrier can hold an async call, so this is how a FILTER says that only truth matters.
        let is_condition = is_truth_test(expr) && contains(expr, is_async_call);
        let context = if is_condition { Context::Truth } else { Context::Value };
        let children =
            operands(expr).into_iter().enumerate().map(|(position, child)| {
                match is_eager(expr, position, child) {
                    true => self.add(child, context),
                    false => self.add_opaque(child),
                }
            });
        let form = Form::Call(children.collect::<Result<_>>()?);
        let test = PatternMatch::of(expr, self.compiler.schema);
        let test = test.filter(|_| !self.compiler.is_paid_call(expr)).map(|found| {
            let PatternMatch { subject, patterns, is_negated, is_comparison } = found;
            let subject = self.add(subject, Context::Value)?;
            Result::<_>::Ok(StringTest { subject, patterns, is_negated, is_comparison })
        });
        let known = self.nodes.len();
        let id = self.intern(expr, form, test.transpose()?);
        if id >= known
            && !self[id].properties.is_volatile()
            && let Some(Field { subject, cut, finish }) = self.compiler.field(expr)
        {
            self.nodes[id].field =
                Some(FieldOf { subject: self.add(subject, Context::Value)?, cut, finish });
        }
        Ok(id)
    }

    fn lazy_form(&mut self, expr: &PhysicalExprRef) -> Result<Option<Form>> {
        if let Some(catch) = Carrier::of_physical(expr).and_then(Carrier::catch)
            && let Some(body) = bodies(expr).next()
        {
            return Ok(Some(Form::Caught(catch, self.add(&body, Context::Value)?)));
        }
        if Carrier::of_physical(expr) == Some(Carrier::Coalesce) {
            let arguments = bodies(expr).map(|body| self.add(&body, Context::Value));
            return Ok(Some(Form::Coalesce(arguments.collect::<Result<_>>()?)));
        }
        let Some(case) =
            expr.downcast_ref::<CaseExpr>().filter(|case| self.compiler.can_search(case))
        else {
            return Ok(None);
        };
        // A COALESCE of async calls is not sealed, and a volatile one must not be made twice.
        if let Some(values) = as_coalesce(case).filter(|_| contains(expr, is_async_call)) {
            let values = values.into_iter().map(|value| self.add(value, Context::Value));
            return Ok(Some(Form::Coalesce(values.collect::<Result<_>>()?)));
        }
        let Operands::Branches(branches, otherwise) = Lazy::operands(expr) else { return Ok(None) };
        // An input has to be a part of the written form, and `x = 1` is none of `CASE x WHEN 1`.
        if case.expr().is_some() && branches.iter().any(|(when, _)| self.is_input(when)) {
            return Ok(None);
        }
        let branches = branches.iter().map(|(when, then)| {
            Ok([self.add(when, Context::Truth)?, self.add(then, Context::Value)?])
        });
        let branches = branches.collect::<Result<_>>()?;
        let otherwise = otherwise.map(|value| self.add(&value, Context::Value)).transpose()?;
        Ok(Some(Form::Case { branches, otherwise }))
    }

    fn add_opaque(&mut self, expr: &PhysicalExprRef) -> Result<Id> {
        let mut inputs = Vec::new();
        expr.apply(|node| {
            if !self.is_input(node) {
                return Ok(TreeNodeRecursion::Continue);
            }
            inputs.push(self.intern(node, Form::Input, None));
            Ok(TreeNodeRecursion::Jump)
        })?;
        Ok(self.intern(expr, Form::Opaque(inputs), None))
    }

    fn is_input(&self, expr: &PhysicalExprRef) -> bool {
        reads_the_batch(expr) || (self.is_extra_input)(expr)
    }

    fn intern(&mut self, expr: &PhysicalExprRef, form: Form, test: Option<StringTest>) -> Id {
        let parts = form.parts();
        let key = (form.clone(), parts.is_empty().then(|| Arc::clone(expr)));
        let alike = self.alike.entry(key).or_default();
        if let Some(&id) = alike.iter().find(|&&id| self.nodes[id].expr.eq(expr)) {
            return id;
        }

        let (id, classifier, schema) =
            (self.nodes.len(), self.compiler.classifier(), self.compiler.schema);
        let of_parts = || parts.iter().map(|&part| self.nodes[part].properties).collect();
        let properties = match form {
            Form::Input if is_foreign_leaf(expr) => classifier.physical(expr, schema),
            Form::Input => Properties::CHEAP,
            Form::Opaque(_) => classifier.physical(expr, schema),
            Form::Call(_) | Form::Caught(..) => classifier.physical_given(expr, of_parts(), schema),
            Form::Junction(_) | Form::Case { .. } | Form::Coalesce(_) => of_parts(),
        };
        let reads = match form {
            Form::Input => Reads::One(id),
            _ => parts.iter().map(|&part| self.nodes[part].reads).collect(),
        };
        // Each volatile call has a value of its own.
        if !properties.is_volatile() {
            alike.push(id);
        }
        self.nodes.push(Node {
            expr: Arc::clone(expr),
            form,
            properties,
            reads,
            test,
            field: None,
        });
        id
    }
}

/// The children of `expr`, less a list of constants, which may be very long.
fn operands(expr: &PhysicalExprRef) -> Vec<&PhysicalExprRef> {
    match expr.downcast_ref::<InListExpr>() {
        Some(list) if is_strict(expr) => vec![list.expr()],
        _ => expr.children(),
    }
}

/// A column, a struct's field, a call that the scan turns into a column, or a leaf of the user's own
/// that may read one. A field is an input so that the scan sees it, and reads no more of the struct.
fn reads_the_batch(node: &PhysicalExprRef) -> bool {
    let is_for_the_scan = || node.placement() == ExpressionPlacement::MoveTowardsLeafNodes;
    if node.is::<Column>() {
        return true;
    }
    if let Some(call) = node.downcast_ref::<ScalarFunctionExpr>() {
        return match built_in_call(node) {
            Some(("get_field", [container, ..])) => is_for_the_scan() && reads_the_batch(container),
            _ => call.args().is_empty() && is_for_the_scan(),
        };
    }
    is_foreign_leaf(node)
}

fn is_foreign_leaf(node: &PhysicalExprRef) -> bool {
    !(node.is::<Column>()
        || node.is::<ScalarFunctionExpr>()
        || node.is::<Literal>()
        || node.is::<ScalarSubqueryExpr>()
        || node.is::<LambdaVariable>()
        || node.is::<ShortCircuitExpr>())
        && node.children().is_empty()
}

/// The arguments of the COALESCE that DataFusion has made `case` of.
fn as_coalesce(case: &CaseExpr) -> Option<Vec<&PhysicalExprRef>> {
    let values = case.when_then_expr().iter().map(|(when, then)| {
        when.downcast_ref::<IsNotNullExpr>().filter(|test| test.arg().eq(then)).map(|_| then)
    });
    values.chain([case.else_expr()]).collect::<Option<_>>().filter(|_| case.expr().is_none())
}

/// Whether `expr` is an `IS TRUE`.
fn is_truth_test(expr: &PhysicalExprRef) -> bool {
    expr.downcast_ref::<BinaryExpr>()
        .is_some_and(|e| *e.op() == Operator::IsNotDistinctFrom && e.right().eq(&lit(true)))
}

/// Whether `parent` evaluates this child on all its rows. Of an unknown node nothing is assumed,
/// but it cannot wait for an async call.
pub(super) fn is_eager(parent: &PhysicalExprRef, position: usize, child: &PhysicalExprRef) -> bool {
    if parent.is::<HigherOrderFunctionExpr>() {
        return !child.exists(|node| Ok(node.is::<LambdaExpr>())).unwrap_or(true);
    }
    (!parent.is::<InListExpr>() && is_strict(parent))
        || (position == 0 && (parent.is::<InListExpr>() || parent.is::<CaseExpr>()))
        || contains(child, is_async_call)
}

impl Compiler<'_> {
    /// `CASE x WHEN 1` is read as `CASE WHEN x = 1`, if that means the same and its values take work.
    /// With none that do, DataFusion has a table look-up.
    pub(super) fn can_search(self, case: &CaseExpr) -> bool {
        let Some(operand) = case.expr() else { return true };
        let schema = self.schema;
        let properties = |expr| self.classifier().physical(expr, schema);
        let mut values = case.when_then_expr().iter().map(|(_, then)| then).chain(case.else_expr());
        // DataFusion's CASE cannot wait for an async call, so then there is no choice.
        let must_be_ours = case.children().into_iter().any(|part| contains(part, is_async_call));
        let is_comparable = |when: &PhysicalExprRef| {
            let types = operand.data_type(schema).ok().zip(when.data_type(schema).ok());
            types.is_some_and(|(t, u)| {
                let is_plain = when.is::<Literal>() && !(t.is_floating() || t.is_nested());
                t == u && !t.is_null() && (is_plain || must_be_ours)
            })
        };
        (must_be_ours || values.any(|value| properties(value).expensive))
            && !properties(operand).is_volatile()
            && case.when_then_expr().iter().all(|(when, _)| is_comparable(when))
    }
}
