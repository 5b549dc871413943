//! Finds the junctions in an expression that are worth our evaluator, and hands them to it.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::physical_expr_common::physical_expr::fmt_sql;
use datafusion_expr::ExpressionPlacement;
use datafusion_physical_expr::expressions::{
    CaseExpr, Column, DynamicFilterPhysicalExpr, LambdaExpr, LambdaVariable, Literal,
};
use datafusion_physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion_physical_expr::utils::collect_columns;
use datafusion_physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use log::debug;
use recursive::recursive;

use super::junction::JunctionCompiler;
use crate::classify::Classifier;
use crate::config::Mode;
use crate::eval::{PrefilterExpr, Program, ShortCircuitExpr};
use crate::functions::{Carrier, Marker};
use crate::learn::Traits;
use crate::rewrite::physical::{PatternMatch, bodies, contains, is_junction};
use crate::tree::{Context, Kind, Tree};

/// Rewrites expressions over one schema.
#[derive(Clone, Copy)]
pub(crate) struct Compiler<'a> {
    pub config: &'a ConfigOptions,
    pub schema: &'a Schema,
    /// Of the schema's columns, where they are known.
    pub statistics: Option<&'a Statistics>,
}

impl<'a> Compiler<'a> {
    pub(crate) fn new(config: &'a ConfigOptions, schema: &'a Schema) -> Self {
        Self { config, schema, statistics: None }
    }

    pub(crate) fn classifier(self) -> Classifier<'a> {
        Classifier::of(self.config)
    }

    pub(crate) fn traits(self, tree: &Tree<PhysicalExprRef>) -> Traits {
        tree.leaves().map(|leaf| self.classifier().physical(leaf, self.schema)).collect()
    }

    /// `expr` with its junctions compiled, or the very same `Arc` if none is worth it.
    #[recursive]
    pub(crate) fn compile(
        self,
        expr: &PhysicalExprRef,
        context: Context,
    ) -> Result<PhysicalExprRef> {
        if expr.is::<ShortCircuitExpr>() {
            return Ok(Arc::clone(expr));
        }
        if is_junction(expr) {
            let tree = Tree::open(Arc::clone(expr), context);
            if !self.is_worth_compiling(&tree) {
                debug!("declined to compile {expr}: every argument is cheap and safe");
            } else if tree
                .leaves()
                .any(|leaf| contains(leaf, |node| node.is::<DynamicFilterPhysicalExpr>()))
            {
                debug!("declined to compile {expr}: a dynamic filter must stay in sight");
            } else {
                return self.node(tree);
            }
            // What is left of a carrier whose arguments turned out to be safe.
            return Ok(
                if contains(expr, |node| Carrier::of_physical(node).is_some())
                    && self.traits(&tree).is_trivial()
                {
                    tree.into_plain()
                } else {
                    Arc::clone(expr)
                },
            );
        }
        if PatternMatch::of(expr).is_some_and(|found| !found.pattern.is_plain()) {
            return self.node(Tree::Leaf(Arc::clone(expr)));
        }
        self.compile_within(expr)
    }

    /// The same for a filter's predicate, where a lone call on a dictionary gains too.
    pub(crate) fn compile_predicate(self, predicate: &PhysicalExprRef) -> Result<PhysicalExprRef> {
        let tree = Tree::Leaf(Arc::clone(predicate));
        if !is_junction(predicate)
            && self.reads_one_dictionary(predicate)
            && self.traits(&tree).expensive
        {
            return self.node(tree);
        }
        self.compile(predicate, Context::Truth)
    }

    /// Compiles below the root of `expr`.
    pub(crate) fn compile_within(self, expr: &PhysicalExprRef) -> Result<PhysicalExprRef> {
        if Carrier::of_physical(expr) == Some(Carrier::Prefilter)
            && let Some(body) = bodies(expr).next()
        {
            return Ok(Arc::new(PrefilterExpr(self.compile(&body, Context::Truth)?)));
        }
        // Its variables are in no schema that we have.
        if expr.downcast_ref::<LambdaExpr>().is_some_and(|lambda| !lambda.params().is_empty()) {
            return Ok(Arc::clone(expr));
        }
        let searched_case = expr.downcast_ref::<CaseExpr>().filter(|case| case.expr().is_none());
        let branch_children = searched_case.map_or(0, |case| 2 * case.when_then_expr().len());

        let mut position = 0;
        let compiled = Arc::clone(expr).map_children(|child| {
            let is_when = position < branch_children && position % 2 == 0;
            position += 1;
            let compiled =
                self.compile(&child, if is_when { Context::Truth } else { Context::Value })?;
            Ok(Transformed::new_transformed(Arc::clone(&compiled), !Arc::ptr_eq(&compiled, &child)))
        })?;
        if compiled.transformed
            && searched_case.is_some()
            && !expr.nullable(self.schema)?
            && compiled.data.nullable(self.schema)?
        {
            let config = Arc::new(self.config.clone());
            return Ok(Arc::new(ScalarFunctionExpr::try_new(
                Marker::NotNull.function(),
                vec![compiled.data],
                self.schema,
                config,
            )?));
        }
        Ok(compiled.data)
    }

    /// Stock DataFusion is as fast on a chain of comparisons, and has no bookkeeping.
    pub(crate) fn is_worth_compiling(self, tree: &Tree<PhysicalExprRef>) -> bool {
        self.classifier().options.mode == Mode::ForceEnable || !self.traits(tree).is_trivial()
    }

    pub(crate) fn reads_one_dictionary(self, expr: &PhysicalExprRef) -> bool {
        let columns = collect_columns(expr);
        let is_dictionary = |column: &Column| {
            matches!(self.schema.field(column.index()).data_type(), DataType::Dictionary(..))
        };
        columns.len() == 1 && columns.iter().all(is_dictionary)
    }

    /// Our node for `tree`.
    pub(crate) fn node(self, tree: Tree<PhysicalExprRef>) -> Result<PhysicalExprRef> {
        Ok(Arc::new(self.node_with_inputs(tree, &|_| false)?))
    }

    /// Its inputs are the columns, and whatever else `is_input` picks.
    pub(crate) fn node_with_inputs(
        self,
        tree: Tree<PhysicalExprRef>,
        is_input: &dyn Fn(&PhysicalExprRef) -> bool,
    ) -> Result<ShortCircuitExpr> {
        let is_nullable = tree.leaves().any(|leaf| leaf.nullable(self.schema).unwrap_or(true));
        let mut inputs = Inputs::default();
        let written = tree.try_map(&mut |leaf| inputs.substitute(leaf, self.schema, is_input))?;

        let input_schema = Arc::new(Schema::new(inputs.fields));
        let statistics = self.statistics.and_then(|all| {
            let columns =
                inputs.exprs.iter().map(|input| input.downcast_ref::<Column>().map(Column::index));
            columns.collect::<Option<Vec<_>>>().map(|columns| all.clone().project(Some(&columns)))
        });
        let compiler = JunctionCompiler(Compiler {
            config: self.config,
            schema: &input_schema,
            statistics: statistics.as_ref(),
        });
        let junction = match written.clone() {
            Tree::Junction(kind, arguments) => compiler.junction(kind, arguments)?,
            lone => compiler.junction(Kind::And, vec![lone])?,
        };
        Ok(ShortCircuitExpr::new(
            inputs.exprs,
            Program {
                written,
                junction,
                input_schema,
                is_nullable,
                #[cfg(feature = "proto")]
                options: self.classifier().options.clone(),
            },
        ))
    }
}

/// The children of the node that is being built.
#[derive(Default)]
struct Inputs {
    exprs: Vec<PhysicalExprRef>,
    fields: Vec<Field>,
}

impl Inputs {
    /// `leaf`, reading the inputs by position.
    fn substitute(
        &mut self,
        leaf: PhysicalExprRef,
        schema: &Schema,
        is_input: &dyn Fn(&PhysicalExprRef) -> bool,
    ) -> Result<PhysicalExprRef> {
        let substituted = leaf.transform_down(|node| {
            if !reads_the_batch(&node) && !is_input(&node) {
                return Ok(Transformed::no(node));
            }
            let position = match self.exprs.iter().position(|known| known.eq(&node)) {
                Some(position) => position,
                None => {
                    self.fields.push(input_field(&node, schema)?);
                    self.exprs.push(node);
                    self.exprs.len() - 1
                }
            };
            let column = Arc::new(Column::new(self.fields[position].name(), position));
            Ok(Transformed::new(column as _, true, TreeNodeRecursion::Jump))
        });
        substituted.data()
    }
}

/// A column, a call that the scan turns into one, or a leaf of the user's own that may read one.
fn reads_the_batch(node: &PhysicalExprRef) -> bool {
    node.children().is_empty()
        && !(node.is::<Literal>()
            || (node.is::<ScalarFunctionExpr>()
                && node.placement() != ExpressionPlacement::MoveTowardsLeafNodes)
            || node.is::<ScalarSubqueryExpr>()
            || node.is::<LambdaVariable>()
            || node.is::<ShortCircuitExpr>())
}

/// The field under which a junction reads the value of `expr`.
pub(crate) fn input_field(expr: &PhysicalExprRef, schema: &Schema) -> Result<Field> {
    let name = fmt_sql(expr.as_ref()).to_string();
    Ok(expr.return_field(schema)?.as_ref().clone().with_name(name).with_nullable(true))
}
