//! Keeps DataFusion 55 and 56 from drawing a volatile operand twice.
//!
//! 55 and 56 plan `random() BETWEEN a AND b` as two comparisons, each with a call of its own
//! (<https://github.com/apache/datafusion/issues/25457>). 55 does the same in making a range of `floor(random() * 9) = 3`.

use datafusion_expr::Expr;
use datafusion_expr::simplify::SimplifyContext;

use super::simplifier::{comparison, with_hidden};
use crate::functions::between;
use crate::rewrite::logical::{contains, is_ours};

pub(super) fn corrected(node: &Expr, _: &SimplifyContext) -> Option<Expr> {
    let is_drawn =
        |operand: &Expr| contains(operand, |part| part.is_volatile_node() && !is_ours(part));
    if let Expr::Between(e) = node {
        let within = is_drawn(&e.expr)
            .then(|| between().call([&e.expr, &e.low, &e.high].map(|e| Expr::clone(e)).into()))?;
        return Some(if e.negated { !within } else { within });
    }
    let has_a_range = |part: &Expr| matches!(part, Expr::ScalarFunction(call) if matches!(call.name(), "floor" | "date_part"));
    let is_compared = cfg!(feature = "datafusion-55") && comparison(node).is_some();
    with_hidden(is_compared.then_some(node)?, |part| has_a_range(part) && is_drawn(part))
}
