//! Derives from a test of a parsed field what the raw text must contain.

use super::builder::Builder;
use super::graph::{Form, Graph, Id, StringTest};
use super::parsing::uncast;
use super::spellings::built_in_call;
use crate::classify::takes_a_substring;
use crate::eval::{EvalMethod, Screen};
use crate::parse::Cut;
use crate::pattern::{Case, Encoding};
use crate::tree::{Context, Kind, Tree};
use datafusion::common::Result;
use datafusion_physical_expr::ScalarFunctionExpr;

/// With more, nearly every row is parsed for one condition or another, and then the others have it for free.
const MAX_SCREENS: usize = 16;

impl Builder<'_> {
    /// `method` behind a screen, if `tree` is one or more tests that have one.
    pub(super) fn screened(
        &mut self,
        method: EvalMethod,
        tree: &Tree<Id>,
        context: Context,
    ) -> Result<EvalMethod> {
        let branches = match tree {
            Tree::Junction(Kind::Or, branches) => branches,
            lone => std::slice::from_ref(lone),
        };
        if context != Context::Truth || self.survey.is_rule_set || self.screens >= MAX_SCREENS {
            return Ok(method);
        }
        let traces = branches
            .iter()
            .map(|branch| if let Tree::Leaf(id) = branch { trace(*id, self.graph) } else { None });
        let traces = traces
            .collect::<Option<Vec<_>>>()
            .filter(|all| all.iter().all(|t| t.subject == all[0].subject));
        let Some(traces) = traces else { return Ok(method) };
        let (pass, patterns) = self.pass_for(traces[0].subject, &Vec::from_iter(&traces))?;
        self.screens += 1;
        Ok(EvalMethod::Screened { screen: Screen::new(pass, patterns), method: Box::new(method) })
    }
}

/// A test of an input that holds wherever the node does, which tests a field of that input.
pub(super) fn trace(id: Id, graph: &Graph) -> Option<StringTest> {
    let (node, schema) = (&graph[id], graph.compiler.schema);
    let test = node.test.as_ref().filter(|test| {
        !test.is_negated && node.properties.is_infallible() && !node.properties.is_paid
    })?;
    let (mut subject, mut encoding, mut conversion, mut is_cut) =
        (test.subject, Encoding::Verbatim, None, false);
    while graph[subject].form != Form::Input {
        let inner = &graph[subject];
        let first =
            inner.form.parts().first().copied().filter(|_| matches!(inner.form, Form::Call(_)))?;
        subject = match (&inner.field, built_in_call(&inner.expr).map(|(name, _)| name)) {
            _ if uncast(&inner.expr, schema).ne(&inner.expr) => first,
            (_, Some(name @ ("lower" | "upper"))) if conversion.is_none() => {
                conversion = Some(if name == "lower" { Case::Lower } else { Case::Upper });
                first
            }
            (Some(field), _) if matches!(field.cut, Cut::Json(_)) => {
                let name = inner.expr.downcast_ref::<ScalarFunctionExpr>()?.name();
                (encoding == Encoding::Verbatim
                    && matches!(name, "json_get_str" | "json_as_text" | "json_get_json"))
                .then_some(())?;
                (encoding, is_cut) = (Encoding::Json, true);
                field.subject
            }
            (Some(field), _) => {
                is_cut = true;
                field.subject
            }
            (_, Some(name)) if takes_a_substring(name) => {
                is_cut = true;
                first
            }
            _ => return None,
        };
    }
    (is_cut && graph[subject].expr.data_type(schema).ok()?.is_string()).then_some(())?;
    let patterns = test
        .patterns
        .iter()
        .map(|pattern| pattern.trace(encoding, conversion))
        .collect::<Option<_>>()?;
    Some(StringTest { subject, patterns, is_negated: false, is_comparison: false })
}
