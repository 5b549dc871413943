//! A regex that only cuts a line into fields, matched without an automaton.
//!
//! In `^(\S+) \[([^\]]+)\] "([^"]*)"$` each run of characters ends where its class does, since what follows is
//! not in that class. So there is nothing to try twice, and most runs are a `memchr`. The formats of logs are such.

use memchr::memchr;
use regex_syntax::hir::{Class, Hir, HirKind, Look};

const ASCII_CHARS: usize = 128;

#[derive(Debug)]
pub(super) struct Fields(Vec<Step>);

#[derive(Debug)]
enum Step {
    Text(Box<[u8]>),
    Run {
        class: Box<[bool; 256]>,
        only_stop: Option<u8>,
        min: usize,
        max: usize,
    },
    /// Notes the place as this end of a group.
    Mark(usize),
    End,
}

impl Fields {
    pub(super) fn of(regex: &Hir) -> Option<Self> {
        let HirKind::Concat(parts) = regex.kind() else { return None };
        let (HirKind::Look(Look::Start), mut steps) = (parts[0].kind(), Vec::new()) else {
            return None;
        };
        parts[1..].iter().try_for_each(|part| add_steps(part, &mut steps))?;
        let is_decided = |(position, step): (usize, &Step)| {
            let Step::Run { class, min, max, .. } = step else { return true };
            match steps[position + 1..].iter().find(|next| !matches!(next, Step::Mark(_))) {
                _ if min == max => true,
                Some(Step::Text(text)) => !class[usize::from(text[0])],
                Some(Step::Run { class: next, min, .. }) => {
                    *min > 0 && !class.iter().zip(next.iter()).any(|(a, b)| a & b)
                }
                _ => true,
            }
        };
        steps.iter().enumerate().all(is_decided).then_some(Self(steps))
    }

    /// Sets the two `ends` of each group, or gives `None` if there is no match. `line` is ASCII.
    #[inline]
    pub(super) fn split(&self, line: &[u8], ends: &mut [usize]) -> Option<()> {
        let mut rest = line;
        for step in &self.0 {
            match step {
                Step::Text(text) => {
                    let (start, after) = rest.split_at_checked(text.len())?;
                    rest = start.iter().zip(text).all(|(a, b)| a == b).then_some(after)?;
                }
                Step::Run { class, only_stop, min, max } => {
                    let most = &rest[..rest.len().min(*max)];
                    let stop = match only_stop {
                        Some(stop) => memchr(*stop, most),
                        None => most.iter().position(|&byte| !class[usize::from(byte)]),
                    };
                    rest = &rest[Some(stop.unwrap_or(most.len())).filter(|len| len >= min)?..];
                }
                Step::Mark(end) => ends[*end] = line.len() - rest.len(),
                Step::End => rest.is_empty().then_some(())?,
            }
        }
        Some(())
    }
}

/// The parser limits the depth.
fn add_steps(regex: &Hir, steps: &mut Vec<Step>) -> Option<()> {
    match regex.kind() {
        HirKind::Literal(literal) => steps.push(Step::Text(literal.0.clone())),
        HirKind::Look(Look::End) => steps.push(Step::End),
        HirKind::Class(_) => steps.push(run(regex, 1, Some(1))?),
        HirKind::Repetition(repeat) if repeat.greedy => {
            steps.push(run(&repeat.sub, repeat.min, repeat.max)?)
        }
        HirKind::Concat(parts) => parts.iter().try_for_each(|part| add_steps(part, steps))?,
        HirKind::Capture(group) => {
            steps.push(Step::Mark(2 * group.index as usize));
            add_steps(&group.sub, steps)?;
            steps.push(Step::Mark(2 * group.index as usize + 1));
        }
        _ => return None,
    }
    Some(())
}

fn run(one: &Hir, min: u32, max: Option<u32>) -> Option<Step> {
    let mut class = Box::new([false; 256]);
    match one.kind() {
        HirKind::Class(Class::Unicode(chars)) => {
            let ascii = chars
                .iter()
                .flat_map(|range| range.start()..=range.end())
                .take_while(char::is_ascii);
            ascii.for_each(|c| class[c as usize] = true);
        }
        HirKind::Literal(literal) if let [byte] = literal.0[..] => class[usize::from(byte)] = true,
        _ => return None,
    }
    let stops = Vec::from_iter((0..ASCII_CHARS as u8).filter(|&byte| !class[usize::from(byte)]));
    let only_stop = <[u8; 1]>::try_from(stops).ok().map(|[stop]| stop);
    Some(Step::Run {
        class,
        only_stop,
        min: min as usize,
        max: max.map_or(usize::MAX, |max| max as usize),
    })
}
