//! Keeps DataFusion 55 from turning a year into a range that has no first or last instant.
//!
//! `date_part('year', t) < 3000` becomes `t < NULL`, since nanoseconds end in 2262, and so does a year whose first
//! midnight a time zone skips (<https://github.com/apache/datafusion/issues/25135>). Any other year keeps its range, to prune by.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion_expr::preimage::PreimageResult;
use datafusion_expr::simplify::SimplifyContext;
use datafusion_expr::{Expr, lit};

use super::simplifier::{comparison, value_of, with_hidden};

pub(super) fn corrected(node: &Expr, scope: &SimplifyContext) -> Option<Expr> {
    let (_, years) = comparison(node)?;
    with_hidden(node, |part| {
        let Expr::ScalarFunction(call) = part else { return false };
        let lacks_a_bound = |year: &&Expr| {
            let year = value_of(year, scope).and_then(|year| year.cast_to(&DataType::Int32).ok());
            match call.func.preimage(&call.args, &lit(year.unwrap_or(ScalarValue::Null)), scope) {
                Ok(PreimageResult::Range { interval, .. }) => {
                    interval.lower().is_null() || interval.upper().is_null()
                }
                Ok(PreimageResult::None) => false,
                Err(_) => true,
            }
        };
        call.name() == "date_part" && years.iter().any(lacks_a_bound)
    })
}
