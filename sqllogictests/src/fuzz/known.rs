//! Faults that no doc allows, and that are not mended yet.
//!
//! Only a refusal or a worse plan can be listed here, never wrong rows or a panic. A test holds each
//! entry to its example, so an entry has to go when its fault does.

use super::judge::{Expected, outcome};
use super::{clean, setup};

pub struct KnownFailure {
    pub name: &'static str,
    /// A query on the tables of the clean generator.
    example: &'static str,
    /// What every query that meets it has in its text.
    shape: &'static [&'static str],
    violation: &'static str,
}

pub const KNOWN_FAILURES: &[KnownFailure] = &[
    KnownFailure {
        name: "a view's constant is a column above a join",
        example: "SELECT v.id FROM (SELECT id, ts, 'day' unit FROM c) v JOIN o ON v.id = ok
                  WHERE date_trunc(v.unit, v.ts) > '2023-11-16'",
        shape: &["'day' unit", "date_trunc(v.unit"],
        violation: "invented error: Execution error: Granularity of `date_trunc`",
    },
    KnownFailure {
        name: "a condition is not copied onto the cast that an IN selects",
        example: "SELECT id FROM c WHERE 60 / x > 14 AND x IN (SELECT CAST(os AS INT) FROM o WHERE ok = k)",
        shape: &["x IN (SELECT CAST("],
        violation: "worse than stock: NoFilterOn(\"o.os\")",
    },
];

/// The name of the known failure that `sql` has met.
pub fn failure(sql: &str, violation: &str) -> Option<&'static str> {
    let is_met = |known: &&KnownFailure| {
        violation.starts_with(known.violation) && known.shape.iter().all(|part| sql.contains(part))
    };
    KNOWN_FAILURES.iter().find(is_met).map(|known| known.name)
}

impl KnownFailure {
    /// Whether stock DataFusion answers the example, and we still fail on it in this way.
    pub async fn is_still_so(&self) -> bool {
        let session = setup::session(0);
        session.run(clean::TABLES).await;
        let Ok(rows) = outcome(&setup::stock(&session), self.example).await else { return false };
        let mut violations = session.plan_faults(self.example).await;
        violations.extend(Expected::Rows(rows).violation(&outcome(&session, self.example).await));
        violations.iter().any(|violation| failure(self.example, violation) == Some(self.name))
    }
}
