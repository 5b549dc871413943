//! The time that something takes, as `fixed + per_row * rows`.
//!
//! Time over rows would be simpler, but on the few rows behind a good guard it measures the cost
//! of the call, and makes a fast argument look slow.

/// An observation loses half its weight in five more, so a drift shows within a few batches.
pub(super) const DECAY: f64 = 7.0 / 8.0;

/// A thread that was descheduled reports any time at all. A real change still gets through,
/// by this factor per batch.
pub(super) const MAX_SURPRISE: f64 = 3.0;

/// On fewer rows than these, a time says little about the cost per row. The larger applies until
/// the fixed cost has been measured.
const ENOUGH_ROWS: f64 = 64.0;
const ENOUGH_ROWS_TO_DWARF_A_CALL: f64 = 512.0;

/// A decaying least-squares fit, in nanoseconds.
#[derive(Debug, Clone, Default)]
pub(super) struct CostModel {
    weight: f64,
    rows: f64,
    nanos: f64,
    rows_squared: f64,
    rows_by_nanos: f64,
    fixed: f64,
    /// Whether `fixed` has ever been measured.
    is_separated: bool,
    /// The most rows seen at once, decaying.
    peak_rows: f64,
}

impl CostModel {
    pub(super) fn observe(&mut self, rows: f64, mut nanos: f64) {
        let expected = self.cost(rows).max(self.nanos / self.weight);
        if self.weight > 1.0 && expected > 0.0 {
            nanos = nanos.min(MAX_SURPRISE * expected);
        }
        self.weight = self.weight * DECAY + 1.0;
        self.rows = self.rows * DECAY + rows;
        self.nanos = self.nanos * DECAY + nanos;
        self.rows_squared = self.rows_squared * DECAY + rows * rows;
        self.rows_by_nanos = self.rows_by_nanos * DECAY + rows * nanos;
        self.peak_rows = self.peak_rows.max(rows);

        let (mean_rows, mean_nanos) = (self.rows / self.weight, self.nanos / self.weight);
        let variance = self.rows_squared / self.weight - mean_rows * mean_rows;
        // Only batches of clearly different sizes tell the two costs apart.
        if variance > (mean_rows / 4.0).powi(2) {
            let slope = (self.rows_by_nanos / self.weight - mean_rows * mean_nanos) / variance;
            self.fixed = mean_nanos - slope * mean_rows;
            self.is_separated = true;
        }
        self.fixed = self.fixed.clamp(0.0, mean_nanos);
    }

    /// Lets what was seen of large batches go out of date.
    pub(super) fn age(&mut self) {
        self.peak_rows *= DECAY;
    }

    pub(super) fn is_known(&self) -> bool {
        self.weight > 0.0
    }

    /// Whether it was lately timed on enough rows to say what this many would take.
    pub(super) fn can_predict(&self, rows: f64) -> bool {
        let enough = if self.is_separated { ENOUGH_ROWS } else { ENOUGH_ROWS_TO_DWARF_A_CALL };
        self.is_known() && self.peak_rows >= enough.min(rows / 2.0)
    }

    pub(super) fn per_row(&self) -> f64 {
        if self.rows > 0.0 {
            (self.nanos - self.fixed * self.weight).max(0.0) / self.rows
        } else {
            0.0
        }
    }

    pub(super) fn cost(&self, rows: f64) -> f64 {
        // Less than one row on average means that some batches skip the call.
        self.fixed * rows.min(1.0) + self.per_row() * rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fixed_and_per_row_cost_are_told_apart() {
        let mut model = CostModel::default();
        for rows in [40.0, 40.0, 40.0, 300.0, 40.0] {
            model.observe(rows, 50_000.0 + 3.0 * rows);
        }
        assert!((model.per_row() - 3.0).abs() < 1e-6, "{model:?}");
        assert!((model.cost(1000.0) - 53_000.0).abs() < 1e-3, "{model:?}");
    }

    #[test]
    fn one_stall_barely_moves_the_estimate_but_a_lasting_change_does() {
        let mut model = CostModel::default();
        (0..20).for_each(|_| model.observe(1000.0, 10_000.0));
        model.observe(1000.0, 10_000_000.0);
        assert!(model.per_row() < 13.0, "{model:?}");
        (0..30).for_each(|_| model.observe(1000.0, 500_000.0));
        assert!(model.per_row() > 400.0, "{model:?}");
    }
}
