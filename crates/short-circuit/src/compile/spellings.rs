//! Recognises a test of a string against patterns, however it is spelled.

use arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion_expr::Operator;
use datafusion_physical_expr::expressions::{
    BinaryExpr, CastExpr, InListExpr, LikeExpr, Literal, NotExpr,
};
use datafusion_physical_expr::{PhysicalExprRef, ScalarFunctionExpr};

use crate::classify::is_built_in;
use crate::pattern::{Case, Pattern, Place, Spelling};

/// True if `subject` matches any of `patterns`, or none if it `is_negated`. NULL if `subject` is.
pub(crate) struct PatternMatch<'a> {
    pub subject: &'a PhysicalExprRef,
    pub patterns: Vec<Pattern>,
    pub is_negated: bool,
    /// It is an `=` or an IN, which DataFusion does quickly too.
    pub is_comparison: bool,
}

/// A test of `subject` against one pattern, which may be any expression.
pub(crate) struct PatternTest<'a> {
    pub subject: &'a PhysicalExprRef,
    /// What is done to the subject first.
    pub conversion: Option<Case>,
    pub pattern: &'a PhysicalExprRef,
    pub spelling: Spelling,
    pub is_negated: bool,
}

impl<'a> PatternMatch<'a> {
    pub(crate) fn of(expr: &'a PhysicalExprRef, schema: &Schema) -> Option<Self> {
        if let Some(not) = expr.downcast_ref::<NotExpr>() {
            return Self::of(not.arg(), schema)
                .map(|found| Self { is_negated: !found.is_negated, ..found });
        }
        if let Some(list) = expr.downcast_ref::<InListExpr>() {
            let (subject, conversion) = unconverted(list.expr(), schema)?;
            let patterns = list
                .list()
                .iter()
                .map(|e| Some(Pattern::needle(text(e)?, Place::Whole).after(conversion)));
            let patterns = patterns.collect::<Option<Vec<_>>>().filter(|list| !list.is_empty())?;
            return Some(Self {
                subject,
                patterns,
                is_negated: list.negated(),
                is_comparison: true,
            });
        }
        let test = PatternTest::spelled(expr)?;
        let pattern = Some(test.spelling.read(text(test.pattern)?)).filter(Pattern::is_valid)?;
        let (subject, conversion) = unconverted(test.subject, schema)?;
        Some(Self {
            subject,
            patterns: vec![pattern.after(conversion)],
            is_negated: test.is_negated,
            is_comparison: test.is_comparison(),
        })
    }
}

impl<'a> PatternTest<'a> {
    pub(crate) fn of(expr: &'a PhysicalExprRef, schema: &Schema) -> Option<Self> {
        let test = Self::spelled(expr).filter(|test| is_string(test.pattern, schema))?;
        let (subject, conversion) = unconverted(test.subject, schema)?;
        Some(Self { subject, conversion, ..test })
    }

    pub(crate) fn is_comparison(&self) -> bool {
        self.spelling == Spelling::Needle(Place::Whole)
    }

    fn spelled(expr: &'a PhysicalExprRef) -> Option<Self> {
        if let Some(like) = expr.downcast_ref::<LikeExpr>() {
            let spelling = Spelling::Like { ignores_case: like.case_insensitive() };
            Some(Self::new(like.expr(), like.pattern(), spelling, like.negated()))
        } else if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
            let (left, op, right) = (binary.left(), *binary.op(), binary.right());
            let is_mirrored = left.is::<Literal>() && op.supports_propagation();
            if is_mirrored {
                Self::binary(right, op.swap()?, left)
            } else {
                Self::binary(left, op, right)
            }
        } else {
            Self::call(expr)
        }
    }

    fn binary(left: &'a PhysicalExprRef, op: Operator, right: &'a PhysicalExprRef) -> Option<Self> {
        use Operator::*;
        if let Some(position) = Self::position(left, op, right) {
            return Some(position);
        }
        let spelling = match op {
            Eq | NotEq => Spelling::Needle(Place::Whole),
            LikeMatch | NotLikeMatch => Spelling::Like { ignores_case: false },
            ILikeMatch | NotILikeMatch => Spelling::Like { ignores_case: true },
            RegexMatch | RegexNotMatch => Spelling::Regex { flags: None },
            RegexIMatch | RegexNotIMatch => Spelling::Regex { flags: Some("i".to_owned()) },
            _ => return None,
        };
        let is_negated =
            matches!(op, NotEq | NotLikeMatch | NotILikeMatch | RegexNotMatch | RegexNotIMatch);
        Some(Self::new(left, right, spelling, is_negated))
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
        Some(Self::new(subject, needle, Spelling::Needle(place), is_negated))
    }

    fn call(expr: &'a PhysicalExprRef) -> Option<Self> {
        let (name, [subject, pattern, rest @ ..]) = built_in_call(expr)? else { return None };
        let spelling = match (name, rest) {
            ("contains", []) => Spelling::Needle(Place::Anywhere),
            ("starts_with", []) => Spelling::Needle(Place::Start),
            ("ends_with", []) => Spelling::Needle(Place::End),
            ("regexp_like", []) => Spelling::Regex { flags: None },
            ("regexp_like", [flags]) => Spelling::Regex { flags: Some(text(flags)?.to_owned()) },
            _ => return None,
        };
        let is_boolean =
            expr.downcast_ref::<ScalarFunctionExpr>()?.return_type() == &DataType::Boolean;
        is_boolean.then(|| Self::new(subject, pattern, spelling, false))
    }

    fn new(
        subject: &'a PhysicalExprRef,
        pattern: &'a PhysicalExprRef,
        spelling: Spelling,
        is_negated: bool,
    ) -> Self {
        Self { subject, conversion: None, pattern, spelling, is_negated }
    }
}

/// The string below `subject`'s casts and change of case, which the matcher makes up for as it reads.
fn unconverted<'a>(
    mut subject: &'a PhysicalExprRef,
    schema: &Schema,
) -> Option<(&'a PhysicalExprRef, Option<Case>)> {
    if !is_string(subject, schema) {
        return None;
    }
    let mut conversion = None;
    loop {
        if let Some(cast) = subject.downcast_ref::<CastExpr>()
            && cast.cast_type().is_string()
            && is_string(cast.expr(), schema)
        {
            subject = cast.expr();
        } else if let Some((name @ ("lower" | "upper"), [string])) = built_in_call(subject)
            && conversion.is_none()
            && is_string(string, schema)
        {
            conversion = Some(if name == "lower" { Case::Lower } else { Case::Upper });
            subject = string;
        } else {
            return Some((subject, conversion));
        }
    }
}

fn is_string(expr: &PhysicalExprRef, schema: &Schema) -> bool {
    expr.data_type(schema).is_ok_and(|data_type| holds_strings(&data_type))
}

fn holds_strings(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => values.is_string(),
        other => other.is_string(),
    }
}

pub(super) fn text(expr: &PhysicalExprRef) -> Option<&str> {
    expr.downcast_ref::<Literal>()?.value().try_as_str()?
}

/// The name and arguments of a call of one of DataFusion's own functions.
pub(super) fn built_in_call(expr: &PhysicalExprRef) -> Option<(&str, &[PhysicalExprRef])> {
    let call = expr.downcast_ref::<ScalarFunctionExpr>().filter(|call| is_built_in(call.fun()))?;
    Some((call.fun().name(), call.args()))
}
