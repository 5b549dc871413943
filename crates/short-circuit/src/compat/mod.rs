//! Workarounds for faults of DataFusion's own, one to a file.
//!
//! Each file says which versions have its fault. `sqllogictests/tests/sql/compat.rs` shows each on stock, and fails
//! once a version no longer has it.

#[cfg(feature = "datafusion-55")]
pub(crate) mod bounds;
pub(crate) mod deep_casts;
pub(crate) mod lambdas;
#[cfg(feature = "datafusion-55")]
pub(crate) mod lost_sorts;
#[cfg(feature = "datafusion-55")]
pub(crate) mod namesakes;
pub(crate) mod not_null;
#[cfg(feature = "datafusion-55")]
pub(crate) mod padded_fields;
pub(crate) mod qualifiers;
pub(crate) mod try_casts;
#[cfg(feature = "datafusion-55")]
pub(crate) mod zone_casts;

// The simplifier's. `simplifier` applies them.
#[cfg(feature = "datafusion-55")]
mod arithmetic;
mod decimal_zero;
#[cfg(feature = "datafusion-55")]
mod lists;
#[cfg(feature = "datafusion-55")]
mod lossy_casts;
mod regexes;
#[cfg(feature = "datafusion-55")]
mod signed_zeros;
pub(crate) mod simplifier;
mod volatile_operands;
#[cfg(feature = "datafusion-55")]
mod years;

// Those of filter pushdown.
#[cfg(feature = "datafusion-55")]
mod literal_first;
#[cfg(feature = "datafusion-55")]
pub(crate) mod shadowed_columns;
mod unlike_constants;
#[cfg(feature = "datafusion-55")]
pub(crate) mod volatile_keys;

// Those of subqueries.
#[cfg(feature = "datafusion-55")]
pub(crate) mod constant_not_in;
pub(crate) mod exists_totals;

use datafusion::common::Result;
use datafusion_expr::LogicalPlan;

/// `plan` with the comparisons of the filters at its top in a form that DataFusion merges correctly.
pub(crate) fn with_mergeable_comparisons(plan: LogicalPlan) -> Result<LogicalPlan> {
    #[cfg(feature = "datafusion-55")]
    let plan = literal_first::with_columns_first(plan)?;
    unlike_constants::with_like_constants(plan)
}
