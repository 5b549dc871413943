//! The SQL-level tests. They are one binary, since each links all of DataFusion.

mod files;
mod random_queries;
