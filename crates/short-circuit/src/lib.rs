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
//! settings, [`profile()`] tells what each rule of a plan has done, and [`figures`] what each argument has.
//! [`ExprCompiler`] works without a session.
//!
//! # Features
//!
//! | Feature | Gives |
//! | --- | --- |
//! | `datafusion-55` (default), `datafusion-56` | The version of DataFusion. Choose exactly one. |
//! | `parquet` (default) | Guards for a predicate that a table provider puts into a Parquet scan |
//! | `proto-55`, `proto-56` | Physical plans that travel, and `ShortCircuitCodec` |
//! | `json` | `declare_json_functions` |
//! | `sql` | `check_size` |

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

mod rows;

mod pattern;

mod parse;

mod index;

mod eval;

mod functions;

mod classify;

mod rewrite;

mod compat;

mod guard;

mod export;

mod reorder;

mod share;

mod compile;

mod exec;

mod adapters;

mod verify;

#[cfg(feature = "proto")]
mod proto;

mod expressions;

mod watch;

mod session;

#[cfg(feature = "json")]
mod json;

#[cfg(feature = "sql")]
mod limits;

pub use config::{FunctionHint, Mode, Providers, Reorder, ShortCircuitOptions};
pub use eval::{ArgumentFigures, JunctionFigures, KernelKind};
pub use exec::{RuleFigures, figures, fuse_filters, last_profile, profile, shield};
pub use export::{export_expr, export_plan};
pub use expressions::ExprCompiler;
#[cfg(feature = "json")]
pub use json::declare_json_functions;
#[cfg(feature = "sql")]
pub use limits::check_size;
#[cfg(feature = "proto")]
pub use proto::ShortCircuitCodec;
pub use reorder::CheapFirst;
pub use session::{SessionStateBuilderExt, check_registration, declare, register};
pub use verify::verify_guards;
