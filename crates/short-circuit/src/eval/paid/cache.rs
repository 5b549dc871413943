//! The answers of one query's paid calls, by their arguments.
//!
//! All its operators and partitions share it. An entry is made when a call starts, so a partition
//! that meets the same value waits for that call, and does not make its own.

use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef};
use arrow::compute::interleave;
use datafusion::common::{DataFusionError, HashMap, Result};
use datafusion::config::ConfigOptions;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared, WeakShared};
use log::debug;
use parking_lot::Mutex;

use super::distinct::select;
use super::{Distinct, Function};

/// What an entry takes beside its key and its answer: 40 bytes in a table that is half full or
/// more, and the allocator's rounding.
const ENTRY_BYTES: usize = 80;

/// The cache cannot spill, and must not starve an operator that would have run without it.
const PARTS_OF_A_POOL: usize = 10;

/// A function is no longer cached if this many look-ups have had fewer than one hit in a hundred.
/// Values that are drawn at random from five million still get past that.
const TRIAL: usize = 100_000;

const OWN: usize = usize::MAX;

type Call = BoxFuture<'static, Result<ArrayRef, Arc<DataFusionError>>>;

#[derive(Debug)]
pub(crate) struct Cache {
    max_bytes: usize,
    /// The streams of the plan that will use it. It is emptied when the last has ended.
    streams: usize,
    /// The plan itself makes values repeat, if only later on.
    expects_repeats: bool,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    tables: Vec<Table>,
    reservation: Option<MemoryReservation>,
    budget: usize,
    ended_streams: usize,
}

/// The entries of one function.
#[derive(Debug)]
struct Table {
    function: Function,
    /// The call that has the answer, and the answer's row there.
    entries: HashMap<Box<[u8]>, (Arc<Flight>, u32)>,
    bytes: usize,
    look_ups: usize,
    hits: usize,
    is_off: bool,
}

/// One call of a function, for many rows.
#[derive(Debug)]
struct Flight {
    answers: Arc<OnceLock<ArrayRef>>,
    /// Whoever waits for it also drives it. It is weak, so the call ends when they have all gone.
    running: Option<WeakShared<Call>>,
}

/// Where some of a batch's answers come from.
enum Supply {
    Ready(ArrayRef),
    Running(Shared<Call>),
}

impl Flight {
    /// `None` if it has failed or was dropped.
    fn supply(&self) -> Option<Supply> {
        let running = self.running.as_ref().and_then(WeakShared::upgrade);
        match self.answers.get() {
            Some(answers) => Some(Supply::Ready(Arc::clone(answers))),
            None => running.filter(|call| call.peek().is_none()).map(Supply::Running),
        }
    }
}

/// How a batch gets its answers.
#[derive(Default)]
struct Claim {
    /// Other calls, which have some of them.
    supplies: Vec<Supply>,
    /// The call for the rest, and its number of rows.
    own: Option<(Shared<Call>, usize)>,
    /// For each distinct row, its supply or [`OWN`], and its row there.
    places: Vec<(usize, usize)>,
}

impl Cache {
    pub(crate) fn new(max_bytes: usize, streams: usize, expects_repeats: bool) -> Self {
        Self { max_bytes, streams, expects_repeats, state: Mutex::default() }
    }

    /// The use of the cache by one stream.
    pub(crate) fn lease(self: &Arc<Self>, context: &TaskContext) -> Lease {
        let (mut state, pool) = (self.state.lock(), context.memory_pool());
        if state.reservation.is_none() && self.max_bytes > 0 {
            state.reservation = Some(MemoryConsumer::new("ShortCircuitCache").register(pool));
            state.budget = match pool.memory_limit() {
                MemoryLimit::Finite(limit) => self.max_bytes.min(limit / PARTS_OF_A_POOL),
                _ => self.max_bytes,
            };
        }
        Lease { cache: Arc::clone(self), config: Arc::clone(context.session_config().options()) }
    }
}

impl State {
    fn table_of(&mut self, function: &Function) -> usize {
        self.tables.iter().position(|table| table.function.is_like(function)).unwrap_or_else(|| {
            let (function, entries) = (function.clone(), HashMap::new());
            self.tables.push(Table {
                function,
                entries,
                bytes: 0,
                look_ups: 0,
                hits: 0,
                is_off: false,
            });
            self.tables.len() - 1
        })
    }

    fn try_reserve(&mut self, table: usize, bytes: usize) -> bool {
        let fits = self.reservation.as_ref().is_some_and(|reservation| {
            reservation.size() + bytes <= self.budget && reservation.try_grow(bytes).is_ok()
        });
        self.tables[table].bytes += if fits { bytes } else { 0 };
        fits
    }

    fn empty(&mut self, table: usize) {
        let Table { entries, bytes, .. } = &mut self.tables[table];
        *entries = HashMap::new();
        let bytes = std::mem::take(bytes);
        self.reservation.iter().for_each(|reservation| reservation.shrink(bytes));
    }

    /// A full cache starts over, which suits values that come in phases and needs no bookkeeping.
    fn empty_all(&mut self) {
        (0..self.tables.len()).for_each(|table| self.empty(table));
    }
}

pub(crate) struct Lease {
    cache: Arc<Cache>,
    pub(super) config: Arc<ConfigOptions>,
}

impl Lease {
    /// An answer for each of the `distinct` rows. Adds those that it had to ask for to `calls`.
    pub(super) async fn answers(
        &self,
        function: &Function,
        distinct: &Distinct,
        calls: &mut usize,
    ) -> Result<ArrayRef> {
        // Another's call may fail on a row that is none of ours. Its rows are then claimed anew.
        'claim: loop {
            let Claim { supplies, own, mut places } = self.claim(function, distinct)?;
            let mut own_answers = None;
            if let Some((call, rows)) = own {
                *calls += rows;
                let answers = call.await.map_err(DataFusionError::Shared)?;
                self.keep(function, &answers);
                if supplies.is_empty() {
                    return Ok(answers);
                }
                own_answers = Some(answers);
            }
            let mut arrays = Vec::new();
            for supply in supplies {
                arrays.push(match supply {
                    Supply::Ready(answers) => answers,
                    Supply::Running(call) => match call.await {
                        Ok(answers) => answers,
                        Err(_) => continue 'claim,
                    },
                });
            }
            places
                .iter_mut()
                .filter(|place| place.0 == OWN)
                .for_each(|place| place.0 = arrays.len());
            let arrays: Vec<&dyn Array> =
                arrays.iter().chain(&own_answers).map(AsRef::as_ref).collect();
            return Ok(interleave(&arrays, &places)?);
        }
    }

    /// Finds what is known or under way, and starts a call for the rest.
    fn claim(&self, function: &Function, distinct: &Distinct) -> Result<Claim> {
        let mut state = self.cache.state.lock();
        let (number, mut claim) = (state.table_of(function), Claim::default());
        let (mut missing, mut supply_of) = (Vec::new(), HashMap::new());
        let table = &mut state.tables[number];
        for (key, row) in distinct.keys().zip(0..) {
            let found = table.entries.get(key.data()).and_then(|(flight, position)| {
                let supply = supply_of.entry(Arc::as_ptr(flight)).or_insert_with(|| {
                    claim.supplies.push(flight.supply()?);
                    Some(claim.supplies.len() - 1)
                });
                supply.map(|supply| (supply, *position as usize))
            });
            claim.places.push(found.unwrap_or((OWN, missing.len())));
            missing.extend(found.is_none().then_some((key, row)));
        }
        table.look_ups += claim.places.len();
        table.hits += claim.places.len() - missing.len();
        let is_in_vain = table.look_ups >= TRIAL && table.hits < table.look_ups / 100;
        if is_in_vain && !table.is_off && !self.cache.expects_repeats {
            debug!("stopped caching {}: its arguments do not repeat", function.name());
            table.is_off = true;
            state.empty(number);
        }
        if missing.is_empty() {
            return Ok(claim);
        }

        let arguments = select(&distinct.batch, missing.iter().map(|&(_, row)| row).collect())?;
        let (call, flight) = start(function.clone().call(arguments, Arc::clone(&self.config)));
        claim.own = Some((call, missing.len()));
        let bytes = missing.iter().map(|(key, _)| key.data().len() + ENTRY_BYTES).sum();
        if state.tables[number].is_off || bytes > state.budget {
            return Ok(claim);
        }
        if !state.try_reserve(number, bytes) {
            state.empty_all();
            if !state.try_reserve(number, bytes) {
                return Ok(claim);
            }
        }
        let entries = missing.iter().zip(0..);
        let entries =
            entries.map(|((key, _), row)| (key.data().into(), (Arc::clone(&flight), row)));
        state.tables[number].entries.extend(entries);
        Ok(claim)
    }

    /// Accounts for `answers`, which entries may now refer to.
    fn keep(&self, function: &Function, answers: &ArrayRef) {
        let mut state = self.cache.state.lock();
        let table = state.table_of(function);
        if !state.tables[table].entries.is_empty()
            && !state.try_reserve(table, answers.get_array_memory_size())
        {
            state.empty_all();
        }
    }
}

fn start(
    call: impl Future<Output = Result<ArrayRef>> + Send + 'static,
) -> (Shared<Call>, Arc<Flight>) {
    let answers = Arc::new(OnceLock::new());
    let kept = Arc::clone(&answers);
    let call = async move {
        let answers = call.await.map_err(Arc::new)?;
        Ok(Arc::clone(kept.get_or_init(|| answers)))
    };
    let call = call.boxed().shared();
    let running = call.downgrade();
    (call, Arc::new(Flight { answers, running }))
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut state = self.cache.state.lock();
        state.ended_streams += 1;
        if state.ended_streams >= self.cache.streams {
            *state = State::default();
        }
    }
}
