//! What stands in a rule join's condition for the parts that read one input, and for the rules' patterns.

use std::sync::Arc;

use datafusion::common::instant::Instant;
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, ScalarValue};
use datafusion_expr::ColumnarValue;

use super::side::Sides;
use crate::eval::{Answer, Failures, Outcome, Routine};
use crate::exec::profile::joins::rule_as_text;
use crate::index::Operands;
use crate::pattern::readable;
use crate::rows::Rows;

/// The value of a part. Its operand is the number of the row.
#[derive(Debug)]
pub(super) struct Once {
    pub sides: Arc<Sides>,
    pub part: usize,
}

impl Routine for Once {
    fn run(&self, operands: Vec<ColumnarValue>, len: usize) -> Result<Outcome> {
        let [numbers] = take_function_args("once", operands)?;
        let (side, rows) = self.sides.find(&numbers)?;
        let (values, failures) = side.values(self.part, &rows)?;
        match numbers {
            ColumnarValue::Array(_) => Ok((values.into(), failures)),
            ColumnarValue::Scalar(_) if failures.is_empty() => {
                Ok((ScalarValue::try_from_array(&values, 0)?.into(), failures))
            }
            ColumnarValue::Scalar(_) => self.run(vec![numbers.into_array(len)?.into()], len),
        }
    }
}

/// Whether a string matches its rule's pattern. Its operands are the string and the number of the rule.
#[derive(Debug)]
pub(super) struct MatchesRule {
    pub sides: Arc<Sides>,
    pub table: usize,
    pub is_negated: bool,
}

impl Routine for MatchesRule {
    fn run(&self, operands: Vec<ColumnarValue>, len: usize) -> Result<Outcome> {
        let [strings, numbers] = take_function_args("a rule's pattern", operands)?;
        let (strings, (side, mut rules)) =
            (readable(strings.into_array(len)?)?, self.sides.find(&numbers)?);
        let (table, valid) = (side.patterns(self.table)?, Rows::all(len).not_null(&strings));
        let is_one_rule = rules.len() < len;
        rules.resize(len, rules[0]);
        let (mut matches, mut answered) = (valid.none(), valid.none());
        let mut failures = side.failures_of_patterns(self.table, &rules);
        let (mut searches, mut since) = (Vec::new(), None);
        let mut answer = |pattern: u32, pairs: &Rows| {
            let Some(rule) = pairs.iter().next().map(|first| rules[first]) else { return Ok(()) };
            let start = since.unwrap_or_else(Instant::now);
            match table.matching(pattern, &strings, pairs) {
                Ok(found) => matches = matches.or(&found),
                Err(error) => {
                    let blame = format!(
                        "Error in the rule with {}",
                        rule_as_text(&side.batch, rule as usize)
                    );
                    failures.add(Failures::of_all(pairs, error.context(blame))?);
                }
            }
            searches.push((rule, *since.insert(Instant::now()) - start));
            Result::<()>::Ok(())
        };
        let mut plain_matches = Vec::new();
        if !is_one_rule {
            // A pattern's compiled form and scratch space are fetched once for all its pairs.
            let keyed =
                valid.iter().filter_map(|pair| Some((table.pattern_of(rules[pair])?, pair as u32)));
            let mut keyed = Vec::from_iter(keyed);
            answered = Rows::listed(len, keyed.iter().map(|&(_, pair)| pair as usize));
            table.match_plain_ones(&mut keyed, &strings, &mut plain_matches)?;
            keyed.sort_unstable();
            for same in keyed.chunk_by(|a, b| a.0 == b.0) {
                answer(same[0].0, &Rows::listed(len, same.iter().map(|&(_, pair)| pair as usize)))?;
            }
        } else if let Some(pattern) = table.pattern_of(rules[0]) {
            answer(pattern, &valid)?;
            answered = valid;
        }
        side.tally().inspect(|tally| tally.add_searches(&searches));
        let matches = matches.or(&Rows::listed(len, plain_matches));
        let is_true = if self.is_negated { answered.without(&matches) } else { matches };
        let answer = Answer { is_true, is_null: Rows::all(len).without(&answered) };
        Ok((ColumnarValue::Array(Arc::new(answer.into_array())), failures))
    }
}
