//! Joins. A row that finds no partner takes its errors with it, which is what makes a join a guard.
//!
//! | A row in doubt, or a pair on which the condition fails | What takes on the error |
//! | --- | --- |
//! | In an inner join, or on a side whose rows are kept | Each row that comes of it |
//! | On the padded side of an outer join | That side's values, and the row unless its key is unique |
//! | On the inner side of a semi, anti or mark join | The outer row or its mark, unless a sound match decides it |
//!
//! A stock join does all that by passing error columns on, apart from the last line and the failures of
//! its own keys and filter. For those it runs inside a [`JudgedJoinExec`], as it does above an error that
//! could not wait.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::{JoinSide, JoinType, Result};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion_physical_expr::expressions::Column;
use datafusion_physical_expr::utils::collect_columns;

use super::demand::{Demand, Use};
use super::tracked::{Errors, Tracked, with_checks};
use super::{Pass, Stage, raising};
use crate::classify::Classifier;
use crate::compile::Compiler;
use crate::exec::columns::picking;
use crate::exec::join_parts::{
    JoinParts, SIDES, is_inner_side, is_padded, keeps_unmatched_rows, with_left_columns_first,
};
use crate::exec::{ErrorSources, JudgeOptions, JudgedJoinExec};
use crate::tree::Context;

impl Pass<'_> {
    pub(super) fn join(self, join: &JoinParts, demand: &Demand) -> Result<Tracked> {
        let (plan, kind) = (join.plan, join.join_type);
        // A judged join reads its first input whole, so that input has to end.
        let can_judge = join.can_be_rebuilt && !plan.children()[0].boundedness().is_unbounded();
        if !can_judge && !matches!(kind, JoinType::Inner) {
            return self.raising_below(plan);
        }
        let mut inputs = Vec::new();
        for (side, mut below) in demands(join, demand).into_iter().enumerate() {
            for read in join.columns_read(side).into_iter().filter(|_| !can_judge) {
                below.columns[read].is_certain = true;
            }
            inputs.push(self.input(plan, side, &below)?);
        }
        let filter = join.filter.map(|filter| self.join_filter(filter, &inputs)).transpose()?;
        let (filter, filter_can_wait) =
            filter.map_or((None, false), |(filter, can)| (Some(filter), can));

        // A padded side with a unique key gives each row of the other exactly one partner, real or not.
        let is_unique = [0, 1].map(|side| {
            let is_key = |&column: &usize| {
                join.keys(side).any(|key| collect_columns(key).iter().any(|c| c.index() == column))
            };
            kind != JoinType::Full
                && is_padded(kind, side)
                && inputs[side].unique.as_ref().is_some_and(|u| u.iter().all(is_key))
        });
        let becomes_a_value =
            is_unique.contains(&true) || matches!(kind, JoinType::LeftMark | JoinType::RightMark);
        let sources = [0, 1].map(|side| ErrorSources {
            keys: join.keys(side).map(|key| Vec::from_iter(inputs[side].errors_in(key))).collect(),
            marks: inputs[side]
                .marks
                .iter()
                .copied()
                .filter(|_| is_inner_side(kind, side))
                .collect(),
            tested: tested_above(join, demand, side, &inputs[side]),
            is_unique: is_unique[side],
            can_fail_whole: can_judge && self.may_go_unread(join, side),
        });
        let raises = !demand.may_drop_rows && !becomes_a_value;
        // Which pairs a semi join shows its filter depends on their order, since it stops at the first match.
        let judges_filter = can_judge
            && filter_can_wait
            && (!raises || (0..2).any(|side| is_inner_side(kind, side)));
        let is_judged = judges_filter
            || sources.iter().any(|input| input.can_be_in_doubt() || input.can_fail_whole);
        let filter = match filter {
            Some(filter) if !is_judged => {
                let filter = self.only_for_pairs(join, filter, &mut inputs)?;
                let may_be_merged = self.may_be_merged_later(join);
                Some(if may_be_merged { with_left_columns_first(filter)? } else { filter })
            }
            other => other,
        };
        let mut options = JudgeOptions { sources, output: Vec::new(), raises };

        // Columns are numbered here as in a cross join, followed by a mark and the join's own errors.
        let widths = [0, 1].map(|side| inputs[side].plan.schema().fields().len());
        let (mark, doubt) = (widths[0] + widths[1], widths[0] + widths[1] + 1);
        let doubts = Errors::from_iter((is_judged && options.gives_errors(join)).then_some(doubt));
        let mut all = Tracked { values: Vec::new(), ..Tracked::clean(Arc::clone(plan)) };
        for (side, input) in inputs.iter().enumerate() {
            let moved =
                |errors: &Errors| errors.iter().map(|e| e + side * widths[0]).collect::<Errors>();
            let shared =
                if is_padded(kind, side) { &moved(&input.marks) | &doubts } else { Errors::new() };
            all.values.extend(input.values.iter().map(|errors| &moved(errors) | &shared));
            all.values.resize(widths[0] + side * widths[1], Errors::new());
            all.marks.extend(
                moved(&input.marks)
                    .iter()
                    .filter(|_| !is_inner_side(kind, side) && !is_unique[side]),
            );
        }
        all.marks.extend(doubts.iter().filter(|_| !becomes_a_value));
        all.values.push(doubts);

        let number = |column: &ColumnIndex| match column.side {
            JoinSide::Left => column.index,
            JoinSide::Right => widths[0] + column.index,
            JoinSide::None => mark,
        };
        let source = |&number: &usize| match number {
            _ if number < widths[0] => ColumnIndex { side: JoinSide::Left, index: number },
            _ if number < mark => ColumnIndex { side: JoinSide::Right, index: number - widths[0] },
            _ => ColumnIndex { side: JoinSide::None, index: 0 },
        };
        let plans = [0, 1].map(|side| Arc::clone(&inputs[side].plan));
        all.narrowed(&Vec::from_iter(join.output().iter().map(number)), |kept| {
            let output = Vec::from_iter(kept.iter().filter(|&&number| number != doubt).map(source));
            if is_judged {
                let stock = if self.stage == Stage::First {
                    join.in_one_partition(plans, filter)?
                } else {
                    join.over(plans, filter, None)?
                };
                options.output = output;
                let judged = JudgedJoinExec::try_new(stock, options, self.config)?;
                return picking(Arc::new(judged), &Vec::from_iter(0..kept.len()));
            }
            match (0..2).any(|side| widths[side] > inputs[side].values.len()) {
                true => join.over(plans, filter, Some(&output)),
                false => replace_children_if_necessary(Arc::clone(plan), plans.into()),
            }
        })
    }

    /// Whether the input on `side` raises errors of its own, and `join` may or may not read it.
    /// With keys, that depends on the algorithm and the side to build on, which the number of
    /// partitions decides. A cluster reads both inputs in any case.
    fn may_go_unread(self, join: &JoinParts, side: usize) -> bool {
        let input = join.plan.children()[side];
        self.stage == Stage::Last
            && !join.on.is_empty()
            && !input.boundedness().is_unbounded()
            && !keeps_unmatched_rows(join.join_type, side)
            && raising::ends_in_errors(input, Classifier::of(self.config))
    }

    /// `filter` with a check on each failed value that it reads, and whether its errors can wait.
    fn join_filter(self, filter: &JoinFilter, inputs: &[Tracked]) -> Result<(JoinFilter, bool)> {
        let (mut sources, mut fields) =
            (filter.column_indices().to_vec(), filter.schema().fields().to_vec());
        let (width, mut errors) = (sources.len(), Vec::new());
        for ColumnIndex { side, index } in filter.column_indices().iter().cloned() {
            let (input, first) = (&inputs[usize::from(side == JoinSide::Right)], sources.len());
            sources.extend(input.values[index].iter().map(|&index| ColumnIndex { side, index }));
            fields.extend(
                input.values[index]
                    .iter()
                    .map(|&index| Arc::clone(&input.plan.schema().fields()[index])),
            );
            errors.push(Errors::from_iter(first..sources.len()));
        }
        if sources.len() == width {
            return Ok((filter.clone(), self.can_wait(filter.expression(), filter.schema())));
        }
        let schema = Arc::new(Schema::new(fields));
        let errors_of = |column: &Column| errors[column.index()].clone();
        let tree = with_checks(filter.expression(), Context::Truth, &errors_of, width, &schema)?;
        let can_wait = self.may_wait(&tree, &schema);
        let condition = Compiler::new(self.config, &schema).node(tree)?;
        Ok((JoinFilter::new(condition, sources, schema), can_wait))
    }
}

/// What a join asks of each input: any row may find no partner.
fn demands(join: &JoinParts, demand: &Demand) -> [Demand; 2] {
    [0, 1].map(|side| {
        let mut below = Demand::nothing(join.plan.children()[side], true);
        join.columns_read(side).into_iter().for_each(|read| below.add_column(read, Use::TESTED));
        join.keys(side).for_each(|key| below.add(key, Use { is_key: true, ..Use::TESTED }));
        for (source, &usage) in
            join.output().iter().zip(&demand.columns).filter(|(s, _)| s.side == SIDES[side])
        {
            below.add_column(source.index, usage);
        }
        below
    })
}

/// The columns of the input on `side` by which a row of the join may yet be dropped, with their errors.
fn tested_above(join: &JoinParts, demand: &Demand, side: usize, input: &Tracked) -> Vec<usize> {
    let output = join.output().into_iter().zip(&demand.columns);
    let tested = output.filter(|(source, usage)| {
        demand.may_drop_rows && usage.is_tested && source.side == SIDES[side]
    });
    tested
        .flat_map(|(source, _)| input.values[source.index].iter().copied().chain([source.index]))
        .collect()
}
