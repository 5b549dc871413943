//! Rows that agree in all that a join reads of them form a *class*, and one stands for all.
//!
//! Where a key that has failed is the whole condition, each input is a single class.

use std::iter::repeat;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{Field, Schema};
use datafusion::common::Result;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
#[cfg(feature = "datafusion-56")]
use datafusion::physical_plan::aggregates::order::GroupClustering as Order;
#[cfg(feature = "datafusion-55")]
use datafusion::physical_plan::aggregates::order::GroupOrdering as Order;

use crate::rows::Rows;

/// Past this, the classes of earlier batches are forgotten.
const MAX_REMEMBERED_BYTES: usize = 1 << 20;

/// The classes of rows that come batch by batch.
#[derive(Default)]
pub(super) struct Classes {
    known: Option<Box<dyn GroupValues>>,
    /// For each class its first row, in the batch that had it first.
    pub firsts: Vec<u32>,
    /// For each class, the row of the other input with which it was found to be in doubt.
    pub partners: Vec<Option<u32>>,
    /// The rows that were met last.
    rows: Rows,
    /// The class of each of those rows. A single entry means that all are in that class.
    numbers: Vec<usize>,
}

impl Classes {
    /// Sorts some `rows` by their `traits`, and gives the number that the new classes begin at.
    pub(super) fn meet(&mut self, rows: &Rows, traits: &[ArrayRef]) -> Result<usize> {
        let bytes = self.known.as_ref().map_or(0, |known| known.size());
        if bytes + size_of_val(&self.partners[..]) > MAX_REMEMBERED_BYTES {
            *self = Self::default();
        }
        let old = self.firsts.len();
        // Bad rows tend to agree in what guards them, and comparing is quicker than hashing.
        let count = match traits {
            [] => 1,
            _ if traits.iter().all(is_uniform) => {
                self.number(&Vec::from_iter(traits.iter().map(|column| column.slice(0, 1))))?
            }
            _ => self.number(traits)?,
        };
        self.rows = rows.clone();
        if count > old {
            let mut firsts = vec![u32::MAX; count - old];
            for (row, class) in self.members().filter(|&(_, class)| class >= old) {
                firsts[class - old] = firsts[class - old].min(row as u32);
            }
            self.firsts.extend(firsts);
            self.partners.resize(count, None);
        }
        Ok(old)
    }

    /// Finds each row's class, and counts the classes.
    fn number(&mut self, traits: &[ArrayRef]) -> Result<usize> {
        if self.known.is_none() {
            let fields =
                traits.iter().map(|column| Field::new("", column.data_type().clone(), true));
            self.known =
                new_group_values(Arc::new(Schema::new(Vec::from_iter(fields))), &Order::None).ok();
        }
        let Some(known) = &mut self.known else {
            // DataFusion cannot group values of this type, so each row is a class of its own.
            let classes = self.firsts.len()..self.firsts.len() + traits[0].len();
            self.numbers = classes.clone().collect();
            return Ok(classes.end);
        };
        known.intern(traits, &mut self.numbers)?;
        Ok(known.len())
    }

    /// Each of the rows that were met last, with its class.
    pub(super) fn members(&self) -> impl Iterator<Item = (usize, usize)> {
        let first = self.numbers.first().copied().unwrap_or(0);
        self.rows.iter().zip(self.numbers.iter().copied().chain(repeat(first)))
    }

    /// The rows that were met last, and whose class is in doubt.
    pub(super) fn rows_with_a_partner(&self) -> Rows {
        let is_in_doubt = |&(_, class): &(usize, usize)| self.partners[class].is_some();
        if self.numbers.len() > 1 && self.partners.len() > 1 {
            let in_doubt = self.members().filter(is_in_doubt);
            return Rows::listed(self.rows.batch_len(), in_doubt.map(|(row, _)| row));
        }
        match self.members().next().filter(is_in_doubt) {
            Some(_) => self.rows.clone(),
            None => self.rows.none(),
        }
    }
}

/// Whether `column` has rows of a flat type, and each is like the next.
fn is_uniform(column: &ArrayRef) -> bool {
    let Some(pairs) = column.len().checked_sub(1) else { return false };
    !column.data_type().is_nested()
        && column.slice(0, pairs).to_data() == column.slice(1, pairs).to_data()
}
