//! Workarounds for faults of DataFusion's own.
//!
//! | Module | Needed on |
//! | --- | --- |
//! | [`deep_casts`] | 55 and 56 |
//! | [`lambdas`] | 55 and 56 |
//! | `namesakes` | 55. It is fixed in 56 |
//! | [`not_null`] | 55 and 56 |
//! | [`qualifiers`] | 55 and 56 |
//! | `zone_casts` | 55. It is fixed in 56 |

pub(crate) mod deep_casts;
pub(crate) mod lambdas;
#[cfg(feature = "datafusion-55")]
pub(crate) mod namesakes;
pub(crate) mod not_null;
pub(crate) mod qualifiers;
pub(crate) mod try_casts;
#[cfg(feature = "datafusion-55")]
pub(crate) mod zone_casts;
