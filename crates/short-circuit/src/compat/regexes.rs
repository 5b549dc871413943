//! Keeps DataFusion from turning a regex into a test that means something else.
//!
//! 55 and 56 copy a backslash into a LIKE, where it is an escape (<https://github.com/apache/datafusion/pull/4646>). 55 also takes
//! `s ~ '.*'` for false where `s` is NULL (<https://github.com/apache/datafusion/issues/24379>). Both leave a regex alone that is
//! one group, as does the rule that would draw a volatile `s` once for each alternative.

use datafusion::common::ScalarValue;
use datafusion_expr::simplify::SimplifyContext;
use datafusion_expr::{Expr, ExprSchemable, Operator, lit};
use regex_syntax::hir::{Hir, HirKind};

use super::simplifier::value_of;
use crate::classify::is_built_in;

pub(super) fn corrected(node: &Expr, scope: &SimplifyContext) -> Option<Expr> {
    use Operator::*;
    let (subject, pattern) = match node {
        Expr::BinaryExpr(e)
            if matches!(e.op, RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch) =>
        {
            (e.left.as_ref(), e.right.as_ref())
        }
        Expr::ScalarFunction(call) if call.name() == "regexp_like" && is_built_in(&call.func) => {
            (call.args.first()?, call.args.get(1)?)
        }
        _ => return None,
    };
    let is_negated =
        matches!(node, Expr::BinaryExpr(e) if matches!(e.op, RegexNotMatch | RegexNotIMatch));
    let value = value_of(pattern, scope)?;
    let regex = value.try_as_str()??;
    let is_wrong = (cfg!(feature = "datafusion-55")
        && regex == ".*"
        && !is_negated
        && subject.nullable(scope.schema().as_ref()).ok()?)
        || (may_have_a_backslash(regex)
            && regex_syntax::parse(regex).is_ok_and(|parsed| becomes_a_wrong_like(&parsed)))
        || (regex.contains('|') && subject.is_volatile() && !is_a_group(regex));
    // A comment would run on over the parenthesis.
    let grouped = is_wrong.then(|| {
        [format!("({regex})"), format!("({regex}\n)")].into_iter().find(|text| is_a_group(text))
    })??;
    let grouped = lit(ScalarValue::from(grouped).cast_to(&value.data_type()).ok()?);
    let mut corrected = node.clone();
    match &mut corrected {
        Expr::BinaryExpr(e) => *e.right = grouped,
        Expr::ScalarFunction(call) => call.args[1] = grouped,
        _ => return None,
    }
    Some(corrected)
}

/// Parsing takes long, and most regexes have no way to spell one.
fn may_have_a_backslash(regex: &str) -> bool {
    [r"\\", "5c", "5C"].iter().any(|spelling| regex.contains(spelling))
}

fn is_a_group(regex: &str) -> bool {
    regex_syntax::parse(regex).is_ok_and(|parsed| matches!(parsed.kind(), HirKind::Capture(_)))
}

/// Whether it is plain text with a backslash, perhaps anchored, or a few such alternatives.
fn becomes_a_wrong_like(regex: &Hir) -> bool {
    fn parts(regex: &Hir, of: fn(&HirKind) -> bool) -> &[Hir] {
        if of(regex.kind()) { regex.kind().subs() } else { std::slice::from_ref(regex) }
    }
    let alternatives = parts(regex, |kind| matches!(kind, HirKind::Alternation(_)));
    alternatives.iter().any(|alternative| {
        let parts = parts(alternative, |kind| matches!(kind, HirKind::Concat(_)));
        parts.iter().all(|part| matches!(part.kind(), HirKind::Literal(_) | HirKind::Look(_)))
            && parts.iter().any(
                |part| matches!(part.kind(), HirKind::Literal(text) if text.0.contains(&b'\\')),
            )
    })
}
