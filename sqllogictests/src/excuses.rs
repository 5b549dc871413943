//! Every reason for which a check lets a departure pass. Each is a passage of the docs.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Write;
use std::sync::{Arc, Mutex};

macro_rules! excuses {
    ($($name:ident: $passage:literal,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Excuse { $($name),* }

        impl Excuse {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// The words of `docs/contract.md`, or of the limits in `docs/paid-calls.md`, that allow it.
            pub fn passage(self) -> &'static str {
                match self { $(Self::$name => $passage),* }
            }
        }
    };
}

excuses! {
    // A plan that is worse than stock's.
    HeldCall: "| A held call of your own function |",
    PaidCall: "| A [paid call](paid-calls.md) |",
    WrittenOrder: "| A condition beside a paid call, with `reorder = 'off'` |",
    Panic: "| A built-in that can panic, other than on extreme times |",
    Conditional: "| A CASE, `if` or COALESCE that can fail, as a whole condition |",
    CheckedKey: "| A key that can fail, with a key check |",
    UncheckedKey: "| A key that can fail, beside another, if a table cannot be read twice |",
    KeyOutOfReach: "| A key that can fail, of a join in a view,",
    CopiedOuterRows: "| A correlated subquery whose SELECT list or aggregate can fail |",
    PartnersCopied: "| An async call in the ON of an outer, semi or anti join |",
    SealedOr: "| On DataFusion 56, an OR that can fail,",
    Contradiction: "| Conditions that contradict each other, if one among them can fail |",

    // A guard that does not hold, or an error that does not surface.
    KeyErrorRaised: "may raise even if no row passes `g`",
    KeyErrorDropped: "Then it matches nothing, and raises no error.",
    AsyncKey: "so for a join's only key",
    AsyncInOuterJoin: "in the ON of an outer join if it reads a side whose rows are all kept",
    AsyncOnBothSides: "or on both tables of an outer, semi or anti join at once",
    UncopiedOuterRows: "if a copy of the outer rows might differ",
    ProviderOrder: "evaluates them in its own order and ahead of any join",
    FaultOfStock: "**DataFusion's own faults**",

    // A record of DataFusion's suite that reads otherwise.
    PlanText: "EXPLAIN shows the extension's expressions and operators",
    Listing: "`SHOW ALL` lists its settings",
    ZoneKept: "keeps the cast that gives a local time its zone",
    ErrorPrevented: "If the reference, read without LIMIT, raises no error, neither does the query.",
    ErrorDelayed: "raises only if a row reaches it",
}

/// How often each excuse was used. Clones count together.
#[derive(Debug, Clone, Default)]
pub struct Excuses(Arc<Mutex<BTreeMap<Excuse, u64>>>);

impl Excuses {
    pub fn note(&self, excuse: Excuse) {
        *self.0.lock().expect("no panic while counting").entry(excuse).or_default() += 1;
    }

    pub fn count(&self, excuse: Excuse) -> u64 {
        self.0.lock().expect("no panic while counting").get(&excuse).copied().unwrap_or(0)
    }

    /// Unlike `eprintln!`, this also shows for a test that passes.
    pub fn report(&self, run: &str) {
        let line = format!("{run}: excused {self}\n");
        std::io::stderr().write_all(line.as_bytes()).expect("an open stderr");
    }
}

impl fmt::Display for Excuses {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let used = Excuse::ALL.iter().filter(|&&excuse| self.count(excuse) > 0);
        let used: Vec<_> =
            used.map(|&excuse| format!("{excuse:?} {}", self.count(excuse))).collect();
        f.write_str(&if used.is_empty() { "nothing".to_owned() } else { used.join(", ") })
    }
}
