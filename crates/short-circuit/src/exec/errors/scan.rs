//! A scan of files, which may have taken in a projection, and may cast a file's column to the table's type.
//!
//! A scan's projection cannot be replaced, only composed with another. That is enough: `value(c)` and
//! `error(c)` of its column `c` end up around whatever computes `c`, the file's cast included.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion_physical_expr::projection::ProjectionExprs;

use super::Pass;
use super::demand::Demand;
use super::tracked::Tracked;
use crate::exec::columns::{column, error_name};
use crate::exec::parquet::{converted_columns, with_file_source};
use crate::functions::Carrier;
use crate::tree::Tree;

type Plan = Arc<dyn ExecutionPlan>;

impl Pass<'_> {
    pub(super) fn scan(
        self,
        plan: &Plan,
        scan: &FileScanConfig,
        demand: &Demand,
    ) -> Result<Tracked> {
        let (source, schema) = (scan.file_source(), plan.schema());
        let mut tracked = Tracked::clean(Arc::clone(plan));
        let Some(items) =
            source.projection().filter(|_| demand.columns.iter().any(|c| !c.is_certain))
        else {
            return Ok(tracked);
        };
        let (table, converted) = (source.table_schema().table_schema(), converted_columns(scan));
        let (mut outputs, mut errors) =
            (Vec::from_iter(tracked.items().into_iter().map(|i| (i.expr, i.name))), Vec::new());
        for (i, item) in items.iter().enumerate().filter(|&(i, _)| !demand.columns[i].is_certain) {
            let is_converted = converted.contains(&i);
            if self.can_wait(&item.expr, table) || (is_converted && !is_volatile(&item.expr)) {
                let (value, position) =
                    (Tree::Leaf(column(&schema, i)), outputs.len() + errors.len());
                errors.push((Carrier::Error.around(value.clone(), &schema)?, error_name(position)));
                outputs[i].0 = Carrier::Value.around(value, &schema)?;
                tracked.values[i].insert(position);
            }
        }
        if errors.is_empty() {
            return Ok(tracked);
        }
        let above = self.compiled([outputs, errors].concat(), Arc::clone(plan), Some(&schema))?;
        let items = above.downcast_ref().map_or(&[][..], ProjectionExec::expr);
        let composed = source.try_pushdown_projection(&ProjectionExprs::new(items.to_vec()))?;
        Ok(Tracked {
            plan: composed.and_then(|source| with_file_source(plan, source)).unwrap_or(above),
            ..tracked
        })
    }
}
