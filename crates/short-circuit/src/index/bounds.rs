//! Rules by one or two inequalities, such as the ends of their ranges.
//!
//! Sorted by one bound, the rules that satisfy it are the first so many: the row's *reach*. So with two
//! bounds, the task is to list those of the first `a` rules in one order that are among the first `b` in
//! another. Walking back from `a`, each rule knows the nearest one that is earlier in the second order,
//! which skips all that fail. That takes logarithmic time for each match, however the ranges overlap.

use std::cmp::Ordering;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, AsArray, UInt32Array, make_comparator};
use arrow::buffer::ScalarBuffer;
use arrow::compute::{SortOptions, cast, sort_to_indices, take};
use arrow::datatypes::{DataType, Float64Type, Int64Type, UInt64Type};
use datafusion::common::Result;
use datafusion_expr::Operator;

use super::Comparison;

/// Marks a place of [`Bounds::firsts`] that no row has asked for yet.
const NOT_YET: u32 = NO_RULE - 1;
pub(crate) const NO_RULE: u32 = u32::MAX;

#[derive(Debug)]
pub(super) struct Bounds {
    orders: Vec<Order>,
    /// In the first order, after one that stands for the end of the walk.
    steps: Vec<Step>,
    /// If both bounds are on one value, they cut its range into stretches. For each, the first rule there.
    firsts: Option<Vec<AtomicU32>>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Step {
    rule: u32,
    /// The reach in the second order that it needs.
    needs: u32,
    /// The nearest step before it that needs less.
    next: u32,
    /// One further along that chain, as in Myers's random-access stacks.
    jump: u32,
}

/// The values of one bound, ascending.
#[derive(Debug)]
struct Order {
    test: Comparison,
    sorted: ArrayRef,
    numbers: Option<Numbers>,
}

/// The same as integers, with a table that takes a search straight to the few that are near.
#[derive(Debug)]
struct Numbers {
    sorted: ScalarBuffer<i64>,
    shift: u32,
    starts: Vec<u32>,
}

impl Bounds {
    /// `values` has an array for each of `tests`, in which none of `rules` is NULL.
    pub(super) fn new(tests: &[Comparison], values: &[ArrayRef], rules: &[u32]) -> Result<Self> {
        let (mut orders, mut positions) = (Vec::new(), Vec::new());
        for (&test, values) in tests.iter().zip(values) {
            let values = take(values, &UInt32Array::from(rules.to_vec()), None)?;
            let ascending = sort_to_indices(&values, None, None)?;
            let sorted = take(&values, &ascending, None)?;
            orders.push(Order { test, numbers: as_numbers(&sorted)?.map(Numbers::new), sorted });
            let mut by_reach = ascending.values().to_vec();
            if !test.is_lower_bound() {
                by_reach.reverse();
            }
            positions.push(by_reach);
        }
        let mut needs = vec![0_u32; rules.len()];
        positions
            .iter()
            .skip(1)
            .flatten()
            .zip(1..)
            .for_each(|(&position, reach)| needs[position as usize] = reach);

        let (mut steps, mut depths) = (vec![Step::default()], vec![0]);
        for &position in &positions[0] {
            let (rule, needs) = (rules[position as usize], needs[position as usize]);
            let next = last_within(&steps, steps.len() as u32 - 1, needs.saturating_sub(1));
            let far = steps[next as usize].jump;
            let further = steps[far as usize].jump;
            let [at_next, at_far, at_further] =
                [next, far, further].map(|step| depths[step as usize]);
            let jump = if at_next - at_far == at_far - at_further { further } else { next };
            steps.push(Step { rule, needs, next, jump });
            depths.push(at_next + 1);
        }
        let has_stretches = tests
            .array_windows()
            .all(|[a, b]| a.row == b.row && a.is_lower_bound() != b.is_lower_bound());
        let firsts =
            has_stretches.then(|| (0..=2 * rules.len()).map(|_| AtomicU32::new(NOT_YET)).collect());
        Ok(Self { orders, steps, firsts })
    }

    /// For each row, its reach in both orders. `values` has an array for each test.
    pub(super) fn reaches(&self, values: &[ArrayRef]) -> Result<[Vec<u32>; 2]> {
        let first = self.orders[0].reaches(&values[0])?;
        let second = match self.orders.get(1) {
            Some(order) => order.reaches(&values[1])?,
            None => vec![0; first.len()],
        };
        Ok([first, second])
    }

    #[inline]
    pub(super) fn rules(&self, [mut first, second]: [u32; 2]) -> impl Iterator<Item = u32> {
        std::iter::from_fn(move || {
            let step = last_within(&self.steps, first, second);
            first = step.saturating_sub(1);
            (step > 0).then(|| self.steps[step as usize].rule)
        })
    }

    /// The least rule for each row, if the stretches make that quick.
    pub(super) fn least_rules(&self, values: &[ArrayRef]) -> Result<Option<Vec<u32>>> {
        let Some(firsts) = &self.firsts else { return Ok(None) };
        let ([mut least, second], count) = (self.reaches(values)?, self.steps.len() as u32 - 1);
        for (first, second) in least.iter_mut().zip(second) {
            // As one reach grows the other shrinks, so their difference tells the stretches apart. A NULL
            // has neither, and goes with the stretch that the first bound rejects.
            let known = &firsts[if *first == 0 { 0 } else { *first + count - second } as usize];
            *first = match known.load(Relaxed) {
                NOT_YET => {
                    let rule = self.rules([*first, second]).min().unwrap_or(NO_RULE);
                    known.store(rule, Relaxed);
                    rule
                }
                rule => rule,
            };
        }
        Ok(Some(least))
    }
}

/// The last step up to `step` that needs no more than `reach`.
#[inline]
fn last_within(steps: &[Step], mut step: u32, reach: u32) -> u32 {
    while let Step { needs, next, jump, .. } = steps[step as usize]
        && needs > reach
    {
        step = if steps[jump as usize].needs > reach { jump } else { next };
    }
    step
}

impl Order {
    fn reaches(&self, values: &ArrayRef) -> Result<Vec<u32>> {
        let counts_equals = matches!(self.test.op, Operator::LtEq | Operator::Gt);
        let mut reaches: Vec<u32> = match self.numbers.as_ref().zip(as_numbers(values)?) {
            Some((numbers, values)) => {
                values.iter().map(|&value| numbers.count_below(value, counts_equals)).collect()
            }
            None => {
                let compare = make_comparator(&self.sorted, values, SortOptions::default())?;
                let is_below = |position, row| {
                    compare(position, row)
                        < if counts_equals { Ordering::Greater } else { Ordering::Equal }
                };
                (0..values.len())
                    .map(|row| {
                        partition_point(self.sorted.len(), |position| is_below(position, row))
                    })
                    .collect()
            }
        };
        if !self.test.is_lower_bound() {
            reaches.iter_mut().for_each(|reach| *reach = self.sorted.len() as u32 - *reach);
        }
        values
            .nulls()
            .iter()
            .for_each(|nulls| (!nulls.inner()).set_indices().for_each(|row| reaches[row] = 0));
        Ok(reaches)
    }
}

fn partition_point(len: usize, is_before: impl Fn(usize) -> bool) -> u32 {
    let mut range = 0..len;
    while !range.is_empty() {
        let middle = range.start + range.len() / 2;
        range = if is_before(middle) { middle + 1..range.end } else { range.start..middle };
    }
    range.start as u32
}

/// Integers in the same order as `values`, if there are such.
fn as_numbers(values: &ArrayRef) -> Result<Option<ScalarBuffer<i64>>> {
    use DataType::*;
    Ok(Some(match values.data_type() {
        UInt64 => values
            .as_primitive::<UInt64Type>()
            .values()
            .iter()
            .map(|&n| n as i64 ^ i64::MIN)
            .collect(),
        Float64 => {
            let bits = values
                .as_primitive::<Float64Type>()
                .values()
                .iter()
                .map(|float| float.to_bits() as i64);
            bits.map(|bits| if bits < 0 { bits ^ i64::MAX } else { bits }).collect()
        }
        other
            if other.is_integer()
                || matches!(other, Date32 | Date64 | Timestamp(..) | Duration(_)) =>
        {
            cast(values, &Int64)?.as_primitive::<Int64Type>().values().clone()
        }
        _ => return Ok(None),
    }))
}

impl Numbers {
    fn new(sorted: ScalarBuffer<i64>) -> Self {
        let least = sorted.first().copied().unwrap_or_default();
        let span = sorted.last().map_or(0, |most| most.abs_diff(least));
        let shift =
            (span / (4 * sorted.len().max(1) as u64)).checked_ilog2().map_or(0, |bits| bits + 1);
        let mut starts = vec![0; (span >> shift) as usize + 2];
        sorted.iter().for_each(|value| starts[(value.abs_diff(least) >> shift) as usize + 1] += 1);
        (1..starts.len()).for_each(|bucket| starts[bucket] += starts[bucket - 1]);
        Self { sorted, shift, starts }
    }

    #[inline]
    fn count_below(&self, value: i64, counts_equals: bool) -> u32 {
        let Some(&least) = self.sorted.first().filter(|&&least| least <= value) else { return 0 };
        let bucket =
            (value.abs_diff(least) >> self.shift).min(self.starts.len() as u64 - 2) as usize;
        let (start, end) = (self.starts[bucket], self.starts[bucket + 1]);
        let near = &self.sorted[start as usize..end as usize];
        start
            + near.partition_point(|&bound| (bound < value) | (counts_equals & (bound == value)))
                as u32
    }
}
