//! The functions that the extension adds: `if`, `multi_if`, `try` and `try_error` for users, and the ones through
//! which its rules talk to each other inside a plan.

mod between;
mod calendar;
mod carrier;
mod conditional;
mod marker;
mod present;
mod tries;

use std::sync::{Arc, LazyLock};

use datafusion::config::ConfigOptions;

pub(crate) use between::{Between, between};
pub(crate) use carrier::Carrier;
pub(crate) use conditional::Conditional;
pub(crate) use marker::Marker;
pub(crate) use present::Present;
pub(crate) use tries::Try;

/// For a physical call of one of our functions, none of which reads a setting.
fn no_settings() -> Arc<ConfigOptions> {
    static DEFAULTS: LazyLock<Arc<ConfigOptions>> = LazyLock::new(Arc::default);
    Arc::clone(&DEFAULTS)
}
