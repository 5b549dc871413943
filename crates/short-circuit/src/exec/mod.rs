//! Our operators, and the physical rules that install programs in operators.

mod columns;
mod errors;
pub(crate) mod join_parts;
pub(crate) mod operators;
pub(crate) mod parquet;
pub(crate) mod profile;
pub(crate) mod rules;

pub(crate) use errors::first_error;
pub(crate) use operators::compiled::running_predicate;
pub use operators::figures::figures;
pub(crate) use operators::judged_join::{ErrorSources, JudgeOptions, JudgedJoinExec};
pub(crate) use operators::masked_call::MaskedCallExec;
pub(crate) use operators::outcome::OutcomeExec;
pub use profile::{RuleFigures, last_profile, profile};
pub(crate) use rules::hand_over::is_handed_over;
pub(crate) use rules::{CompileFilters, CompileOperators, before_filter_pushdown};
pub use rules::{fuse_filters, shield};
