//! Reads a join's condition: which of its tests an index can look up, and which of its parts read one input.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{JoinSide, NullEquality, Result};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};
use datafusion_expr::Operator;
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::expressions::{BinaryExpr, Column, LambdaExpr};
use recursive::recursive;

use super::side::{PatternColumn, ROWS, RULES};
use crate::classify::Classifier;
use crate::compile::spellings::PatternTest;
use crate::compile::{Compiler, Root};
use crate::config::ShortCircuitOptions;
use crate::eval::{PrefilterExpr, is_strict};
use crate::exec::columns::column;
use crate::exec::join_parts::JoinParts;
use crate::exec::operators::lenient::LenientFilter;
use crate::functions::Carrier;
use crate::index::{Comparison, Shape, Test, can_be_looked_up};
use crate::learn::Properties;
use crate::rewrite::physical::{
    bodies, contains, has_lambda_variables, is_junction, replace_columns,
};
use crate::tree::{Context, Kind, Tree};

pub(crate) struct Reading<'a> {
    pub(super) options: &'a ShortCircuitOptions,
    /// The columns of both inputs, and then one for the numbers of each input's rows.
    pub(super) schema: Schema,
    pub(super) widths: [usize; 2],
    /// With a hash join's keys.
    pub(super) tree: Tree<PhysicalExprRef>,
    /// What stands around the condition in a judged join.
    pub(super) lenient: Option<LenientFilter>,
    /// For each input, the values of its rows that are kept once they are computed.
    pub(super) parts: [Vec<PhysicalExprRef>; 2],
    pub(super) patterns: Vec<PatternColumn>,
    pub(super) shape: Shape,
    /// Of a hash join's keys alone.
    pub(super) keys: Option<Shape>,
    has_costly_part: bool,
    /// What the written order computes for every row, if the other input has any.
    leading: Vec<PhysicalExprRef>,
}

impl<'a> Reading<'a> {
    /// `None` if no other operator can stand in for `join`.
    pub(crate) fn of(join: &JoinParts, options: &'a ShortCircuitOptions) -> Result<Option<Self>> {
        let is_known = join.plan.is::<NestedLoopJoinExec>() || join.plan.is::<HashJoinExec>();
        let Some(filter) = join.filter.filter(|_| is_known && join.null_aware_keys == 0) else {
            return Ok(None);
        };
        let inputs = [0, 1].map(|side| join.plan.children()[side].schema());
        let widths = inputs.each_ref().map(|input| input.fields().len());
        let fields =
            inputs.iter().flat_map(|input| input.fields()).map(|field| Field::clone(field));
        let numbers = ["rule", "row"].map(|name| Field::new(name, DataType::UInt64, false));
        let schema = Schema::new(Vec::from_iter(fields.chain(numbers)));

        let in_both = |side: usize, index: usize| column(&schema, side * widths[0] + index);
        let source = |column: &Column| {
            let source = &filter.column_indices()[column.index()];
            in_both(usize::from(source.side == JoinSide::Right), source.index)
        };
        let whole = replace_columns(Arc::clone(filter.expression()), source)?;
        let lenient = whole.downcast_ref::<LenientFilter>().cloned();
        let rest = Root::of(
            lenient.as_ref().map_or(&whole, |lenient| &lenient.condition),
            Context::Truth,
        )?
        .tree;
        let op = match join.null_equality {
            NullEquality::NullEqualsNothing => Operator::Eq,
            NullEquality::NullEqualsNull => Operator::IsNotDistinctFrom,
        };
        let mut keys = Vec::new();
        for (left, right) in &join.on {
            let [left, right] = [(0, left), (1, right)]
                .map(|(side, key)| replace_columns(Arc::clone(key), |c| in_both(side, c.index())));
            keys.push(Arc::new(BinaryExpr::new(left?, op, right?)) as PhysicalExprRef);
        }
        let first = if keys.is_empty() {
            Vec::from_iter(rest.leaves().next())
        } else {
            keys.iter().collect()
        };
        let leading = first
            .into_iter()
            .filter(|leaf| is_strict(leaf))
            .flat_map(|leaf| leaf.children())
            .cloned()
            .collect();
        let keys = Vec::from_iter(keys.into_iter().map(Tree::Leaf));
        let tree = Tree::Junction(Kind::Where, [keys.clone(), rest.into_conjuncts()].concat());
        if tree.is_volatile()
            || tree.leaves().any(has_lambda_variables)
            || join.plan.children()[RULES].boundedness().is_unbounded()
        {
            return Ok(None);
        }

        let mut reading = Self {
            options,
            schema,
            widths,
            tree: tree.clone(),
            lenient,
            parts: Default::default(),
            patterns: Vec::new(),
            shape: Shape::Unknown,
            keys: None,
            has_costly_part: false,
            leading,
        };
        if !keys.is_empty() {
            match Shape::of(&reading.tests(Tree::Junction(Kind::Where, keys))?) {
                keys @ Shape::Keys(_) => reading.keys = Some(keys),
                _ => return Ok(None),
            }
        }
        let has_one =
            |leaf: &PhysicalExprRef| contains(leaf, |part| reading.side_of_costly(part).is_some());
        reading.has_costly_part = tree.leaves().skip(join.on.len()).any(has_one);
        reading.shape = Shape::of(&reading.tests(tree)?);
        Ok(Some(reading))
    }

    pub(crate) fn has_patterns(&self) -> bool {
        self.shape.has_patterns()
    }

    /// Whether an index could find fewer pairs than the stock join tries. Beside a key, one bound alone seldom does.
    pub(crate) fn gains_from_an_index(&self) -> bool {
        let is_selective = |part: &Shape| match part {
            Shape::Keys(_) => false,
            Shape::Bounds(bounds) => bounds.len() > 1,
            other => other.pairs_up(),
        };
        match (&self.keys, &self.shape) {
            (None, shape) => shape.pairs_up(),
            (Some(_), Shape::All(parts)) => parts.iter().any(is_selective),
            (Some(_), _) => false,
        }
    }

    pub(super) fn may_gain(&self) -> bool {
        self.gains_from_an_index() || self.has_costly_part
    }

    pub(super) fn compiler<'s>(&'s self, schema: &'s Schema) -> Compiler<'s> {
        Compiler { schema, statistics: None, options: self.options, may_inline_errors: false }
    }

    pub(super) fn properties(&self, expr: &PhysicalExprRef) -> Properties {
        Classifier::new(self.options).physical(expr, &self.schema)
    }

    /// The input that `expr` reads, if it reads just one.
    pub(super) fn side_of(&self, expr: &PhysicalExprRef) -> Option<usize> {
        let sides = collect_columns(expr)
            .into_iter()
            .map(|column| usize::from(column.index() >= self.widths[0]));
        let sides = BTreeSet::from_iter(sides);
        sides.first().copied().filter(|_| sides.len() == 1)
    }

    /// The same, if `expr` is also a value that is worth keeping for its row. An AND or OR is not: what its
    /// NULL decides depends on where it stands.
    pub(super) fn side_of_costly(&self, expr: &PhysicalExprRef) -> Option<usize> {
        if expr.children().is_empty() || expr.is::<LambdaExpr>() || is_junction(expr) {
            return None;
        }
        let properties = self.properties(expr);
        self.side_of(expr).filter(|_| properties.expensive || properties.user_defined)
    }

    /// The number of `value` among the parts of the input on `side`.
    pub(super) fn part(&mut self, side: usize, value: &PhysicalExprRef) -> usize {
        position_or_push(&mut self.parts[side], Arc::clone(value))
    }

    /// The input of `value`, if that may be computed for all its rows.
    fn side_of_operand(&self, value: &PhysicalExprRef) -> Option<usize> {
        let is_harmless =
            |properties: Properties| properties.is_traceless() && !properties.user_defined;
        let is_leading = || {
            self.leading.iter().any(|leading| {
                leading.eq(value)
                    || (is_all_strict(leading) && contains(leading, |part| part.eq(value)))
            })
        };
        self.side_of(value).filter(|_| is_harmless(self.properties(value)) || is_leading())
    }

    #[recursive]
    fn tests(&mut self, tree: Tree<PhysicalExprRef>) -> Result<Tree<Test>> {
        let leaf = match tree {
            Tree::Junction(kind, arguments) => {
                return Ok(Tree::Junction(
                    kind,
                    arguments.into_iter().map(|a| self.tests(a)).collect::<Result<_>>()?,
                ));
            }
            Tree::Not(_) => return Ok(Tree::Leaf(Test::Other)),
            Tree::Leaf(leaf) => leaf,
        };
        // It keeps the pairs on which its condition holds or fails, and those are the candidates.
        let prefiltered =
            leaf.downcast_ref::<PrefilterExpr>().map(|prefilter| Arc::clone(&prefilter.0));
        let body = || {
            bodies(&leaf).next().filter(|_| Carrier::of_physical(&leaf) == Some(Carrier::Prefilter))
        };
        if let Some(condition) = prefiltered.or_else(body) {
            return self.tests(Root::of(&condition, Context::Truth)?.tree);
        }
        Ok(Tree::Leaf(match self.side_of_operand(&leaf) {
            Some(RULES) if !self.properties(&leaf).expensive => {
                Test::OfRule(self.part(RULES, &leaf))
            }
            Some(ROWS) if !self.properties(&leaf).expensive => Test::OfRow(self.part(ROWS, &leaf)),
            _ => self.pattern_test(&leaf).or_else(|| self.comparison(&leaf)).unwrap_or(Test::Other),
        }))
    }

    fn pattern_test(&mut self, leaf: &PhysicalExprRef) -> Option<Test> {
        let test = PatternTest::of(leaf, &self.schema)
            .filter(|test| !test.is_negated && self.side_of_operand(test.subject) == Some(ROWS))?;
        let table = self.pattern_table(&test)?;
        Some(Test::Pattern {
            table,
            rule: self.patterns[table].part,
            row: self.part(ROWS, test.subject),
        })
    }

    /// The number of the table of patterns that answers `test`, if one can.
    pub(super) fn pattern_table(&mut self, test: &PatternTest) -> Option<usize> {
        if test.is_comparison()
            || self.side_of(test.subject) != Some(ROWS)
            || self.side_of_operand(test.pattern) != Some(RULES)
        {
            return None;
        }
        let column = PatternColumn {
            part: self.part(RULES, test.pattern),
            spelling: test.spelling.clone(),
            conversion: test.conversion,
        };
        Some(position_or_push(&mut self.patterns, column))
    }

    fn comparison(&mut self, leaf: &PhysicalExprRef) -> Option<Test> {
        let comparison = leaf.downcast_ref::<BinaryExpr>()?;
        let (left, op, right) = (comparison.left(), *comparison.op(), comparison.right());
        let (rule, op, row) = match (self.side_of_operand(left)?, self.side_of_operand(right)?) {
            (RULES, ROWS) => (left, op, right),
            (ROWS, RULES) => (right, op.swap()?, left),
            _ => return None,
        };
        let types =
            [rule, row].map(|operand| operand.data_type(&self.schema).unwrap_or(DataType::Null));
        can_be_looked_up(&types[0], &types[1]).then(|| {
            Test::Comparison(Comparison {
                rule: self.part(RULES, rule),
                op,
                row: self.part(ROWS, row),
            })
        })
    }
}

/// Whether all the parts of `expr` are computed on all its rows.
fn is_all_strict(expr: &PhysicalExprRef) -> bool {
    !contains(expr, |node| is_junction(node) || !(is_strict(node) || node.children().is_empty()))
}

fn position_or_push<T: PartialEq>(all: &mut Vec<T>, item: T) -> usize {
    all.iter().position(|other| *other == item).unwrap_or_else(|| {
        all.push(item);
        all.len() - 1
    })
}
