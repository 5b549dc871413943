//! Expressions in, a program for the evaluator out.

mod compiler;
mod first_order;
mod junction;
mod merge;
#[cfg(test)]
mod tests;

pub(crate) use compiler::Compiler;
