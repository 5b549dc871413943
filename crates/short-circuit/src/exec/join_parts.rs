//! What DataFusion's join operators have in common, and how to build each anew.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::{JoinSide, JoinType, NullEquality, Result, internal_datafusion_err};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter, build_join_schema};
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, HashJoinExecBuilder, NestedLoopJoinExec, PartitionMode,
    PiecewiseMergeJoinExec, SortMergeJoinExec, SymmetricHashJoinExec,
};
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::expressions::Column;
use datafusion_physical_expr::utils::collect_columns;

use super::columns::{column, picking};
use crate::rewrite::physical::replace_columns;

type Plan = Arc<dyn ExecutionPlan>;

/// A join's inputs are numbered 0 and 1.
pub(crate) const SIDES: [JoinSide; 2] = [JoinSide::Left, JoinSide::Right];

pub(crate) struct JoinParts<'a> {
    pub plan: &'a Plan,
    pub join_type: JoinType,
    pub on: Vec<(PhysicalExprRef, PhysicalExprRef)>,
    pub filter: Option<&'a JoinFilter>,
    pub null_equality: NullEquality,
    /// How many of its first keys are those of a NOT IN, for which a NULL may equal anything.
    pub null_aware_keys: usize,
    pub projection: Option<&'a [usize]>,
    /// Whether it can be given another filter and join type.
    pub can_be_rebuilt: bool,
}

impl<'a> JoinParts<'a> {
    pub(crate) fn of(plan: &'a Plan) -> Option<Self> {
        let cross = Self {
            plan,
            join_type: JoinType::Inner,
            on: Vec::new(),
            filter: None,
            null_equality: NullEquality::NullEqualsNothing,
            null_aware_keys: 0,
            projection: None,
            can_be_rebuilt: false,
        };
        Some(if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
            #[cfg(feature = "datafusion-55")]
            let null_aware_keys = usize::from(join.null_aware);
            #[cfg(feature = "datafusion-56")]
            let null_aware_keys = if join.null_aware { join.null_aware_value_keys } else { 0 };
            let (join_type, null_equality, projection) =
                (join.join_type, join.null_equality, join.projection.as_deref());
            Self {
                join_type,
                on: join.on().to_vec(),
                filter: join.filter(),
                null_equality,
                null_aware_keys,
                projection,
                can_be_rebuilt: true,
                plan,
            }
        } else if let Some(join) = plan.downcast_ref::<SortMergeJoinExec>() {
            #[cfg(feature = "datafusion-56")]
            let cross = Self { projection: join.projection.as_deref(), ..cross };
            let (join_type, null_equality) = (join.join_type, join.null_equality);
            Self {
                join_type,
                on: join.on().to_vec(),
                filter: join.filter.as_ref(),
                null_equality,
                can_be_rebuilt: true,
                ..cross
            }
        } else if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
            Self {
                join_type: *join.join_type(),
                filter: join.filter(),
                projection: join.projection().as_deref(),
                can_be_rebuilt: true,
                ..cross
            }
        } else if let Some(join) = plan.downcast_ref::<SymmetricHashJoinExec>() {
            Self {
                join_type: *join.join_type(),
                on: join.on().to_vec(),
                filter: join.filter(),
                ..cross
            }
        } else if let Some(join) = plan.downcast_ref::<PiecewiseMergeJoinExec>() {
            Self { join_type: join.join_type(), on: vec![join.on.clone()], ..cross }
        } else {
            plan.is::<CrossJoinExec>().then_some(cross)?
        })
    }

    /// Whether its filter is also shown rows that have no partner, with NULLs for the input on `side`.
    pub(crate) fn filters_padded_rows(&self, side: usize) -> bool {
        self.plan.is::<SortMergeJoinExec>() && is_padded(self.join_type, side)
    }

    pub(crate) fn keys(&self, side: usize) -> impl Iterator<Item = &PhysicalExprRef> {
        self.on.iter().map(move |(left, right)| [left, right][side])
    }

    /// The columns of the input on `side` that the filter reads.
    pub(crate) fn filter_columns(&self, side: usize) -> impl Iterator<Item = usize> {
        let sources = self.filter.into_iter().flat_map(JoinFilter::column_indices);
        sources.filter(move |source| source.side == SIDES[side]).map(|source| source.index)
    }

    /// Those, and the ones that its keys read.
    pub(crate) fn columns_read(&self, side: usize) -> Vec<usize> {
        self.keys(side)
            .flat_map(collect_columns)
            .map(|c| c.index())
            .chain(self.filter_columns(side))
            .collect()
    }

    /// Where each of its columns comes from.
    pub(crate) fn output(&self) -> Vec<ColumnIndex> {
        let inputs = self.plan.children();
        let (_, all) = build_join_schema(&inputs[0].schema(), &inputs[1].schema(), &self.join_type);
        self.projection.map_or(all.clone(), |kept| kept.iter().map(|&i| all[i].clone()).collect())
    }

    /// The same join of other `inputs`, which begin with the columns of its own. It has the columns
    /// `output`, or else all.
    pub(crate) fn over(
        &self,
        inputs: [Plan; 2],
        filter: Option<JoinFilter>,
        output: Option<&[ColumnIndex]>,
    ) -> Result<Plan> {
        let ([left, right], kind) = (inputs, self.join_type);
        let (_, all) = build_join_schema(&left.schema(), &right.schema(), &kind);
        let position = |wanted: &ColumnIndex| {
            let found = all.iter().position(|c| {
                c.side == wanted.side && (c.index == wanted.index || c.side == JoinSide::None)
            });
            found.ok_or_else(|| internal_datafusion_err!("a {kind} join has no column {wanted:?}"))
        };
        let kept: Option<Vec<usize>> =
            output.map(|output| output.iter().map(position).collect()).transpose()?;
        // A join would gather a column once for each place that it has, and refuses a second mark.
        let distinct =
            kept.as_ref().map(|kept| Vec::from_iter(BTreeSet::from_iter(kept.iter().copied())));
        let has_repeats = kept.as_ref().map(Vec::len) != distinct.as_ref().map(Vec::len);
        let projection = if has_repeats { distinct } else { kept.clone() };
        let join: Plan = if let Some(join) = self.plan.downcast_ref::<HashJoinExec>() {
            let builder = join.builder().with_new_children(vec![left, right])?.with_type(kind);
            builder.with_filter(filter).with_projection(projection.clone()).build_exec()?
        } else if self.plan.is::<NestedLoopJoinExec>() {
            Arc::new(NestedLoopJoinExec::try_new(left, right, filter, &kind, projection.clone())?)
        } else {
            let whole = match self.plan.downcast_ref::<SortMergeJoinExec>() {
                Some(join) => {
                    let (on, options, nulls) =
                        (self.on.clone(), join.sort_options().to_vec(), self.null_equality);
                    let filter = filter.map(with_left_columns_first).transpose()?;
                    Arc::new(SortMergeJoinExec::try_new(
                        left, right, on, filter, kind, options, nulls,
                    )?)
                }
                None => replace_children_if_necessary(Arc::clone(self.plan), vec![left, right])?,
            };
            return kept.map_or(Ok(Arc::clone(&whole)), |kept| picking(whole, &kept));
        };
        match kept.zip(projection).filter(|_| has_repeats) {
            Some((kept, given)) => picking(
                join,
                &Vec::from_iter(kept.iter().map(|c| given.partition_point(|g| g < c))),
            ),
            None => Ok(join),
        }
    }

    /// The same with all its columns, as a join that needs neither a shuffle nor a sort.
    pub(crate) fn in_one_partition(
        &self,
        inputs: [Plan; 2],
        filter: Option<JoinFilter>,
    ) -> Result<Plan> {
        let [left, right] =
            inputs.map(|input| Arc::new(CoalescePartitionsExec::new(input)) as Plan);
        let builder = match self.plan.downcast_ref::<HashJoinExec>() {
            _ if self.on.is_empty() => return self.over([left, right], filter, None),
            Some(join) => {
                join.builder().with_new_children(vec![left, right])?.with_projection(None)
            }
            None => HashJoinExecBuilder::new(left, right, self.on.clone(), self.join_type)
                .with_null_equality(self.null_equality),
        };
        builder.with_partition_mode(PartitionMode::CollectLeft).with_filter(filter).build_exec()
    }
}

/// A merge join hands its filter the first input's columns and then the second's, whatever the filter says.
pub(crate) fn with_left_columns_first(filter: JoinFilter) -> Result<JoinFilter> {
    let sources = filter.column_indices();
    let mut order = Vec::from_iter(0..sources.len());
    order.sort_by_key(|&i| sources[i].side == JoinSide::Right);
    if order.is_sorted() {
        return Ok(filter);
    }
    let schema = filter.schema().project(&order)?;
    let moved = |old: &Column| {
        column(&schema, order.iter().position(|&i| i == old.index()).unwrap_or_default())
    };
    let condition = replace_columns(Arc::clone(filter.expression()), moved)?;
    Ok(JoinFilter::new(
        condition,
        order.iter().map(|&i| sources[i].clone()).collect(),
        Arc::new(schema),
    ))
}

/// Whether NULLs may stand in for the input on `side`.
pub(crate) fn is_padded(kind: JoinType, side: usize) -> bool {
    kind == JoinType::Full || kind == [JoinType::Right, JoinType::Left][side]
}

/// Whether the input on `side` is the subquery of a semi, anti or mark join, and gives it no column.
pub(crate) fn is_inner_side(kind: JoinType, side: usize) -> bool {
    use JoinType::*;
    [[RightSemi, RightAnti, RightMark], [LeftSemi, LeftAnti, LeftMark]][side].contains(&kind)
}

/// Whether what comes of a row on `side` depends on whether it has any partner at all.
pub(crate) fn is_outer_side(kind: JoinType, side: usize) -> bool {
    is_padded(kind, 1 - side) || is_inner_side(kind, 1 - side)
}

/// Whether a row on `side` comes out even if it has no partner.
pub(crate) fn keeps_unmatched_rows(kind: JoinType, side: usize) -> bool {
    is_outer_side(kind, side) && !matches!(kind, JoinType::LeftSemi | JoinType::RightSemi)
}
