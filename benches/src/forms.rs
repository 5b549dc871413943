//! One query in the forms that are timed beside each other.

use serde::Deserialize;

use crate::engine::Engine;
use crate::report::Table;
use crate::report::Unit::{Milliseconds, Ratio};
use crate::{Options, Result, race};

#[derive(Deserialize)]
pub struct Forms {
    pub query: String,
    /// What stock runs in its place, where it cannot run `query`.
    pub stock: Option<String>,
    /// The best rewrite with the same answer, which runs with the extension.
    pub hand: Option<String>,
}

impl Forms {
    /// It has a column for each figure of [`Self::race`] that any of `all` has.
    pub fn table<'a>(
        title: String,
        options: &Options,
        mut all: impl Iterator<Item = &'a Self>,
    ) -> Table {
        let mut columns = vec![("ours ms", Milliseconds)];
        if !options.no_stock {
            columns.extend([("stock ms", Milliseconds), ("stock/ours", Ratio)]);
        }
        if all.any(|forms| forms.hand.is_some()) {
            columns.extend([("by hand ms", Milliseconds), ("ours/by hand", Ratio)]);
        }
        Table::new(title, &columns)
    }

    /// A query with no rewrite is its own best form.
    pub async fn race(&self, name: &str, stock: &Engine, options: &Options) -> Result<Vec<f64>> {
        let ours = stock.extended()?;
        let mut entrants = vec![(&ours, self.query.as_str())];
        entrants.extend(
            (!options.no_stock).then(|| (stock, self.stock.as_deref().unwrap_or(&self.query))),
        );
        let hand = self.hand.as_deref().filter(|hand| !hand.is_empty() && *hand != self.query);
        entrants.extend(hand.map(|hand| (&ours, hand)));
        let times = race::queries(name, &entrants, options.patience()).await?;
        let mut figures = vec![times.median(0)];
        if !options.no_stock {
            figures.extend([times.median(1), times.ratio(1, 0)]);
        }
        let best = hand.map_or(0, |_| entrants.len() - 1);
        figures.extend([times.median(best), times.ratio(0, best)]);
        Ok(figures)
    }

    pub fn map(&self, f: impl Fn(&str) -> String) -> Self {
        Self {
            query: f(&self.query),
            stock: self.stock.as_deref().map(&f),
            hand: self.hand.as_deref().map(&f),
        }
    }
}
