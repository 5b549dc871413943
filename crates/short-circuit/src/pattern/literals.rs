//! The literals that a string must contain for a regex to match it.
//!
//! `(iPhone|iPad).*Version/\d+` needs `iphone` or `ipad`, and `version/`. Literals are folded, so
//! `[Bb]ot` is just one.

use regex_syntax::hir::{Class, Hir, HirKind};

use super::case::{fold, folded};

/// Spelling out more strings than this makes the index larger and hardly more selective.
const MAX_STRINGS: usize = 16;

/// A class of more characters is taken to match any. Folding may leave as few as a third of them.
const MAX_CLASS_CHARS: usize = 12;
const MAX_FOLDED_CLASS_CHARS: usize = 4;

/// The first of these lengths that a regex's literals reach is the least that counts. Short
/// literals are in most strings, and beside a long one they rule out few more.
const LITERAL_BYTES: [usize; 4] = [12, 3, 2, 1];

/// A condition on the literals in a string. `All` of nothing always holds, and `Any` never.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Need<L> {
    Literal(L),
    All(Vec<Need<L>>),
    Any(Vec<Need<L>>),
}

impl<L> Need<L> {
    pub(super) const NOTHING: Self = Self::All(Vec::new());

    pub(super) fn map<M>(self, f: &mut dyn FnMut(L) -> Need<M>) -> Need<M> {
        let mut each = |parts: Vec<Self>| parts.into_iter().map(|part| part.map(f)).collect();
        match self {
            Self::All(parts) => Need::all(each(parts)),
            Self::Any(parts) => Need::any(each(parts)),
            Self::Literal(literal) => f(literal),
        }
    }

    pub(super) fn for_each(&self, visit: &mut dyn FnMut(&L)) {
        match self {
            Self::All(parts) | Self::Any(parts) => {
                parts.iter().for_each(|part| part.for_each(visit))
            }
            Self::Literal(literal) => visit(literal),
        }
    }

    pub(super) fn is_met(&self, has: &impl Fn(&L) -> bool) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(|part| part.is_met(has)),
            Self::Any(parts) => parts.iter().any(|part| part.is_met(has)),
            Self::Literal(literal) => has(literal),
        }
    }

    /// The cheapest literals of which a string must have one to meet it, with their cost. `None` if it need have none.
    pub(super) fn cover(&self, cost: &impl Fn(&L) -> f64) -> Option<(f64, Vec<L>)>
    where
        L: Clone,
    {
        match self {
            Self::All(parts) => {
                parts.iter().filter_map(|part| part.cover(cost)).min_by(|a, b| a.0.total_cmp(&b.0))
            }
            Self::Any(parts) => {
                parts.iter().try_fold((0.0, Vec::new()), |(total, mut all), part| {
                    let (more, literals) = part.cover(cost)?;
                    all.extend(literals);
                    Some((total + more, all))
                })
            }
            Self::Literal(literal) => Some((cost(literal), vec![literal.clone()])),
        }
    }

    fn is_nothing(&self) -> bool {
        matches!(self, Self::All(parts) if parts.is_empty())
    }

    fn all(mut parts: Vec<Self>) -> Self {
        parts.retain(|part| !part.is_nothing());
        <[_; 1]>::try_from(parts).map_or_else(Self::All, |[only]| only)
    }

    fn any(parts: Vec<Self>) -> Self {
        if parts.iter().any(Self::is_nothing) {
            return Self::NOTHING;
        }
        <[_; 1]>::try_from(parts).map_or_else(Self::Any, |[only]| only)
    }
}

/// It `keeps_short_ones` even beside a long one.
pub(super) fn needed_by(regex: &Hir, keeps_short_ones: bool) -> Need<String> {
    let need = analyse(regex).into_need();
    let at_least = |bytes: usize| {
        need.clone()
            .map(&mut |text| if text.len() < bytes { Need::NOTHING } else { Need::Literal(text) })
    };
    let mut weakened = LITERAL_BYTES.into_iter().skip(usize::from(keeps_short_ones)).map(at_least);
    weakened.find(|need| !need.is_nothing()).unwrap_or(Need::NOTHING)
}

/// What is known of the text that a part of a regex matches.
enum Text {
    OneOf(Vec<String>),
    Has(Need<String>),
}

impl Text {
    const ANY: Self = Self::Has(Need::NOTHING);

    fn empty() -> Self {
        Self::OneOf(vec![String::new()])
    }

    fn into_need(self) -> Need<String> {
        match self {
            Self::OneOf(strings) => Need::any(strings.into_iter().map(Need::Literal).collect()),
            Self::Has(need) => need,
        }
    }
}

/// The parser limits the depth.
fn analyse(regex: &Hir) -> Text {
    match regex.kind() {
        HirKind::Empty | HirKind::Look(_) => Text::empty(),
        HirKind::Literal(literal) => {
            str::from_utf8(&literal.0).map_or(Text::ANY, |text| Text::OneOf(vec![folded(text)]))
        }
        HirKind::Class(Class::Unicode(class)) => {
            one_of(class.iter().flat_map(|range| range.start()..=range.end()))
        }
        HirKind::Class(Class::Bytes(class)) => {
            one_of(class.iter().flat_map(|range| range.start()..=range.end()).map(char::from))
        }
        HirKind::Capture(group) => analyse(&group.sub),
        HirKind::Repetition(repeat) => match (repeat.min, repeat.max) {
            (0, Some(1)) => either(vec![Text::empty(), analyse(&repeat.sub)]),
            (0, _) => Text::ANY,
            _ => Text::Has(analyse(&repeat.sub).into_need()),
        },
        HirKind::Alternation(parts) => either(parts.iter().map(analyse).collect()),
        HirKind::Concat(parts) => in_sequence(parts.iter().map(analyse)),
    }
}

fn one_of(class: impl Iterator<Item = char>) -> Text {
    let mut chars: Vec<char> = class.take(MAX_CLASS_CHARS + 1).collect();
    if chars.len() > MAX_CLASS_CHARS {
        return Text::ANY;
    }
    chars.iter_mut().for_each(|c| *c = fold(*c));
    chars.sort_unstable();
    chars.dedup();
    match chars.len() {
        ..=MAX_FOLDED_CLASS_CHARS => Text::OneOf(chars.into_iter().map(String::from).collect()),
        _ => Text::ANY,
    }
}

fn either(parts: Vec<Text>) -> Text {
    let mut strings = Vec::new();
    for part in &parts {
        match part {
            Text::OneOf(more) if strings.len() + more.len() <= MAX_STRINGS => {
                strings.extend_from_slice(more);
            }
            _ => return Text::Has(Need::any(parts.into_iter().map(Text::into_need).collect())),
        }
    }
    Text::OneOf(strings)
}

fn in_sequence(parts: impl Iterator<Item = Text>) -> Text {
    // `run` holds the strings that the parts since the last gap can spell.
    let (mut needs, mut run) = (Vec::new(), vec![String::new()]);
    for part in parts {
        let next = match part {
            Text::OneOf(ends) if ends.len() == 1 => {
                run.iter_mut().for_each(|start| start.push_str(&ends[0]));
                continue;
            }
            Text::OneOf(ends) if run.len() * ends.len() <= MAX_STRINGS => {
                let joined = |start: String| ends.iter().map(move |end| format!("{start}{end}"));
                run = run.into_iter().flat_map(joined).collect();
                continue;
            }
            Text::OneOf(strings) => strings,
            Text::Has(need) => {
                needs.push(need);
                vec![String::new()]
            }
        };
        needs.push(Text::OneOf(std::mem::replace(&mut run, next)).into_need());
    }
    if needs.is_empty() {
        return Text::OneOf(run);
    }
    needs.push(Text::OneOf(run).into_need());
    Text::Has(Need::all(needs))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_regex_needs_its_longer_literals() {
        let need = |regex| needed_by(&regex_syntax::parse(regex).unwrap(), false);
        let literal = |text: &str| Need::Literal(text.to_owned());
        assert_eq!(
            need(r"(Mac|Win).*[Vv]ersion/\d+\.\d+"),
            Need::All(vec![Need::Any(vec![literal("mac"), literal("win")]), literal("version/")])
        );
        assert_eq!(need(r"k0\w+@"), literal("k0"));
        assert_eq!(need(r"bot|\d{9}"), Need::NOTHING);
    }
}
