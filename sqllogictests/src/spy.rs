//! A function that records the rows that it is shown.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use datafusion::arrow::array::{AsArray, BooleanArray};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use datafusion::prelude::SessionContext;
use datafusion_short_circuit::ShortCircuitOptions;

/// A clock that only spies advance, so that no test depends on how fast the machine is.
#[derive(Clone, Default)]
pub struct SimulatedClock(Arc<AtomicU64>);

impl SimulatedClock {
    pub fn install(ctx: &SessionContext) -> Self {
        let clock = Self::default();
        let reading = clock.clone();
        let state = ctx.state_ref();
        let mut state = state.write();
        let options = state.config_mut().options_mut().extensions.get_mut::<ShortCircuitOptions>();
        options
            .expect("the extension is registered")
            .set_clock(move || Duration::from_nanos(reading.nanos()));
        clock
    }

    pub fn advance(&self, nanos: u64) {
        self.0.fetch_add(nanos, Relaxed);
    }

    pub fn nanos(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// A predicate of one BIGINT.
#[derive(Clone)]
pub struct Spy {
    name: String,
    test: Arc<dyn Fn(i64) -> Option<bool> + Send + Sync>,
    volatility: Volatility,
    /// The clock, and the nanoseconds that a call and a row take.
    cost: (SimulatedClock, u64, u64),
    calls: Arc<Mutex<Vec<Vec<i64>>>>,
}

impl Spy {
    pub fn new(name: &str, test: impl Fn(i64) -> bool + Send + Sync + 'static) -> Self {
        Self::failing(name, move |x| Some(test(x)))
    }

    /// Fails where `test` gives `None`.
    pub fn failing(name: &str, test: impl Fn(i64) -> Option<bool> + Send + Sync + 'static) -> Self {
        Self {
            name: name.to_owned(),
            test: Arc::new(test),
            volatility: Volatility::Immutable,
            cost: Default::default(),
            calls: Arc::default(),
        }
    }

    pub fn volatile(self) -> Self {
        Self { volatility: Volatility::Volatile, ..self }
    }

    pub fn costing(self, clock: &SimulatedClock, per_call: u64, per_row: u64) -> Self {
        Self { cost: (clock.clone(), per_call, per_row), ..self }
    }

    pub fn register(self, ctx: &SessionContext) -> Self {
        ctx.register_udf(self.function());
        self
    }

    pub fn register_async(self, ctx: &SessionContext) -> Self {
        ctx.register_udf(crate::remote(self.function()));
        self
    }

    pub fn function(&self) -> ScalarUDF {
        let spy = self.clone();
        let body = Arc::new(move |args: &[ColumnarValue]| spy.invoke(args));
        create_udf(&self.name, vec![DataType::Int64], DataType::Boolean, self.volatility, body)
    }

    pub fn invoke(&self, args: &[ColumnarValue]) -> Result<ColumnarValue> {
        let arrays = ColumnarValue::values_to_arrays(args)?;
        let values = arrays[0].as_primitive::<Int64Type>();
        self.calls.lock().expect("no panic").push(values.iter().flatten().collect());
        let (clock, per_call, per_row) = &self.cost;
        clock.0.fetch_add(per_call + per_row * values.len() as u64, Relaxed);

        let test =
            |x| (self.test)(x).ok_or_else(|| exec_datafusion_err!("{} failed on {x}", self.name));
        let answers = values.iter().map(|x| x.map(test).transpose());
        Ok(ColumnarValue::Array(Arc::new(answers.collect::<Result<BooleanArray>>()?)))
    }

    /// The values of each call since the last look.
    pub fn take_calls(&self) -> Vec<Vec<i64>> {
        std::mem::take(&mut self.calls.lock().expect("no panic"))
    }

    /// All values since the last look, sorted.
    pub fn take_seen(&self) -> Vec<i64> {
        let mut seen = self.take_calls().concat();
        seen.sort_unstable();
        seen
    }
}
