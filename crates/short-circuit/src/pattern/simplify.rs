//! Rewrites a regex for a search that asks only whether it matches, and not where.
//!
//! Regexes written to extract a version are full of parts that cannot change that answer, and of
//! bounds such as `.{0,200}` that a short string cannot reach. Those multiply the states of a DFA
//! until the engine gives it up, for an algorithm that is a thousand times slower.
//!
//! The parser limits the depth of all recursion here.

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Repetition};

/// A bound of this much or more is dropped for the strings that are too short to reach it. Most
/// strings in a log are.
const MIN_BOUND_TO_DROP: u32 = 128;

/// A regex that matches the same strings as `regex`, which may match anywhere in them.
pub(super) fn trimmed(regex: &Hir) -> Hir {
    let trimmed = without_end(&plain(regex), true);
    without_end(&trimmed, false)
}

/// A regex that matches the same ASCII strings of up to the given length.
pub(super) fn for_short_ascii(regex: &Hir) -> (Hir, usize) {
    let mut longest = usize::MAX;
    (trimmed(&narrowed(regex, &mut longest)), longest)
}

fn narrowed(regex: &Hir, longest: &mut usize) -> Hir {
    match regex.kind() {
        HirKind::Class(Class::Unicode(class)) => {
            let mut ascii = ClassUnicode::new([ClassUnicodeRange::new('\0', '\x7f')]);
            ascii.intersect(class);
            Hir::class(Class::Unicode(ascii))
        }
        HirKind::Repetition(repeat @ Repetition { max: Some(bound @ MIN_BOUND_TO_DROP..), .. }) => {
            *longest = (*bound as usize).min(*longest);
            Hir::repetition(Repetition { max: None, ..repeat.with(narrowed(&repeat.sub, longest)) })
        }
        _ => map_parts(regex, |part| narrowed(part, longest)),
    }
}

/// Without groups, and without an optional part whose text the `x*` before it could match too.
fn plain(regex: &Hir) -> Hir {
    let regex = map_parts(regex, plain);
    let HirKind::Concat(parts) = regex.kind() else { return regex };
    let mut kept: Vec<Hir> = Vec::new();
    for part in parts {
        let is_absorbed = kept
            .last()
            .and_then(endless_class)
            .is_some_and(|class| is_optional(part) && is_within(part, class));
        if !is_absorbed {
            kept.push(part.clone());
        }
    }
    Hir::concat(kept)
}

/// Without what is optional at its start, or else at its end.
fn without_end(regex: &Hir, at_start: bool) -> Hir {
    match regex.kind() {
        _ if is_optional(regex) => Hir::empty(),
        HirKind::Repetition(repeat) => {
            Hir::repetition(Repetition { max: Some(repeat.min), ..repeat.clone() })
        }
        HirKind::Alternation(_) => map_parts(regex, |part| without_end(part, at_start)),
        HirKind::Concat(parts) => {
            let is_needed = |part: &Hir| !is_optional(part);
            let mut kept = match at_start {
                true => parts[parts.iter().position(is_needed).unwrap_or(0)..].to_vec(),
                false => parts[..=parts.iter().rposition(is_needed).unwrap_or(0)].to_vec(),
            };
            if let Some(end) = if at_start { kept.first_mut() } else { kept.last_mut() } {
                *end = without_end(end, at_start);
            }
            Hir::concat(kept)
        }
        _ => regex.clone(),
    }
}

/// `regex` with `f` applied to its parts. A group becomes its contents.
fn map_parts(regex: &Hir, mut f: impl FnMut(&Hir) -> Hir) -> Hir {
    match regex.kind() {
        HirKind::Repetition(repeat) => Hir::repetition(repeat.with(f(&repeat.sub))),
        HirKind::Capture(group) => f(&group.sub),
        HirKind::Concat(parts) => Hir::concat(parts.iter().map(f).collect()),
        HirKind::Alternation(parts) => Hir::alternation(parts.iter().map(f).collect()),
        _ => regex.clone(),
    }
}

/// Whether it matches the empty string, wherever that stands.
fn is_optional(regex: &Hir) -> bool {
    regex.properties().minimum_len() == Some(0) && regex.properties().look_set().is_empty()
}

fn endless_class(regex: &Hir) -> Option<&ClassUnicode> {
    let HirKind::Repetition(Repetition { max: None, sub, .. }) = regex.kind() else { return None };
    if let HirKind::Class(Class::Unicode(class)) = sub.kind() { Some(class) } else { None }
}

/// Whether `class` has every character that `regex` can match.
fn is_within(regex: &Hir, class: &ClassUnicode) -> bool {
    let has_all = |mut chars: ClassUnicode| {
        chars.difference(class);
        chars.ranges().is_empty()
    };
    match regex.kind() {
        HirKind::Literal(literal) => str::from_utf8(&literal.0).is_ok_and(|text| {
            has_all(ClassUnicode::new(text.chars().map(|c| ClassUnicodeRange::new(c, c))))
        }),
        HirKind::Class(Class::Unicode(chars)) => has_all(chars.clone()),
        HirKind::Class(Class::Bytes(_)) => false,
        other => other.subs().iter().all(|part| is_within(part, class)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(regex: &str) -> Hir {
        regex_syntax::parse(regex).unwrap()
    }

    #[test]
    fn what_cannot_change_the_answer_goes() {
        assert_eq!(trimmed(&parsed(r" ?(Edge)/([0-9]+)(?:\.([0-9]+)|)")), parsed("Edge/[0-9]"));
        assert_eq!(trimmed(&parsed(r"^a*b?\b")), parsed(r"^a*b?\b"));
    }

    #[test]
    fn a_short_string_reaches_no_long_bound() {
        let (short, longest) = for_short_ascii(&parsed("^[ -é]{0,200}([a-z]{0,50}bot)"));
        assert_eq!((short, longest), (parsed(r"^[ -\x7f]*bot"), 200));
    }
}
