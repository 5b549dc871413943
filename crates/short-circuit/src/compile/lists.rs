//! Builds the lists of rules that [`comparisons`](super::comparisons) has found.

use std::sync::{Arc, OnceLock};

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{HashMap, Result, ScalarValue, internal_err};
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::expressions::{BinaryExpr, Column};

use super::builder::Builder;
use super::comparisons::{Company, Comparisons, shape_of};
use super::graph::{Form, Id};
use crate::eval::{Choice, CommonExpr, EvalMethod, Listed, RuleGroup, RuleList, Value};
use crate::rows::account::Account;
use crate::tree::{Context, Kind, Tree};

/// A [`RuleList`] that may yet get more rules.
#[derive(Default)]
pub(super) struct ListDraft {
    /// Each with its common expression.
    subjects: Vec<(Id, usize)>,
    rules: Vec<Comparisons>,
}

impl Builder<'_> {
    /// Adds `condition`, or its opposite, to `list`, and gives its number there.
    fn add_rule(&mut self, list: usize, condition: &Tree<Id>, is_negated: bool) -> Result<usize> {
        let Some(rule) = Comparisons::of(condition, is_negated, self.graph) else {
            return internal_err!("a condition that was listed has more than comparisons");
        };
        for &(subject, ..) in rule.form.leaves() {
            if self.lists[list].subjects.iter().all(|&(known, _)| known != subject) {
                let common_expr = self.common_expr(subject)?;
                self.lists[list].subjects.push((subject, common_expr));
            }
        }
        self.lists[list].rules.push(rule);
        Ok(self.lists[list].rules.len() - 1)
    }

    fn new_list(&mut self) -> usize {
        self.lists.push(ListDraft::default());
        self.lists.len() - 1
    }

    /// The junction of these `arguments`.
    pub(super) fn listed_junction(
        &mut self,
        kind: Kind,
        arguments: &[&Tree<Id>],
        context: Context,
    ) -> Result<EvalMethod> {
        let (list, is_negated) = (self.new_list(), kind != Kind::Or);
        for argument in arguments {
            self.add_rule(list, argument, is_negated)?;
        }
        Ok(EvalMethod::Listed(Listed { list, rule: None, is_negated, context }))
    }

    /// A condition that stands alone, and shares a list with the others of its `company`.
    pub(super) fn listed_condition(
        &mut self,
        id: Id,
        company: Company,
        context: Context,
    ) -> Result<EvalMethod> {
        let list = match self.list_of.get(&company) {
            Some(&list) => list,
            None => self.new_list(),
        };
        self.list_of.insert(company, list);
        let is_truth_test =
            matches!(self.graph[id].form, Form::Junction(Tree::Junction(Kind::Where, _)));
        let context = if is_truth_test { Context::Truth } else { context };
        Ok(EvalMethod::Listed(Listed {
            list,
            rule: Some(self.add_rule(list, &Tree::Leaf(id), false)?),
            is_negated: false,
            context,
        }))
    }

    /// A CASE of these `branches`, all of which are listed. `last` is for the rows that take none.
    pub(super) fn choice(
        &mut self,
        branches: &[[Id; 2]],
        (last, constant): (Value, Option<ScalarValue>),
        data_type: DataType,
    ) -> Result<Value> {
        let (graph, list, mut values) = (self.graph, self.new_list(), Vec::new());
        for &[when, then] in branches {
            self.add_rule(list, &Tree::Leaf(when), false)?;
            values.push(self.value(then, Context::Value)?);
        }
        values.push(last);
        let constants = branches.iter().map(|&[_, then]| graph.constant(then)).chain([constant]);
        let constants = constants
            .map(|constant| constant?.cast_to(&data_type).ok())
            .collect::<Option<Vec<_>>>();
        let constants = constants.and_then(|constants| ScalarValue::iter_to_array(constants).ok());
        let written = Tree::Junction(
            Kind::Or,
            branches.iter().map(|&[when, _]| graph.written(&Tree::Leaf(when))).collect(),
        );
        let constants = constants.filter(|constants| *constants.data_type() == data_type);
        Ok(Value::Choice(Box::new(Choice {
            list,
            values,
            constants,
            data_type,
            written,
            seen: Default::default(),
        })))
    }
}

impl ListDraft {
    pub(super) fn finish(
        self,
        common_exprs: &[CommonExpr],
        account: Arc<Account>,
    ) -> Result<RuleList> {
        let (ids, subjects): (Vec<Id>, Vec<usize>) = self.subjects.into_iter().unzip();
        let (mut members, mut group_of, mut places) =
            (Vec::<Vec<u32>>::new(), HashMap::new(), Vec::new());
        for (rule, number) in self.rules.iter().zip(0..) {
            let group = *group_of.entry(&rule.form).or_insert(members.len());
            members.resize_with(members.len().max(group + 1), Vec::new);
            places.push((group, members[group].len()));
            members[group].push(number);
        }
        let group = |rules: Vec<u32>| {
            let first = &self.rules[rules[0] as usize];
            let column = |leaf: usize| {
                ScalarValue::iter_to_array(
                    rules.iter().map(|&rule| self.rules[rule as usize].constants[leaf].clone()),
                )
            };
            let constants = (0..first.constants.len()).map(column).collect::<Result<Vec<_>>>()?;
            let types = subjects
                .iter()
                .map(|&subject| common_exprs[subject].field.data_type())
                .chain(constants.iter().map(|c| c.data_type()));
            let schema = Schema::new(Vec::from_iter(
                types.map(|data_type| Field::new("", data_type.clone(), true)),
            ));
            let mut next_constant = subjects.len()..;
            let condition = first.form.clone().map(&mut |(subject, op, _)| {
                let columns = [ids.iter().position(|&id| id == subject), next_constant.next()];
                let [subject, constant] = columns
                    .map(|column| Arc::new(Column::new("", column.unwrap_or_default())) as _);
                Arc::new(BinaryExpr::new(subject, op, constant)) as PhysicalExprRef
            });
            let (shape, schema) = (shape_of(&first.form, &ids), Arc::new(schema));
            Ok(RuleGroup {
                rules,
                constants,
                condition: condition.into_plain(),
                schema,
                shape,
                index: OnceLock::new(),
            })
        };
        let groups = members.into_iter().map(group).collect::<Result<_>>()?;
        let matched = vec![0; places.len()].into();
        Ok(RuleList { subjects, groups, places, account, meter: Default::default(), matched })
    }
}
