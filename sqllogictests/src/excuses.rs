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
    // A plan that is not stock's.
    PinnedBuiltIn: "| A pinned or volatile built-in |",
    Conditional: "| A CASE or COALESCE whose condition can fail",
    CastKept: "| A comparison of a TRY_CAST",
    Corrected: "where that rewrite gives wrong rows",
    Unsound: "| A far year, the regex `.*`",
    TrySeen: "| A condition with `try`",
    Repeated: "| Expressions that are expensive or can fail, and repeat a part",
    Implied: "| A conjunct that another implies",
    NeverTrue: "| A conjunct that is always NULL",
    KeyHeld: "| An equality that can fail, above a grouping",
    PatternsCollected: "| A join on patterns |",
    SharedScan: "| Branches of a UNION ALL that read the same rows |",
    FieldKept: "| A struct's field in a key or condition that can fail |",
    OwnCall: "| A call of your own function |",
    JoinKept: "DataFusion 56 keeps an outer join below it",
    PaidCall: "| A [paid call](paid-calls.md) |",
    WrittenOrder: "with `reorder = 'off'`",
    PartnersCopied: "| An async call in the ON of an outer, semi or anti join |",

    // A guard that does not hold.
    AsyncKey: "so for a join's only key",
    AsyncInOuterJoin: "in the ON of an outer join if it reads a side whose rows are all kept",
    AsyncInSubquery: "a subquery that has an async call of its own",
    AsyncOnBothSides: "or on both tables of an outer, semi or anti join at once",
    NullKeysOnly: "A failure is never taken for a row that does not match",
    ProviderOrder: "evaluates them in its own order and ahead of any join",
    FaultOfStock: "**DataFusion's own faults**",

    // A record of DataFusion's suite that reads otherwise.
    PlanText: "EXPLAIN shows the extension's expressions and operators",
    Listing: "`SHOW ALL` lists its settings, as `SHOW FUNCTIONS` does its functions",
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
