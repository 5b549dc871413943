//! Recognises a test of a string against constant patterns, however it is spelled.

use arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion_expr::Operator;
use datafusion_physical_expr::expressions::{
    BinaryExpr, CastExpr, InListExpr, LikeExpr, Literal, NotExpr,
};
use datafusion_physical_expr::{PhysicalExprRef, ScalarFunctionExpr};

use crate::classify::is_built_in;
use crate::pattern::{Case, Pattern, Place};

/// True if `subject` matches any of `patterns`, or none if it `is_negated`. NULL if `subject` is.
pub(crate) struct PatternMatch<'a> {
    pub subject: &'a PhysicalExprRef,
    pub patterns: Vec<Pattern>,
    pub is_negated: bool,
    /// It is an `=` or an IN, which DataFusion does quickly too.
    pub is_comparison: bool,
}

impl<'a> PatternMatch<'a> {
    pub(crate) fn of(expr: &'a PhysicalExprRef, schema: &Schema) -> Option<Self> {
        let mut found = Self::spelled(expr)?;
        let is_string =
            |expr: &PhysicalExprRef| expr.data_type(schema).is_ok_and(|t| holds_strings(&t));
        if !is_string(found.subject) {
            return None;
        }
        // The matcher reads any kind of string, and converts its case as it does.
        let mut conversion = None;
        loop {
            if let Some(cast) = found.subject.downcast_ref::<CastExpr>()
                && cast.cast_type().is_string()
                && is_string(cast.expr())
            {
                found.subject = cast.expr();
            } else if let Some((name @ ("lower" | "upper"), [string])) =
                built_in_call(found.subject)
                && conversion.is_none()
                && is_string(string)
            {
                conversion = Some(if name == "lower" { Case::Lower } else { Case::Upper });
                found.subject = string;
            } else {
                break;
            }
        }
        found.patterns = found.patterns.into_iter().map(|p| p.after(conversion)).collect();
        Some(found)
    }

    fn spelled(expr: &'a PhysicalExprRef) -> Option<Self> {
        if let Some(like) = expr.downcast_ref::<LikeExpr>() {
            let pattern = Pattern::like(text(like.pattern())?, like.case_insensitive());
            Some(Self::new(like.expr(), pattern).negated_if(like.negated()))
        } else if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
            let (left, op, right) = (binary.left(), *binary.op(), binary.right());
            let is_mirrored = left.is::<Literal>() && op.supports_propagation();
            if is_mirrored {
                Self::binary(right, op.swap()?, left)
            } else {
                Self::binary(left, op, right)
            }
        } else if let Some(list) = expr.downcast_ref::<InListExpr>() {
            let patterns =
                list.list().iter().map(|e| Some(Pattern::needle(text(e)?, Place::Whole)));
            let patterns = patterns.collect::<Option<Vec<_>>>().filter(|list| !list.is_empty())?;
            Some(Self {
                subject: list.expr(),
                patterns,
                is_negated: list.negated(),
                is_comparison: true,
            })
        } else if let Some(not) = expr.downcast_ref::<NotExpr>() {
            Some(Self::spelled(not.arg())?.negated_if(true))
        } else {
            Self::call(expr)
        }
    }

    fn binary(left: &'a PhysicalExprRef, op: Operator, right: &PhysicalExprRef) -> Option<Self> {
        use Operator::*;
        if let Some(position) = Self::position(left, op, right) {
            return Some(position);
        }
        let text = text(right)?;
        let pattern = match op {
            Eq | NotEq => Pattern::needle(text, Place::Whole),
            LikeMatch | NotLikeMatch => Pattern::like(text, false),
            ILikeMatch | NotILikeMatch => Pattern::like(text, true),
            RegexMatch | RegexNotMatch => Pattern::regex(text, None)?,
            RegexIMatch | RegexNotIMatch => Pattern::regex(text, Some("i"))?,
            _ => return None,
        };
        let is_negated =
            matches!(op, NotEq | NotLikeMatch | NotILikeMatch | RegexNotMatch | RegexNotIMatch);
        Some(Self {
            is_negated,
            is_comparison: matches!(op, Eq | NotEq),
            ..Self::new(left, pattern)
        })
    }

    /// `strpos(s, 'x') > 0` and its like.
    fn position(
        mut left: &'a PhysicalExprRef,
        op: Operator,
        right: &PhysicalExprRef,
    ) -> Option<Self> {
        use Operator::*;
        if let Some(cast) = left.downcast_ref::<CastExpr>() {
            left = Some(cast.expr()).filter(|_| *cast.cast_type() == DataType::Int64)?;
        }
        let ("strpos", [subject, needle]) = built_in_call(left)? else { return None };
        let bound = match right.downcast_ref::<Literal>()?.value() {
            ScalarValue::Int32(bound) => i64::from((*bound)?),
            ScalarValue::Int64(bound) => (*bound)?,
            _ => return None,
        };
        let (place, is_negated) = match (op, bound) {
            (Gt | NotEq, 0) | (GtEq, 1) => (Place::Anywhere, false),
            (Eq | LtEq, 0) | (Lt, 1) => (Place::Anywhere, true),
            (Eq | NotEq, 1) => (Place::Start, op == NotEq),
            _ => return None,
        };
        Some(Self::new(subject, Pattern::needle(text(needle)?, place)).negated_if(is_negated))
    }

    fn call(expr: &'a PhysicalExprRef) -> Option<Self> {
        let (name, [subject, pattern, rest @ ..]) = built_in_call(expr)? else { return None };
        let pattern = match (name, text(pattern)?, rest) {
            ("contains", needle, []) => Pattern::needle(needle, Place::Anywhere),
            ("starts_with", needle, []) => Pattern::needle(needle, Place::Start),
            ("ends_with", needle, []) => Pattern::needle(needle, Place::End),
            ("regexp_like", regex, []) => Pattern::regex(regex, None)?,
            ("regexp_like", regex, [flags]) => Pattern::regex(regex, Some(text(flags)?))?,
            _ => return None,
        };
        let is_boolean =
            expr.downcast_ref::<ScalarFunctionExpr>()?.return_type() == &DataType::Boolean;
        is_boolean.then(|| Self::new(subject, pattern))
    }

    fn new(subject: &'a PhysicalExprRef, pattern: Pattern) -> Self {
        Self { subject, patterns: vec![pattern], is_negated: false, is_comparison: false }
    }

    fn negated_if(self, is_so: bool) -> Self {
        Self { is_negated: self.is_negated != is_so, ..self }
    }
}

fn holds_strings(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => values.is_string(),
        other => other.is_string(),
    }
}

fn text(expr: &PhysicalExprRef) -> Option<&str> {
    expr.downcast_ref::<Literal>()?.value().try_as_str()?
}

/// The name and arguments of a call of one of DataFusion's own functions.
pub(super) fn built_in_call(expr: &PhysicalExprRef) -> Option<(&str, &[PhysicalExprRef])> {
    let call = expr.downcast_ref::<ScalarFunctionExpr>().filter(|call| is_built_in(call.fun()))?;
    Some((call.fun().name(), call.args()))
}
