//! Recognises conditions that only compare values with constants, and lists of them that are worth an index.

use std::ops::Range;

use arrow::datatypes::DataType;
use datafusion::common::{HashMap, HashSet, ScalarValue};
use datafusion_expr::Operator;
use datafusion_physical_expr::expressions::BinaryExpr;
use recursive::recursive;

use super::graph::{Form, Graph, Id, Reads};
use crate::index::{Comparison, MIN_LISTED_RULES, Shape, Test, can_be_looked_up};
use crate::learn::Properties;
use crate::tree::{Kind, Tree};

/// Each form of rule is looked up apart, so there must be this many rules for each.
const MIN_RULES_PER_FORM: usize = 8;

/// A condition less its constants.
pub(super) type RuleForm = Tree<(Id, Operator, DataType)>;

pub(super) struct Comparisons {
    pub form: RuleForm,
    /// One for each leaf, none of them NULL.
    pub constants: Vec<ScalarValue>,
    pub company: Company,
}

/// Rules can share a list if this is the same for them. A list computes all its subjects on all its rows.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Company {
    /// Its subjects may be computed for any row.
    Any,
    /// Its only subject needs its guards.
    Of(Id),
}

impl Comparisons {
    /// `tree`, or its opposite if it `is_negated`.
    pub(super) fn of(tree: &Tree<Id>, is_negated: bool, graph: &Graph) -> Option<Self> {
        let mut constants = Vec::new();
        let form = form_of(tree, is_negated, graph, &mut constants)?;
        let subjects = Vec::from_iter(form.leaves().map(|&(subject, ..)| subject));
        let properties: Properties =
            subjects.iter().map(|&subject| graph[subject].properties).collect();
        let company = match properties.is_infallible() && !properties.user_defined {
            true => Company::Any,
            false
                if subjects.iter().all(|&subject| subject == subjects[0])
                    && !properties.is_volatile() =>
            {
                Company::Of(subjects[0])
            }
            false => return None,
        };
        Some(Self { form, constants, company })
            .filter(|rule| shape_of(&rule.form, &subjects).pairs_up())
    }
}

#[recursive]
fn form_of(
    tree: &Tree<Id>,
    is_negated: bool,
    graph: &Graph,
    constants: &mut Vec<ScalarValue>,
) -> Option<RuleForm> {
    let id = match tree {
        Tree::Leaf(id) => *id,
        Tree::Not(inner) => return form_of(inner, !is_negated, graph, constants),
        Tree::Junction(Kind::Where, _) if is_negated => return None,
        Tree::Junction(kind, arguments) => {
            let kind = if (*kind == Kind::Or) == is_negated { Kind::And } else { Kind::Or };
            let arguments =
                arguments.iter().map(|argument| form_of(argument, is_negated, graph, constants));
            return Some(Tree::Junction(kind, arguments.collect::<Option<_>>()?));
        }
    };
    let operands = match &graph[id].form {
        Form::Junction(inner) => return form_of(inner, is_negated, graph, constants),
        Form::Call(operands) => operands,
        _ => return None,
    };
    let op = *graph[id].expr.downcast_ref::<BinaryExpr>()?.op();
    let op = if is_negated { op.negate()? } else { op };
    let (subject, op, constant) = match graph.constant(operands[0]) {
        Some(constant) => (operands[1], op.swap()?, constant),
        None => (operands[0], op, graph.constant(operands[1])?),
    };
    let data_type = constant.data_type();
    let is_comparable = || {
        graph[subject]
            .expr
            .data_type(graph.compiler.schema)
            .is_ok_and(|t| can_be_looked_up(&data_type, &t))
    };
    use Operator::*;
    if !matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq)
        || constant.is_null()
        || graph[subject].reads == Reads::None
        || !is_comparable()
    {
        return None;
    }
    // A list's constants make a column, which as a dictionary might run out of keys.
    let constant = if let ScalarValue::Dictionary(_, value) = constant { *value } else { constant };
    let leaf = Tree::Leaf((subject, op, constant.data_type()));
    constants.push(constant);
    Some(leaf)
}

/// The operands of a row are numbered as in `subjects`, and those of a rule by their leaves.
pub(super) fn shape_of(form: &RuleForm, subjects: &[Id]) -> Shape {
    let mut rules = 0..;
    Shape::of(&form.clone().map(&mut |(subject, op, _)| {
        let operands =
            rules.next().zip(op.swap()).zip(subjects.iter().position(|&other| other == subject));
        operands
            .map_or(Test::Other, |((rule, op), row)| Test::Comparison(Comparison { rule, op, row }))
    }))
}

/// For each of some `rules`, its company if that is large and uniform enough to be a list.
pub(super) fn lists_among(rules: &[Option<Comparisons>]) -> Vec<Option<Company>> {
    let mut companies: HashMap<Company, (usize, HashSet<&RuleForm>)> = HashMap::new();
    for rule in rules.iter().flatten() {
        let (count, forms) = companies.entry(rule.company).or_default();
        *count += 1;
        forms.insert(&rule.form);
    }
    let is_a_list = |company: &Company| {
        let (count, forms) = &companies[company];
        *count >= MIN_LISTED_RULES.max(forms.len() * MIN_RULES_PER_FORM)
    };
    rules.iter().map(|rule| rule.as_ref().map(|rule| rule.company).filter(is_a_list)).collect()
}

/// The same for the arguments of a junction. Those of an AND are listed as their opposites.
pub(super) fn lists_in_junction(
    kind: Kind,
    arguments: &[Tree<Id>],
    graph: &Graph,
) -> Vec<Option<Company>> {
    if arguments.len() < MIN_LISTED_RULES {
        return Vec::new();
    }
    // One pass answers lone tests of a string, together with the patterns on it.
    let is_a_pattern =
        |argument: &Tree<Id>| matches!(argument, Tree::Leaf(id) if graph[*id].test.is_some());
    let rule = |argument: &Tree<Id>| {
        Comparisons::of(argument, kind != Kind::Or, graph).filter(|_| !is_a_pattern(argument))
    };
    lists_among(&Vec::from_iter(arguments.iter().map(rule)))
}

/// The first run of a CASE's `branches` whose conditions make a list.
pub(super) fn list_in_case(branches: &[[Id; 2]], graph: &Graph) -> Option<Range<usize>> {
    if branches.len() < MIN_LISTED_RULES {
        return None;
    }
    let rules = Vec::from_iter(
        branches.iter().map(|&[when, _]| Comparisons::of(&Tree::Leaf(when), false, graph)),
    );
    let company = |rule: &Option<Comparisons>| rule.as_ref().map(|rule| rule.company);
    let mut end = 0;
    rules.chunk_by(|a, b| company(a) == company(b)).find_map(|run| {
        end += run.len();
        lists_among(run)[0].map(|_| end - run.len()..end)
    })
}

#[recursive]
pub(super) fn has_a_list(tree: &Tree<Id>, graph: &Graph) -> bool {
    match tree {
        Tree::Leaf(_) => false,
        Tree::Not(inner) => has_a_list(inner, graph),
        Tree::Junction(kind, arguments) => {
            lists_in_junction(*kind, arguments, graph).iter().any(Option::is_some)
                || arguments.iter().any(|argument| has_a_list(argument, graph))
        }
    }
}
