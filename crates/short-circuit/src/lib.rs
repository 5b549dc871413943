//! Short-circuit AND and OR for [Apache DataFusion](https://datafusion.apache.org).
//!
//! In `x <> 0 AND 10 / x > 1` the guard always protects. In `expensive(a) AND cheap(b)` the
//! expensive part runs only on the rows that are still undecided, in the order that is fastest for
//! the data.
//!
//! ```
//! # #[cfg(feature = "datafusion-56")] extern crate datafusion_56 as datafusion;
//! use datafusion::execution::SessionStateBuilder;
//! use datafusion::prelude::SessionContext;
//! use datafusion_short_circuit::{FunctionHint, SessionStateBuilderExt};
//!
//! let state = SessionStateBuilder::new().with_default_features().with_short_circuit().build();
//! let ctx = SessionContext::new_with_state(state);
//!
//! // Optional: a function of your own is reordered only once it is declared.
//! datafusion_short_circuit::declare(&ctx, "geohash", FunctionHint::new().cannot_fail());
//! ```
//!
//! [`register`] does the same for a context that already exists. [`ShortCircuitOptions`] has the
//! settings.
//!
//! # Features
//!
//! Choose exactly one of `datafusion-55` (the default) and `datafusion-56`. `proto-55` or
//! `proto-56` adds `ShortCircuitCodec`, for physical plans that travel.

#[cfg(all(feature = "datafusion-55", feature = "datafusion-56"))]
compile_error!("choose one DataFusion: for `datafusion-56`, also set `default-features = false`");
#[cfg(not(any(feature = "datafusion-55", feature = "datafusion-56")))]
compile_error!("turn on the feature `datafusion-55` or `datafusion-56`");

#[cfg(feature = "datafusion-56")]
extern crate arrow_60 as arrow;
#[cfg(feature = "datafusion-56")]
extern crate arrow_select_60 as arrow_select;
#[cfg(feature = "datafusion-56")]
extern crate datafusion_56 as datafusion;
#[cfg(feature = "datafusion-56")]
extern crate datafusion_expr_56 as datafusion_expr;
#[cfg(feature = "datafusion-56")]
extern crate datafusion_physical_expr_56 as datafusion_physical_expr;

#[cfg(feature = "proto-56")]
extern crate datafusion_proto_56 as datafusion_proto;

// Each of these uses only the ones above it. `tests/layers.rs` checks that.
mod tree;

mod config;

mod learn;

mod eval;

mod functions;

mod classify;

mod rewrite;

mod guard;

mod reorder;

mod compile;

mod exec;

mod compat;

mod adapters;

mod verify;

#[cfg(feature = "proto")]
mod codec;

mod session;

#[cfg(feature = "proto")]
pub use codec::ShortCircuitCodec;
pub use config::{FunctionHint, Mode, Providers, Reorder, ShortCircuitOptions};
pub use exec::{fuse_filters, shield};
pub use reorder::CheapFirst;
pub use session::{SessionStateBuilderExt, declare, register};
pub use verify::verify_guards;
