//! Expressions in, a program for the evaluator out.
//!
//! | Step | Module | Result |
//! | --- | --- | --- |
//! | Read | [`graph`], [`spellings`], [`comparisons`], [`parsing`] | One node for each distinct subexpression of the operator |
//! | Count | [`survey`] | Which nodes are shared, and which are better off with us |
//! | Build | [`builder`], [`junction`], [`lists`], [`screens`] | Common expressions, passes, parsers, and a method for each argument |
//!
//! An expression that would gain nothing stays as it is.

mod builder;
mod comparisons;
mod compiler;
mod fingerprint;
mod first_order;
mod graph;
mod handed_over;
mod junction;
mod lists;
mod merge;
mod operator;
mod parsing;
mod retries;
mod screens;
pub(crate) mod spellings;
mod survey;
#[cfg(test)]
mod tests;

pub(crate) use compiler::Compiler;
pub(crate) use operator::Root;
