//! Faults that no doc allows, and that are not mended yet.
//!
//! Only a refusal, a lost guard or a worse plan can be listed here, never wrong rows or a panic. A test holds each
//! entry to its example, so an entry has to go when its fault does.

use super::judge::{Expected, outcome};
use super::{broad, clean, setup};
use crate::Spy;

pub struct KnownFailure {
    pub name: &'static str,
    /// A query on the tables of the clean generator.
    example: &'static str,
    /// Whether a query is written so that it could meet it.
    has_shape: fn(&str) -> bool,
    violation: &'static str,
}

pub const KNOWN_FAILURES: &[KnownFailure] = &[
    KnownFailure {
        name: "a view's constant is a column above a join",
        example: "SELECT v.id FROM (SELECT id, ts, 'day' unit FROM c) v JOIN o ON v.id = ok
                  WHERE date_trunc(v.unit, v.ts) > '2023-11-16'",
        has_shape: |sql| sql.contains("date_trunc(v.unit"),
        violation: "invented error: Execution error: Granularity of `date_trunc`",
    },
    KnownFailure {
        name: "a condition that can fail is not copied onto a computed key",
        example: "SELECT id FROM c WHERE 60 / x > 14 AND x IN (SELECT CAST(os AS INT) FROM o WHERE ok = k)",
        has_shape: |_| true,
        violation: "worse than stock: NoCopyOn",
    },
    KnownFailure {
        name: "an async call in two branches of an OR is taken out ahead of its guards",
        example: "SELECT id FROM c WHERE (strpos(word, 'a') > 0 AND (spy(id) AND 60 / x > 1) AND k > 0) OR (s IN ('1', '2') AND spy(id))",
        has_shape: |sql| sql.split(" OR ").filter(|branch| branch.contains("spy(id)")).count() > 1,
        violation: "in the logical plan, spy(",
    },
    KnownFailure {
        name: "an async call in a branch of an OR hides the key that every branch has",
        example: "SELECT id FROM c JOIN o ON x <> 0
                  AND ((x > 0 AND spy(id) = (oy > 1) AND CAST(s AS INT) = oy) OR (CAST(s AS INT) = oy AND k * x > 0 AND CAST(s AS INT) <> 3))",
        has_shape: has_key_after_a_call_and_in_the_next_branch,
        violation: "worse than stock: JoinWithoutKeys",
    },
    KnownFailure {
        name: "a condition is not copied across a key in the WHERE above an outer join",
        example: "SELECT t.id FROM c t LEFT JOIN (SELECT * FROM o WHERE oy > 1) u ON t.k = u.ok
                  WHERE (u.ok = t.id) AND (t.no_number IS NULL) AND (u.ok <> 0) AND (t.no_number / u.ok > 6)",
        has_shape: |sql| {
            let conditions = sql.rsplit(" WHERE ").next().unwrap_or_default();
            sql.contains(" LEFT JOIN ") && conditions.contains(" = t.id)")
        },
        violation: "worse than stock: NoFilterOn",
    },
];

fn has_key_after_a_call_and_in_the_next_branch(sql: &str) -> bool {
    sql.match_indices(") OR (").any(|(position, or)| {
        let (before, after) = (&sql[..position], &sql[position + or.len()..]);
        let key = after.split(" AND ").next().unwrap_or_default();
        before.ends_with(key) && (before.contains("quotient(") || before.contains("spy("))
    })
}

/// The name of the known failure that `sql` has met.
pub fn failure(sql: &str, violation: &str) -> Option<&'static str> {
    let is_met =
        |known: &&KnownFailure| violation.starts_with(known.violation) && (known.has_shape)(sql);
    KNOWN_FAILURES.iter().find(is_met).map(|known| known.name)
}

impl KnownFailure {
    /// Whether stock DataFusion answers the example, and we still fail on it in this way.
    pub async fn is_still_so(&self) -> bool {
        let session = setup::session(0);
        session.run(clean::TABLES).await;
        let stock = setup::stock(&session);
        let spy = Spy::new(broad::SPY, |id| id % 3 == 0).register(&stock.ctx);
        spy.register_async(&session.ctx);
        let Ok(rows) = outcome(&stock, self.example).await else { return false };
        let mut violations = session.plan_faults(self.example).await;
        violations.extend(Expected::Rows(rows).violation(&outcome(&session, self.example).await));
        violations.iter().any(|violation| failure(self.example, violation) == Some(self.name))
    }
}
