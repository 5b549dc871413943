//! A program's account with DataFusion's memory pool.
//!
//! An expression is evaluated without a `TaskContext`, so its operator opens the account when it starts. Until
//! then, and outside a plan, everything is granted.

use std::sync::{Arc, OnceLock};

use datafusion::common::Result;
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};

/// The work on a batch needs no reservation up to this size, like the temporaries of any expression.
pub(crate) const UNRESERVED_BYTES: usize = 1 << 20;

/// A loan grows in such steps, so that the pool is seldom asked.
const STEP: usize = 64 << 10;

#[derive(Debug, Default)]
pub(crate) struct Account(OnceLock<(Arc<dyn MemoryPool>, MemoryReservation)>);

/// Memory that goes back to the pool when this is dropped.
#[derive(Debug, Default)]
pub(crate) struct Loan(OnceLock<MemoryReservation>);

impl Account {
    pub(crate) fn open(&self, pool: &Arc<dyn MemoryPool>) {
        self.0
            .get_or_init(|| (Arc::clone(pool), MemoryConsumer::new("ShortCircuit").register(pool)));
    }

    /// Makes `loan` cover `bytes` in all, or gives the pool's own error.
    pub(crate) fn cover(&self, loan: &Loan, bytes: usize) -> Result<()> {
        match self.0.get().filter(|_| bytes > loan.size()) {
            Some((_, first)) => {
                let missing = bytes.next_multiple_of(STEP).saturating_sub(loan.size());
                loan.0.get_or_init(|| first.new_empty()).try_grow(missing)
            }
            None => Ok(()),
        }
    }

    /// The same for memory that only saves time. It cannot spill, so it leaves half of the pool to the operators
    /// that have no other way.
    pub(crate) fn spare(&self, loan: &Loan, bytes: usize) -> bool {
        let Some((pool, _)) = self.0.get().filter(|_| bytes > loan.size()) else { return true };
        leaves_room(pool.as_ref(), bytes.saturating_sub(loan.size()))
            && self.cover(loan, bytes).is_ok()
    }

    /// A new loan of such memory.
    pub(crate) fn lend(&self, bytes: usize) -> Option<Loan> {
        Some(Loan::default()).filter(|loan| self.spare(loan, bytes))
    }
}

/// Whether half of `pool` would still be free with `bytes` more.
pub(crate) fn leaves_room(pool: &dyn MemoryPool, bytes: usize) -> bool {
    match pool.memory_limit() {
        MemoryLimit::Finite(limit) => pool.reserved() + bytes <= limit / 2,
        _ => true,
    }
}

impl Loan {
    fn size(&self) -> usize {
        self.0.get().map_or(0, MemoryReservation::size)
    }
}
