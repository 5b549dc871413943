//! The risks of a logical plan.

use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchemaRef, ScalarValue, TableReference};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion_expr::simplify::SimplifyContext;
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{Expr, JoinType, LogicalPlan, Operator, TableScan};
use recursive::recursive;

use super::risks::{Flow, Origin, Origins, Reader, Risks, open_sealed};
use crate::classify::Classifier;
use crate::functions::{Carrier, Try};
use crate::guard::key_check::is_key_check;
use crate::rewrite::descent::filterable_sides;
use crate::rewrite::logical::{contains, is_async_call, subquery_of};
use crate::rewrite::plan::input_schema;
use crate::tree::{Context, Tree};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reading {
    /// With the guards that the contract promises, and no others.
    AsWritten,
    /// With whatever keeps rows from a risk.
    AsItRuns,
}

pub(super) fn risks(plan: &LogicalPlan, reading: Reading, classifier: Classifier) -> Risks {
    let mut walk = Walk { reading, classifier, risks: Risks::default(), scopes: Vec::new() };
    walk.flow(plan, None);
    walk.risks
}

struct Walk<'a> {
    reading: Reading,
    classifier: Classifier<'a>,
    risks: Risks,
    /// The columns that the operator reads, after those of the queries around it.
    scopes: Vec<(DFSchemaRef, Vec<Origins>)>,
}

impl Walk<'_> {
    /// `alias` is the nearest above `plan`, which tells the scans of one table apart.
    #[recursive]
    fn flow<'p>(&mut self, plan: &'p LogicalPlan, mut alias: Option<&'p TableReference>) -> Flow {
        match plan {
            LogicalPlan::TableScan(scan) => return self.scan(scan, alias),
            // Its side plan judges the errors of a key, of which less is promised.
            LogicalPlan::Join(join) if is_key_check(join) => return self.flow(&join.left, alias),
            // DataFusion gives a name like that to what was a subquery.
            LogicalPlan::SubqueryAlias(node) => {
                alias = Some(&node.alias).filter(|alias| !alias.table().starts_with("__"));
            }
            _ => {}
        }
        let inputs: Vec<Flow> =
            plan.inputs().into_iter().map(|input| self.flow(input, alias)).collect();
        let schema = input_schema(plan);
        let origins_of = |(relation, field): (Option<&TableReference>, &FieldRef)| {
            let mut found = plan.inputs().into_iter().zip(&inputs).filter_map(|(input, flow)| {
                flow.columns.get(input.schema().index_of_column_by_name(relation, field.name())?)
            });
            found.next().cloned()
        };
        self.scopes.push((
            Arc::clone(&schema),
            schema.iter().map(|c| origins_of(c).unwrap_or_default()).collect(),
        ));

        let all_guards = || inputs.iter().flat_map(|input| input.guards.clone());
        let mut flow = Flow { columns: Vec::new(), guards: all_guards().collect() };
        let exprs = plan.expressions();
        let is_condition = matches!(plan, LogicalPlan::Filter(_) | LogicalPlan::Join(_));
        let key_count = if let LogicalPlan::Join(join) = plan { 2 * join.on.len() } else { 0 };
        let (keys, others) = exprs.split_at(key_count);
        let key_guards =
            if self.reading == Reading::AsWritten { Vec::new() } else { flow.guards.clone() };
        for key in keys {
            self.add(key, false, &key_guards, &schema);
            flow.guards.extend((self.reading == Reading::AsItRuns).then(|| self.origins(key)));
        }
        // A safe conjunct is a guard wherever it stands, and the evaluator lets it save a row.
        if is_condition
            && (self.reading == Reading::AsItRuns || !exprs.iter().any(Expr::is_volatile))
        {
            let conjuncts = exprs.iter().flat_map(split_conjunction);
            let safe =
                conjuncts.filter(|conjunct| self.classifier.logical(conjunct, &schema).is_safe());
            flow.guards
                .extend(safe.map(|conjunct| self.tested(conjunct, &schema)).collect::<Vec<_>>());
        }
        // DataFusion 56 folds the guards beside a NULL conjunct away, and that conjunct guards alone.
        let is_null = |conjunct: &Expr| conjunct.as_literal().is_some_and(ScalarValue::is_null);
        let lets_no_row_in = |expr: &Expr| {
            is_condition
                && self.reading == Reading::AsItRuns
                && split_conjunction(expr).into_iter().any(is_null)
        };
        for expr in others.iter().filter(|expr| !lets_no_row_in(expr)).collect::<Vec<_>>() {
            self.add(expr, is_condition, &flow.guards, &schema);
        }
        self.pass(plan, &exprs, &inputs, &mut flow);

        // A column that no input has is computed by the expression of its name, or else by any.
        let computed = |name: &str| {
            let named = exprs.iter().find(|expr| expr.qualified_name().1 == name);
            named.map_or_else(
                || exprs.iter().flat_map(|e| self.origins(e)).collect(),
                |e| self.origins(e),
            )
        };
        flow.columns = match plan {
            LogicalPlan::Projection(_) => exprs.iter().map(|expr| self.origins(expr)).collect(),
            LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Union(_)
            | LogicalPlan::RecursiveQuery(_) => {
                let at = |i| {
                    inputs
                        .iter()
                        .filter_map(|input| input.columns.get(i))
                        .flatten()
                        .cloned()
                        .collect()
                };
                (0..plan.schema().fields().len()).map(at).collect()
            }
            _ => plan
                .schema()
                .iter()
                .map(|c| origins_of(c).unwrap_or_else(|| computed(c.1.name())))
                .collect(),
        };
        self.scopes.pop();
        flow
    }

    fn scan(&mut self, scan: &TableScan, alias: Option<&TableReference>) -> Flow {
        let table = alias.unwrap_or(&scan.table_name).table();
        let origin =
            |column: &String| Origin { table: Some(table.to_owned()), column: column.clone() };
        let columns = scan
            .projected_schema
            .fields()
            .iter()
            .map(|field| Origins::from([origin(field.name())]));
        let mut flow = Flow { columns: columns.collect(), guards: Vec::new() };
        for filter in scan.filters.iter().filter(|_| self.reading == Reading::AsItRuns) {
            self.risks.test(
                filter.column_refs().into_iter().map(|c| origin(&c.name)).collect(),
                &mut flow,
            );
        }
        flow
    }

    /// Makes `flow.guards` those of the rows that leave `plan`.
    fn pass(&mut self, plan: &LogicalPlan, exprs: &[Expr], inputs: &[Flow], flow: &mut Flow) {
        let is_written = self.reading == Reading::AsWritten;
        match plan {
            LogicalPlan::Join(join) if is_written && join.join_type != JoinType::Inner => {
                let kept = inputs
                    .iter()
                    .zip(filterable_sides(join.join_type))
                    .filter(|(_, is_kept)| *is_kept);
                flow.guards = kept.flat_map(|(input, _)| input.guards.clone()).collect();
            }
            LogicalPlan::Filter(_) | LogicalPlan::Join(_) => {
                for condition in exprs.iter().flat_map(split_conjunction) {
                    self.risks.test(self.tested(condition, &input_schema(plan)), flow);
                }
            }
            // Each branch has guards of its own.
            LogicalPlan::Union(_) | LogicalPlan::RecursiveQuery(_) if is_written => {
                let is_guarded = inputs.iter().all(|input| !input.guards.is_empty());
                let any = flow.guards.drain(..).flatten().collect();
                flow.guards.extend(is_guarded.then_some(any));
            }
            _ => {}
        }
    }

    fn add(&mut self, expr: &Expr, is_condition: bool, guards: &[Origins], schema: &DFSchemaRef) {
        let _infallible = expr.apply(|node| {
            subquery_of(node).map(|subquery| self.flow(&subquery.subquery, None));
            Ok(TreeNodeRecursion::Continue)
        });
        let mut risks = std::mem::take(&mut self.risks);
        let is_written = self.reading == Reading::AsWritten;
        // An async call is masked in the physical plan.
        let is_lazy = is_written || contains(expr, is_async_call);
        let reader = Reader {
            origins: &|expr| self.origins(expr),
            tested: &|step| {
                self.tested(&step.clone().into_condition(Tree::<Expr>::into_plain), schema)
            },
            is_dead_end: &|step| {
                !is_written && step.leaves().iter().any(|leaf| leaf.as_literal().is_some())
            },
            can_fail: &|node| {
                subquery_of(node).is_none() && self.classifier.logical_node(node, schema).can_fail
            },
            drops_errors: &|node| {
                Carrier::of(node).is_some_and(Carrier::drops_errors) || Try::of(node).is_some()
            },
            open: if is_lazy { &Tree::open } else { &open_sealed },
        };
        risks.add(
            expr,
            if is_condition { Context::Truth } else { Context::Value },
            guards,
            &reader,
        );
        // Less is promised of a key, so it also counts as written without any guard.
        let _infallible = expr.apply(|node| {
            if is_written && is_condition && may_be_key(node) {
                risks.add(node, Context::Value, &[], &reader);
            }
            Ok(TreeNodeRecursion::Continue)
        });
        self.risks = risks;
    }

    /// What `guard` is sure to test in the end.
    fn tested(&self, guard: &Expr, schema: &DFSchemaRef) -> Origins {
        if self.reading == Reading::AsItRuns {
            return self.origins(guard);
        }
        let context = SimplifyContext::builder().with_schema(Arc::clone(schema)).build();
        match ExprSimplifier::new(context).simplify(guard.clone()) {
            Ok(simplified) => self.origins(&simplified),
            Err(_) => Origins::new(),
        }
    }

    fn origins(&self, expr: &Expr) -> Origins {
        let find = |column: &Column, depth: usize| {
            let mut scopes = self.scopes.iter().rev().skip(depth);
            scopes.find_map(|(schema, columns)| columns.get(schema.maybe_index_of_column(column)?))
        };
        let mut origins = Origins::new();
        let _infallible = expr.apply(|node| {
            // This is what DISTINCT ON becomes. Its keys choose a value, and are no part of it.
            if let Expr::AggregateFunction(call) = node
                && call.func.name() == "first_value"
            {
                origins.extend(call.params.args.iter().flat_map(|value| self.origins(value)));
                return Ok(TreeNodeRecursion::Jump);
            }
            let outer = subquery_of(node)
                .iter()
                .flat_map(|subquery| &subquery.outer_ref_columns)
                .collect::<Vec<_>>();
            for (reference, depth) in outer.into_iter().map(|r| (r, 0)).chain([(node, 1)]) {
                let found = match reference {
                    Expr::Column(column) => find(column, 0),
                    Expr::OuterReferenceColumn(_, column) => find(column, depth),
                    _ => None,
                };
                origins.extend(found.into_iter().flatten().cloned());
            }
            Ok(TreeNodeRecursion::Continue)
        });
        origins
    }
}

fn may_be_key(node: &Expr) -> bool {
    let reads_rows = |operand: &Expr| operand.any_column_refs() || operand.contains_outer();
    match node {
        Expr::BinaryExpr(e) => {
            matches!(e.op, Operator::Eq | Operator::NotEq | Operator::IsNotDistinctFrom)
                && reads_rows(&e.left)
                && reads_rows(&e.right)
        }
        other => matches!(other, Expr::InSubquery(_)),
    }
}
