//! Keeps the filter of an outer merge join from failing on a row that has no partner.
//!
//! Such a join pads that row with NULLs and runs its filter on it, as if it were a pair. So each padded input gets
//! a column that is true in all of its rows, and that column guards the filter.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::Result;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion_physical_expr::expressions::lit;

use super::tracked::{Errors, Tracked, with_checks};
use super::{Pass, Stage};
use crate::compile::Compiler;
use crate::exec::columns::{column, extended, named_columns};
use crate::exec::join_parts::{JoinParts, SIDES, is_padded};
use crate::tree::{Context, Kind, Tree};

const UNPADDED: &str = "__short_circuit_unpadded";

impl Pass<'_> {
    /// Whether a planner that runs after this pass may yet turn `join` into a merge join.
    pub(super) fn may_be_merged_later(self, join: &JoinParts) -> bool {
        self.stage == Stage::First && !join.on.is_empty()
    }

    /// `filter` with a guard for each of the `inputs` that `join` pads in it. Those get the column that it reads.
    pub(super) fn only_for_pairs(
        self,
        join: &JoinParts,
        filter: JoinFilter,
        inputs: &mut [Tracked],
    ) -> Result<JoinFilter> {
        let padded = Vec::from_iter((0..2).filter(|&side| {
            join.filters_padded_rows(side)
                || (self.may_be_merged_later(join) && is_padded(join.join_type, side))
        }));
        let compiler = Compiler::new(self.config, filter.schema());
        if padded.is_empty()
            || !compiler.classifier().physical(filter.expression(), filter.schema()).can_fail
        {
            return Ok(filter);
        }
        let mut sources = filter.column_indices().to_vec();
        let width = sources.len();
        for &side in &padded {
            let (input, schema) = (Arc::clone(&inputs[side].plan), inputs[side].plan.schema());
            let items = named_columns(&schema).chain([(lit(true), UNPADDED.to_owned())]);
            inputs[side].plan = Arc::new(ProjectionExec::try_new(items, input)?);
            sources.push(ColumnIndex { side: SIDES[side], index: schema.fields().len() });
        }
        let field = Arc::new(Field::new(UNPADDED, DataType::Boolean, true));
        let schema = extended(filter.schema(), &vec![field; padded.len()]);
        let written =
            with_checks(filter.expression(), Context::Truth, &|_| Errors::new(), width, &schema)?;
        let guards = (width..sources.len()).map(|i| Tree::Leaf(column(&schema, i)));
        let guarded = Tree::Junction(Kind::Where, guards.chain(written.into_conjuncts()).collect());
        Ok(JoinFilter::new(Compiler::new(self.config, &schema).node(guarded)?, sources, schema))
    }
}
