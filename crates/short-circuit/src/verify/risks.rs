//! What a plan is reduced to, and how two such are compared.

use std::collections::BTreeSet;
use std::fmt::Display;

use crate::rewrite::reach::{Lazy, Reach, Step};
use crate::tree::{Context, Top, Tree};

/// A table's column. A physical plan does not name its tables.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Origin {
    pub table: Option<String>,
    pub column: String,
}

/// The table columns that a value is computed from.
pub(super) type Origins = BTreeSet<Origin>;

/// What is known of an operator's rows.
#[derive(Clone, Default)]
pub(super) struct Flow {
    pub columns: Vec<Origins>,
    /// The conditions that they have passed.
    pub guards: Vec<Origins>,
}

struct Risk {
    text: String,
    reads: Origins,
    /// What the whole expression that it stands in reads.
    around: Origins,
    guards: Vec<Origins>,
}

#[derive(Default)]
pub(super) struct Risks {
    risks: Vec<Risk>,
    /// What any condition of the plan reads.
    tested: Origins,
}

/// How to read the expressions of one operator.
pub(super) struct Reader<'a, L> {
    pub origins: &'a dyn Fn(&L) -> Origins,
    /// What a step on the way to a risk tests.
    pub tested: &'a dyn Fn(&Step<L>) -> Origins,
    /// Whether a step may let no row through, since a guard has been folded into a constant.
    pub is_dead_end: &'a dyn Fn(&Step<L>) -> bool,
    /// Of the node alone.
    pub can_fail: &'a dyn Fn(&L) -> bool,
    pub drops_errors: &'a dyn Fn(&L) -> bool,
    pub open: &'a dyn Fn(L, Context) -> Tree<L>,
}

/// Opens only our own junctions. DataFusion's may run any argument on any row.
pub(super) fn open_sealed<L: Lazy>(expr: L, context: Context) -> Tree<L> {
    match expr.clone().top() {
        Top::Sealed(_) => Tree::open(expr, context),
        Top::Plain(_) => Tree::Leaf(expr),
    }
}

impl Risks {
    /// Adds those of `expr`, on rows that have passed `guards`.
    pub(super) fn add<L: Lazy + Display>(
        &mut self,
        expr: &L,
        context: Context,
        guards: &[Origins],
        reader: &Reader<L>,
    ) {
        let around = (reader.origins)(expr);
        let mut reach = Reach {
            is_on_the_way: &|part| !(reader.drops_errors)(part),
            open: reader.open,
            visit: &mut |node, path| {
                if (reader.can_fail)(node) && !path.iter().any(reader.is_dead_end) {
                    let steps = path.iter().map(reader.tested);
                    let guards: Vec<Origins> = guards.iter().cloned().chain(steps).collect();
                    self.tested.extend(guards.iter().flatten().cloned());
                    self.risks.push(Risk {
                        text: node.to_string(),
                        reads: (reader.origins)(node),
                        around: around.clone(),
                        guards,
                    });
                }
            },
        };
        reach.walk(expr.clone(), context);
    }

    /// Notes a condition that rows have to pass.
    pub(super) fn test(&mut self, condition: Origins, flow: &mut Flow) {
        self.tested.extend(condition.iter().cloned());
        flow.guards.push(condition);
    }

    pub(super) fn escapes_from(&self, written: &Self) -> Vec<String> {
        let escape = |risk: &Risk| {
            // A physical plan's columns are told by name, so there it takes the very same ones.
            let is_physical = risk.reads.iter().any(|read| read.table.is_none());
            let is_within = |some: &Origins, all: &Origins| some.iter().all(|read| has(all, read));
            let mut originals: Vec<&Risk> =
                written.risks.iter().filter(|o| is_within(&risk.reads, &o.reads)).collect();
            if is_physical && !originals.iter().any(|o| is_within(&o.reads, &risk.reads)) {
                return None;
            }
            // An operand that is computed ahead also reads the conditions under which it is needed.
            if originals.is_empty() {
                originals.extend(written.risks.iter().filter(|o| {
                    !o.reads.is_empty()
                        && is_within(&o.reads, &risk.reads)
                        && is_within(&risk.reads, &o.around)
                }));
            }
            // A guard that is tested nowhere was found needless, or went into a table.
            let is_lost = |guard: &&Origins| {
                guard.iter().any(|origin| has(&self.tested, origin))
                    && !guard.iter().any(|origin| risk.guards.iter().any(|kept| has(kept, origin)))
            };
            let lost: Option<Vec<_>> =
                originals.iter().map(|original| original.guards.iter().find(is_lost)).collect();
            Some(match lost?.first() {
                Some(guard) => {
                    format!("{} runs ahead of its guard on {}", risk.text, listed(guard))
                }
                None => format!(
                    "{} can fail on {}, where nothing written can",
                    risk.text,
                    listed(&risk.reads)
                ),
            })
        };
        self.risks.iter().filter(|risk| !risk.reads.is_empty()).filter_map(escape).collect()
    }
}

fn has(origins: &Origins, wanted: &Origin) -> bool {
    origins.iter().any(|origin| {
        origin.column == wanted.column
            && origin
                .table
                .as_ref()
                .zip(wanted.table.as_ref())
                .is_none_or(|(one, other)| one == other)
    })
}

fn listed(origins: &Origins) -> String {
    let name = |Origin { table, column }: &Origin| {
        table.as_ref().map_or(column.clone(), |table| format!("{table}.{column}"))
    };
    origins.iter().map(name).collect::<Vec<_>>().join(", ")
}
