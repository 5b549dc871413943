//! What each step of compiling knows about the operator that it works on.

use arrow::datatypes::Schema;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, Statistics};
use datafusion::config::ConfigOptions;
use datafusion_physical_expr::{HigherOrderFunctionExpr, PhysicalExprRef, ScalarFunctionExpr};

use crate::classify::Classifier;
use crate::config::{FunctionHint, Mode, ShortCircuitOptions};
use crate::eval::{CallExpr, is_strict};
use crate::functions::Marker;
use crate::learn::Properties;
use crate::rewrite::physical::{contains, is_async_call};
use crate::tree::Tree;

/// Compiles expressions over one schema.
#[derive(Clone, Copy)]
pub(crate) struct Compiler<'a> {
    pub schema: &'a Schema,
    /// Of the schema's columns, where they are known.
    pub statistics: Option<&'a Statistics>,
    pub options: &'a ShortCircuitOptions,
    /// Whether DataFusion may yet put something that can fail in the place of a column.
    pub may_inline_errors: bool,
}

impl<'a> Compiler<'a> {
    pub(crate) fn new(config: &'a ConfigOptions, schema: &'a Schema) -> Self {
        Self {
            schema,
            statistics: None,
            options: ShortCircuitOptions::of(config),
            may_inline_errors: false,
        }
    }

    pub(crate) fn classifier(self) -> Classifier<'a> {
        Classifier::new(self.options)
    }

    pub(crate) fn properties(self, tree: &Tree<PhysicalExprRef>) -> Properties {
        tree.leaves().map(|leaf| self.classifier().physical(leaf, self.schema)).collect()
    }

    /// What the user has declared of the root of `expr`.
    pub(super) fn hint(self, expr: &PhysicalExprRef) -> Option<&'a FunctionHint> {
        let call = expr.downcast_ref::<ScalarFunctionExpr>().map(ScalarFunctionExpr::name);
        match call.or_else(|| expr.downcast_ref().map(HigherOrderFunctionExpr::name)) {
            Some(name) => self.options.hint(name),
            None => self.options.type_hint(expr),
        }
    }

    /// Whether the root of `expr` is a call of a function that is async or has a price.
    pub(crate) fn is_paid_call(self, expr: &PhysicalExprRef) -> bool {
        expr.is::<ScalarFunctionExpr>()
            && (is_async_call(expr) || self.hint(expr).is_some_and(|hint| hint.price.is_some()))
    }

    /// Whether the root of `expr` is a call of a function of the user's that is not async.
    pub(crate) fn is_user_call(self, expr: &PhysicalExprRef) -> bool {
        expr.is::<ScalarFunctionExpr>()
            && !is_async_call(expr)
            && self.classifier().physical_node(expr, self.schema).user_defined
    }

    /// `expr` with a [`CallExpr`] around each such call, and each built-in that can panic.
    pub(super) fn with_wrapped_calls(self, expr: PhysicalExprRef) -> Result<PhysicalExprRef> {
        let wrapped = expr.transform_up(|node| {
            let is_users = self.is_user_call(&node);
            match is_users
                || (is_strict(&node)
                    && self.classifier().physical_node(&node, self.schema).can_panic)
            {
                true => CallExpr::around(node, is_users, self.schema).map(Transformed::yes),
                false => Ok(Transformed::no(node)),
            }
        });
        wrapped.data()
    }

    /// Whether `expr` checks error columns, and is trivial apart from that.
    pub(super) fn is_trivial_but_for_checks(self, expr: &PhysicalExprRef) -> bool {
        let is_a_check =
            |node: &PhysicalExprRef| Marker::of_physical(node) == Some(Marker::Checked);
        let is_more = |node: &PhysicalExprRef| {
            !is_a_check(node) && !self.classifier().physical_node(node, self.schema).is_trivial()
        };
        contains(expr, is_a_check) && !contains(expr, is_more)
    }

    /// Stock DataFusion is as fast on a chain of comparisons, and has no bookkeeping.
    pub(crate) fn is_worth_a_junction(self, properties: Properties) -> bool {
        self.options.mode == Mode::ForceEnable || self.may_inline_errors || !properties.is_trivial()
    }
}
