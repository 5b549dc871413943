//! Turns a graph's nodes into the values, common expressions and passes of a program.

use std::cell::Cell;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{HashMap, HashSet, Result, ScalarValue};
use datafusion::physical_expr_common::physical_expr::fmt_sql;
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::expressions::Column;
use recursive::recursive;

use super::Compiler;
use super::comparisons::{Company, has_a_list, list_in_case};
use super::graph::{FieldOf, Form, Graph, Id, Node, Reads, StringTest};
use super::lists::ListDraft;
use super::survey::Survey;
use crate::eval::{
    Appetite, Argument, CommonExpr, Formula, Function, Output, PaidCall, Parse, ParsedField,
    PatternScan, Program, RepeatedValues, ShortCircuitExpr, Source, Value,
};
use crate::parse::Parser;
use crate::pattern::{Budget, Pattern, PatternSet};
use crate::rewrite::physical::{contains, has_lambda_variables, shift_lambda_variables};
use crate::tree::{Context, Tree};

pub(super) struct Builder<'g> {
    pub graph: &'g Graph<'g>,
    pub survey: &'g Survey<'g>,
    has_calls_to_wrap: bool,
    holds_programs: Cell<bool>,
    budget: Arc<Budget>,
    outputs: Vec<Output>,
    common_exprs: Vec<CommonExpr>,
    common_expr_of: HashMap<Id, usize>,
    computed_common_exprs: usize,
    passes: Vec<PassDraft>,
    pass_of: HashMap<Id, usize>,
    parses: Vec<Parse>,
    parse_of: HashMap<(Id, Option<&'g str>), usize>,
    pub screens: usize,
    pub lists: Vec<ListDraft>,
    /// The lists of the conditions that stand alone.
    pub list_of: HashMap<Company, usize>,
}

struct PassDraft {
    subject: usize,
    /// Each pattern with its number.
    patterns: HashMap<Pattern, usize>,
}

/// The common expressions that a formula reads, in the order of its columns.
#[derive(Default)]
struct Columns {
    common_exprs: Vec<usize>,
    position_of: HashMap<usize, usize>,
}

impl<'g> Builder<'g> {
    pub(super) fn new(graph: &'g Graph<'g>, survey: &'g Survey<'g>) -> Self {
        Self {
            graph,
            survey,
            has_calls_to_wrap: graph
                .nodes
                .iter()
                .any(|n| n.properties.user_defined || n.properties.can_panic),
            holds_programs: Cell::new(false),
            budget: Arc::default(),
            outputs: Vec::new(),
            common_exprs: Vec::new(),
            common_expr_of: HashMap::new(),
            computed_common_exprs: 0,
            passes: Vec::new(),
            pass_of: HashMap::new(),
            parses: Vec::new(),
            parse_of: HashMap::new(),
            screens: 0,
            lists: Vec::new(),
            list_of: HashMap::new(),
        }
    }

    /// Adds the output for node `id`, whose value `build` gives.
    pub(super) fn add_output(
        &mut self,
        id: Id,
        written: Tree<PhysicalExprRef>,
        build: impl FnOnce(&mut Self) -> Result<Value>,
    ) -> Result<()> {
        let (first_common_expr, first_pass) = (self.common_exprs.len(), self.passes.len());
        let value = build(self)?;

        // The written form may read more than the value does, as in `lower(s) LIKE ...`.
        let (mut stack, mut seen, mut inputs) = (vec![id], HashSet::new(), Vec::new());
        let mut shared = Vec::new();
        while let Some(id) = stack.pop() {
            if seen.insert(id) {
                let is_shared = |&&value: &&usize| {
                    matches!(self.common_exprs[value].source, Source::Shared { .. })
                };
                shared.extend(self.common_expr_of.get(&id).filter(is_shared));
                match &self.graph[id].form {
                    Form::Input => inputs.push(self.common_expr(id)?),
                    form => stack.extend(form.parts().into_iter().rev()),
                }
            }
        }
        self.outputs.push(Output {
            value,
            field: Arc::new(self.field(id)?.with_name("short_circuit")),
            properties: self.graph[id].properties,
            written,
            inputs,
            shared,
            appetite: Appetite::for_values(&self.common_exprs[first_common_expr..]),
            watch: OnceLock::new(),
            introduces: (first_common_expr..self.common_exprs.len(), first_pass..self.passes.len()),
        });
        Ok(())
    }

    pub(super) fn finish(self) -> Result<Program> {
        let lists = self
            .lists
            .into_iter()
            .map(|list| list.finish(&self.common_exprs, Arc::clone(&self.budget.account)))
            .collect::<Result<_>>()?;
        let (options, budget) = (self.graph.compiler.options, self.budget);
        let passes = self.passes.into_iter().map(|PassDraft { subject, patterns }| {
            let mut patterns: Vec<(Pattern, usize)> = patterns.into_iter().collect();
            patterns.sort_unstable_by_key(|&(_, number)| number);
            let patterns = patterns.into_iter().map(|(pattern, _)| pattern).collect();
            let (budget, clock) = (Arc::clone(&budget), options.clock().clone());
            PatternScan { subject, patterns: PatternSet::new(patterns, budget, clock) }
        });
        let mut program = Program::new(
            self.outputs,
            self.common_exprs,
            passes.collect(),
            lists,
            self.parses,
            options.clone(),
            Arc::clone(&budget.account),
        );
        program.holds_programs = self.holds_programs.get();
        Ok(program)
    }

    /// The value of a node, for one of its readers.
    pub(super) fn value(&mut self, id: Id, context: Context) -> Result<Value> {
        match self.survey.is_shared(id) {
            true => self.formula(&Tree::Leaf(id)).map(Value::Formula),
            false => self.computation(id, context),
        }
    }

    #[recursive]
    fn computation(&mut self, id: Id, context: Context) -> Result<Value> {
        let graph = self.graph;
        if !self.is_step(id) {
            let mut columns = Columns::default();
            let expr = self.rebuilt(id, &mut columns)?;
            return self.close(expr, columns, graph[id].properties.expensive).map(Value::Formula);
        }
        let data_type = || graph[id].expr.data_type(graph.compiler.schema);
        Ok(match &graph[id].form {
            _ if self.survey.company(id).is_some() => {
                Value::Condition(Box::new(self.argument(&Tree::Leaf(id), context)?))
            }
            _ if let Some(field) = self.survey.field(id) => self.parsed(id, field)?,
            Form::Case { branches, otherwise } => self.case(branches, *otherwise, data_type()?)?,
            Form::Coalesce(arguments) => {
                let arguments = arguments.iter().map(|&value| self.value(value, Context::Value));
                Value::Coalesce {
                    arguments: arguments.collect::<Result<_>>()?,
                    data_type: data_type()?,
                }
            }
            Form::Caught(catch, part) => Value::Caught {
                value: Box::new(self.value(*part, Context::Value)?),
                catch: *catch,
                field: Arc::new(self.field(id)?),
            },
            Form::Junction(tree) => Value::Condition(Box::new(self.argument(tree, context)?)),
            _ => Value::Condition(Box::new(self.argument(&Tree::Leaf(id), context)?)),
        })
    }

    fn parsed(&mut self, id: Id, field: &'g FieldOf) -> Result<Value> {
        let parse = match self.parse_of.get(&field.parser()) {
            Some(&parse) => parse,
            None => {
                let (subject, parser) =
                    (self.common_expr(field.subject)?, Parser::for_family_of(&field.cut)?);
                self.parses.push(Parse { subject, parser, meter: Default::default() });
                *self.parse_of.entry(field.parser()).or_insert(self.parses.len() - 1)
            }
        };
        let written = Arc::clone(&self.graph[id].expr);
        let (piece, data_type) = (
            self.parses[parse].parser.add(&field.cut),
            written.data_type(self.graph.compiler.schema)?,
        );
        Ok(Value::Parsed(Box::new(ParsedField {
            parse,
            piece,
            finish: field.finish.clone(),
            data_type,
            written,
        })))
    }

    /// Each run of `branches` that makes a list stands in the ELSE of those before it.
    #[recursive]
    fn case(
        &mut self,
        branches: &[[Id; 2]],
        otherwise: Option<Id>,
        data_type: DataType,
    ) -> Result<Value> {
        let Some(run) = list_in_case(branches, self.graph) else {
            let branches = self.branches(branches)?;
            let otherwise = otherwise.map(|value| self.value(value, Context::Value)).transpose()?;
            return Ok(Value::Case { branches, otherwise: otherwise.map(Box::new), data_type });
        };
        let (before, after) = (self.branches(&branches[..run.start])?, &branches[run.end..]);
        let constant =
            otherwise.map_or(Some(ScalarValue::Null), |value| self.graph.constant(value));
        let last = (
            self.case(after, otherwise, data_type.clone())?,
            constant.filter(|_| after.is_empty()),
        );
        let choice = self.choice(&branches[run], last, data_type.clone())?;
        Ok(if before.is_empty() {
            choice
        } else {
            Value::Case { branches: before, otherwise: Some(Box::new(choice)), data_type }
        })
    }

    fn branches(&mut self, branches: &[[Id; 2]]) -> Result<Vec<(Argument, Value)>> {
        let branch = |&[when, then]: &[Id; 2]| {
            Ok((self.condition(when, Context::Truth)?, self.value(then, Context::Value)?))
        };
        branches.iter().map(branch).collect()
    }

    /// Whether the node itself is evaluated by us, and not by DataFusion within a formula.
    fn is_step(&self, id: Id) -> bool {
        let is_lazy = matches!(
            self.graph[id].form,
            Form::Junction(_) | Form::Case { .. } | Form::Coalesce(_) | Form::Caught(..)
        );
        (is_lazy
            || self.survey.test(id).is_some()
            || self.survey.field(id).is_some()
            || self.survey.company(id).is_some())
            // A formula computes all its inputs first.
            && (self.survey.needs_program(id) || (is_lazy && self.graph.compiler.may_inline_errors))
    }

    /// DataFusion's evaluation of `tree`, with a column for each part that is ours.
    pub(super) fn formula(&mut self, tree: &Tree<Id>) -> Result<Formula> {
        let mut columns = Columns::default();
        let expr = tree.clone().try_map(&mut |leaf| self.operand(leaf, &mut columns))?.into_plain();
        let computes = |&leaf: &Id| self.graph[leaf].properties.expensive && !self.is_common(leaf);
        self.close(expr, columns, tree.leaves().any(computes))
    }

    fn is_common(&self, id: Id) -> bool {
        self.graph[id].form == Form::Input || self.survey.is_shared(id) || self.is_step(id)
    }

    /// Whether a formula for `tree` reads nothing that we have to compute.
    pub(super) fn is_all_datafusion(&self, tree: &Tree<Id>) -> bool {
        !tree.leaves().any(|&leaf| self.survey.needs_program(leaf)) && !has_a_list(tree, self.graph)
    }

    fn operand(&mut self, id: Id, columns: &mut Columns) -> Result<PhysicalExprRef> {
        if !self.is_common(id) {
            return self.rebuilt(id, columns);
        }
        let common_expr = self.common_expr(id)?;
        let position = *columns.position_of.entry(common_expr).or_insert_with(|| {
            columns.common_exprs.push(common_expr);
            columns.common_exprs.len() - 1
        });
        Ok(Arc::new(Column::new(self.common_exprs[common_expr].field.name(), position)))
    }

    /// The node's expression over `columns`.
    #[recursive]
    fn rebuilt(&mut self, id: Id, columns: &mut Columns) -> Result<PhysicalExprRef> {
        let (graph, expr) = (self.graph, Arc::clone(&self.graph[id].expr));
        match &graph[id].form {
            Form::Call(children) if children.is_empty() => Ok(expr),
            Form::Call(children) => {
                let children = children.iter().map(|&child| self.operand(child, columns));
                let mut children = children.collect::<Result<Vec<_>>>()?;
                children.extend(expr.children().into_iter().skip(children.len()).cloned());
                expr.with_new_children(children)
            }
            Form::Junction(tree) => {
                Ok(tree.clone().try_map(&mut |leaf| self.operand(leaf, columns))?.into_plain())
            }
            _ => {
                let substituted = expr.transform_down(|node| {
                    let Some(input) = graph.input(&node) else { return Ok(Transformed::no(node)) };
                    Ok(Transformed::new(
                        self.operand(input, columns)?,
                        true,
                        TreeNodeRecursion::Jump,
                    ))
                });
                substituted.data()
            }
        }
    }

    fn close(
        &self,
        expr: PhysicalExprRef,
        columns: Columns,
        is_expensive: bool,
    ) -> Result<Formula> {
        let common_exprs = columns.common_exprs;
        // A lambda's variables must be numbered after all the columns, and there may be more now.
        let expr = shift_lambda_variables(expr, common_exprs.len())?;
        let fields: Vec<FieldRef> =
            common_exprs.iter().map(|&s| Arc::clone(&self.common_exprs[s].field)).collect();
        let schema = Arc::new(Schema::new(fields));
        let sources =
            || common_exprs.iter().map(|&common_expr| &self.common_exprs[common_expr].source);
        let only_compares = sources()
            .any(|source| matches!(source, Source::Shared { .. } | Source::Paid(_)))
            && !sources().any(|source| matches!(source, Source::Step(_)))
            && self.graph.compiler.classifier().physical(&expr, &schema).is_trivial();
        let compiler = Compiler { schema: &schema, ..self.graph.compiler };
        let only_checks = sources().all(|source| matches!(source, Source::Input(_)))
            && compiler.is_trivial_but_for_checks(&expr);
        let may_repeat = common_exprs.len() == 1
            && schema.field(0).data_type().is_string()
            && contains(&expr, |node| compiler.is_slow_call(node))
            && {
                let properties = compiler.classifier().physical(&expr, &schema);
                properties.is_traceless() && !properties.is_paid
            };
        let expr = if is_expensive && !has_lambda_variables(&expr) {
            compiler.with_stand_ins(expr)?
        } else {
            expr
        };
        let expr = if self.has_calls_to_wrap { compiler.with_wrapped_calls(expr)? } else { expr };
        let has_program = contains(&expr, |node| node.is::<ShortCircuitExpr>());
        self.holds_programs.update(|holds| holds || has_program);
        Ok(Formula {
            has_program,
            expr,
            schema,
            common_exprs,
            is_expensive,
            only_compares,
            only_checks,
            search: OnceLock::new(),
            repeats: may_repeat.then(|| RepeatedValues::new(Arc::clone(&self.budget.account))),
        })
    }

    pub(super) fn common_expr(&mut self, id: Id) -> Result<usize> {
        if let Some(&common_expr) = self.common_expr_of.get(&id) {
            return Ok(common_expr);
        }
        let (name, source) = if self.graph[id].form == Form::Input {
            let input = Arc::clone(&self.graph[id].expr);
            (fmt_sql(input.as_ref()).to_string(), Source::Input(Arc::clone(&input)))
        } else {
            let source = self.computed_source(id)?;
            self.computed_common_exprs += 1;
            (format!("${}", self.computed_common_exprs), source)
        };
        let field = Arc::new(self.field(id)?.with_name(name).with_nullable(true));
        let properties = self.graph[id].properties;
        let is_trivial = properties.is_infallible() && !properties.expensive;
        self.common_exprs.push(CommonExpr { field, source, is_trivial, rule: OnceLock::new() });
        self.common_expr_of.insert(id, self.common_exprs.len() - 1);
        Ok(self.common_exprs.len() - 1)
    }

    fn computed_source(&mut self, id: Id) -> Result<Source> {
        if self.graph.is_paid_call(id) {
            return self.paid_call(id).map(Source::Paid);
        }
        let value = self.computation(id, Context::Value)?;
        let is_kept = self.survey.is_shared(id) || self.survey.is_a_subject(id);
        Ok(if is_kept {
            Source::Shared { value, meter: Default::default() }
        } else {
            Source::Step(value)
        })
    }

    fn paid_call(&mut self, id: Id) -> Result<PaidCall> {
        let (graph, call) = (self.graph, &self.graph[id].expr);
        let (mut operands, mut arguments, mut fields) = (Vec::new(), Vec::new(), Vec::new());
        for part in graph[id].form.parts() {
            let Node { expr, properties, reads, form, .. } = &graph[part];
            // A constant stays in place, since some functions insist on a scalar.
            if *reads == Reads::None
                && !properties.is_volatile()
                && !self.survey.needs_program(part)
                && !matches!(form, Form::Junction(_))
            {
                operands.push(Arc::clone(expr));
            } else {
                operands.push(Arc::new(Column::new("argument", arguments.len())) as _);
                arguments.push(self.value(part, Context::Value)?);
                fields.push(self.field(part)?.with_nullable(true));
            }
        }
        let is_volatile =
            graph.compiler.classifier().physical_node(call, graph.compiler.schema).is_volatile();
        let function =
            Function::new(Arc::clone(call).with_new_children(operands)?, fields, is_volatile);
        let price = graph.compiler.hint(call).and_then(|hint| hint.price);
        Ok(PaidCall::new(function, arguments, price, Arc::clone(call)))
    }

    pub(super) fn is_input(&self, common_expr: usize) -> bool {
        matches!(self.common_exprs[common_expr].source, Source::Input(_))
    }

    fn field(&self, id: Id) -> Result<Field> {
        let (graph, schema) = (self.graph, self.graph.compiler.schema);
        let Form::Junction(tree) = &graph[id].form else {
            return Ok(graph[id].expr.return_field(schema)?.as_ref().clone());
        };
        let is_nullable =
            tree.leaves().any(|&leaf| graph[leaf].expr.nullable(schema).unwrap_or(true));
        Ok(Field::new("", DataType::Boolean, is_nullable))
    }

    /// The pass for `tests` of one subject, and the numbers of their patterns there.
    pub(super) fn pass_for(
        &mut self,
        subject: Id,
        tests: &[&StringTest],
    ) -> Result<(usize, Vec<usize>)> {
        let common_expr = self.common_expr(subject)?;
        let number = *self.pass_of.entry(subject).or_insert_with(|| {
            self.passes.push(PassDraft { subject: common_expr, patterns: HashMap::new() });
            self.passes.len() - 1
        });
        let pass = &mut self.passes[number];
        let patterns = tests.iter().flat_map(|test| test.patterns.clone());
        let patterns = patterns.flat_map(Pattern::into_alternatives).map(|pattern| {
            let next = pass.patterns.len();
            *pass.patterns.entry(pattern).or_insert(next)
        });
        Ok((number, patterns.collect()))
    }
}
