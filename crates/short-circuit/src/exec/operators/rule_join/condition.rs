//! A rule join's condition, compiled to run on pairs.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::utils::take_function_args;
use datafusion::common::{HashSet, Result};
use datafusion::physical_expr::utils::collect_columns;
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::expressions::Column;
use recursive::recursive;

use super::Reading;
use super::block::Block;
use super::routines::{MatchesRule, Once};
use super::side::{Part, Parts, ROWS, RULES, Side, Sides};
use crate::compile::Root;
use crate::compile::spellings::PatternTest;
use crate::eval::{Answer, RoutineExpr, bind};
use crate::exec::columns::column;
use crate::exec::operators::lenient::LenientFilter;
use crate::exec::profile::joins::JoinTallies;
use crate::index::Shape;
use crate::learn::Properties;
use crate::rewrite::physical::replace_columns;
use crate::rows::Rows;
use crate::tree::{Context, Kind, Tree};

#[derive(Debug)]
pub(super) struct Condition {
    /// If an index can gain.
    pub shape: Option<Shape>,
    /// Of a hash join's keys.
    pub keys: Option<Shape>,
    pub parts: Arc<Parts>,
    /// With Arrow's kernels for the rules' patterns.
    pub as_written: OnPairs,
    /// With those patterns compiled, if there are any.
    pub with_patterns: Option<OnPairs>,
    pub properties: Properties,
    pub tallies: Arc<JoinTallies>,
}

#[derive(Debug)]
pub(super) struct OnPairs {
    expr: PhysicalExprRef,
    schema: SchemaRef,
    /// For each column of that, an input and its column there, or else the numbers of its rows.
    sources: Vec<(usize, Option<usize>)>,
    /// Whether a value that is the same for all pairs may be passed as a constant. Not every function treats that alike.
    takes_scalars: bool,
}

impl Condition {
    pub(super) fn new(reading: Reading) -> Result<Self> {
        let properties = reading.compiler(&reading.schema).properties(&reading.tree);
        let mut builder = Builder { reading, sides: Arc::default(), costly: HashSet::new() };
        let as_written = builder.on_pairs(false)?;
        let with_patterns = builder.on_pairs(true)?;
        let each = [builder.parts(RULES)?, builder.parts(ROWS)?];
        let Builder { reading, sides, .. } = builder;
        let shape = reading.gains_from_an_index().then_some(reading.shape);
        let with_patterns = (!reading.patterns.is_empty()).then_some(with_patterns);
        let parts = Arc::new(Parts { each, patterns: reading.patterns, sides });
        let tallies = Arc::new(JoinTallies::new(reading.tree));
        Ok(Self {
            shape,
            keys: reading.keys,
            parts,
            as_written,
            with_patterns,
            properties,
            tallies,
        })
    }

    /// Those that have figures to report.
    pub(super) fn expressions(&self) -> Vec<PhysicalExprRef> {
        self.with_patterns
            .iter()
            .chain([&self.as_written])
            .map(|form| Arc::clone(&form.expr))
            .collect()
    }
}

impl OnPairs {
    /// The pairs of `block` for which it is true.
    pub(super) fn matches(&self, block: &Block, sides: [&Side; 2]) -> Result<Rows> {
        let operands = self.sources.iter().map(|&(side, column)| {
            let operand = match column {
                Some(column) => block.picks[side].of(sides[side].batch.column(column))?,
                None => block.picks[side].numbers(sides[side]),
            };
            if self.takes_scalars {
                Ok(operand)
            } else {
                operand.into_array(block.len).map(Into::into)
            }
        });
        let (expr, pairs) = bind(
            &self.expr,
            Arc::clone(&self.schema),
            operands.collect::<Result<_>>()?,
            block.len,
        )?;
        Ok(Answer::read(expr.evaluate(&pairs)?, &Rows::all(block.len))?.is_true)
    }
}

struct Builder<'a> {
    reading: Reading<'a>,
    sides: Arc<Sides>,
    /// The parts that the condition reads, each as its input and its number there.
    costly: HashSet<(usize, usize)>,
}

impl Builder<'_> {
    fn on_pairs(&mut self, compiles_patterns: bool) -> Result<OnPairs> {
        let tree = self
            .reading
            .tree
            .clone()
            .try_map(&mut |leaf| self.with_routines(leaf, compiles_patterns))?;
        let lenient = self.reading.lenient.as_ref();
        let numbers = lenient.iter().flat_map(|lenient| &lenient.numbers);
        let narrow = Narrow::to(tree.leaves().chain(numbers), &self.reading.schema)?;
        let tree = tree.try_map(&mut |leaf| narrow.renumbered(&leaf))?;
        let compiler = self.reading.compiler(&narrow.schema);
        let is_simple =
            |field: &FieldRef| field.data_type().is_primitive() || field.data_type().is_string();
        let takes_scalars = narrow.schema.fields().iter().all(is_simple)
            && !compiler.properties(&tree).user_defined;

        let tree = <[_; 1]>::try_from(tree.into_conjuncts())
            .map_or_else(|all| Tree::Junction(Kind::Where, all), |[only]| only);
        let [mut expr] = take_function_args(
            "compile",
            compiler.compile_roots(vec![Root { tree, context: Context::Truth }])?,
        )?;
        if let Some(lenient) = lenient {
            let numbers = lenient
                .numbers
                .iter()
                .map(|numbers| narrow.renumbered(numbers))
                .collect::<Result<_>>()?;
            expr = Arc::new(LenientFilter { condition: expr, numbers, ..lenient.clone() });
        }
        let [first, second] = self.reading.widths;
        let source = |&column: &usize| match column {
            _ if column < first => (RULES, Some(column)),
            _ if column < first + second => (ROWS, Some(column - first)),
            _ => (column - first - second, None),
        };
        Ok(OnPairs {
            expr,
            sources: narrow.columns.iter().map(source).collect(),
            schema: narrow.schema,
            takes_scalars,
        })
    }

    #[recursive]
    fn with_routines(
        &mut self,
        expr: PhysicalExprRef,
        compiles_patterns: bool,
    ) -> Result<PhysicalExprRef> {
        let (sides, reading) = (Arc::clone(&self.sides), &mut self.reading);
        let numbers = [RULES, ROWS]
            .map(|side| column(&reading.schema, reading.widths[0] + reading.widths[1] + side));
        if let Some(side) = reading.side_of_costly(&expr) {
            let part = reading.part(side, &expr);
            self.costly.insert((side, part));
            let numbers = vec![Arc::clone(&numbers[side])];
            return RoutineExpr::in_place_of(
                &expr,
                &reading.schema,
                reading.properties(&expr),
                Once { sides, part },
                numbers,
            );
        }
        if compiles_patterns
            && let Some(test) = PatternTest::of(&expr, &reading.schema)
            && let Some(table) = reading.pattern_table(&test)
        {
            let properties = Properties::EXPENSIVE.failing_if(reading.properties(&expr).can_fail);
            let operands = vec![
                self.with_routines(Arc::clone(test.subject), true)?,
                Arc::clone(&numbers[RULES]),
            ];
            let routine = MatchesRule { sides, table, is_negated: test.is_negated };
            return RoutineExpr::in_place_of(
                &expr,
                &self.reading.schema,
                properties,
                routine,
                operands,
            );
        }
        expr.map_children(|child| {
            self.with_routines(child, compiles_patterns).map(Transformed::yes)
        })
        .data()
    }

    fn parts(&self, side: usize) -> Result<Vec<Part>> {
        let part = |(number, written): (usize, &PhysicalExprRef)| {
            let narrow = Narrow::to([written].into_iter(), &self.reading.schema)?;
            let compiled = match written.is::<Column>() {
                true => None,
                false => Some(
                    self.reading
                        .compiler(&narrow.schema)
                        .node(Root::of(&narrow.renumbered(written)?, Context::Value)?.tree)?,
                ),
            };
            let columns = narrow
                .columns
                .iter()
                .map(|column| column - side * self.reading.widths[0])
                .collect();
            Ok(Part {
                written: Arc::clone(written),
                compiled,
                columns,
                is_costly: self.costly.contains(&(side, number)),
            })
        };
        self.reading.parts[side].iter().enumerate().map(part).collect()
    }
}

/// The columns of a schema that some expressions read.
struct Narrow {
    columns: Vec<usize>,
    schema: SchemaRef,
}

impl Narrow {
    fn to<'e>(exprs: impl Iterator<Item = &'e PhysicalExprRef>, schema: &Schema) -> Result<Self> {
        let columns = Vec::from_iter(BTreeSet::from_iter(
            exprs.flat_map(collect_columns).map(|column| column.index()),
        ));
        Ok(Self { schema: Arc::new(schema.project(&columns)?), columns })
    }

    fn renumbered(&self, expr: &PhysicalExprRef) -> Result<PhysicalExprRef> {
        replace_columns(Arc::clone(expr), |old| {
            column(&self.schema, self.columns.partition_point(|&c| c < old.index()))
        })
    }
}
