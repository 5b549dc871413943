//! Plans too deep for the reference, in which every risk stands behind a guard.
//!
//! Such a query means the same when each division and cast gives NULL in place of an error, and in
//! that form stock DataFusion can answer it. A *careless* query also has risks with no guard, which
//! stay as they are in that form.

use fastrand::Rng;

use super::setup::any_copy;

pub const TABLES: [&str; 3] = ["t", "u", "v"];

const JOINS: [&str; 10] = [
    "INNER",
    "INNER",
    "INNER",
    "INNER",
    "LEFT",
    "RIGHT",
    "FULL",
    "CROSS",
    "LEFT SEMI",
    "LEFT ANTI",
];

/// Keeps joins of joins small.
const MAX_SCANS: usize = 4;

/// One query, written twice.
pub struct Twins {
    pub risky: String,
    pub total: String,
}

impl Twins {
    pub fn random(is_careless: bool, rng: &mut Rng) -> Self {
        let seed = rng.u64(..);
        let [risky, total] = [false, true].map(|is_total| {
            let mut writer = Writer {
                rng: Rng::with_seed(seed),
                is_total,
                is_careless,
                is_shuffling: false,
                has_limit: false,
                aliases: 0,
                scans: 0,
            };
            let depth = writer.rng.u8(1..4);
            writer.query(depth).sql
        });
        Self { risky, total }
    }
}

/// A query with the columns `id`, `a`, `b` and `s`.
struct Relation {
    sql: String,
    /// Whether `a` is never zero, whether `b` is, and whether `s` is always a number.
    is_guarded: [bool; 3],
}

#[derive(Clone)]
struct Column {
    name: String,
    is_string: bool,
    is_guarded: bool,
    /// An item beside it that a view computes with no guard, and that fails where this one would.
    item: Option<String>,
}

impl Column {
    fn computed(name: String) -> Self {
        Self { name, is_string: false, is_guarded: false, item: None }
    }
}

/// The columns in sight: `a`, `b` and `s` of each table.
type Scope = Vec<Column>;

struct Writer {
    rng: Rng,
    is_total: bool,
    is_careless: bool,
    is_shuffling: bool,
    /// Rows that a LIMIT picks cannot always be copied, to restrict a subquery by.
    has_limit: bool,
    aliases: usize,
    scans: usize,
}

impl Writer {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    fn query(&mut self, depth: u8) -> Relation {
        let has_room = self.scans + 2 <= MAX_SCANS;
        match self.rng.u8(..12) {
            0..4 if has_room => self.join(depth),
            4 if has_room => self.set_operation(depth),
            5 | 6 => self.aggregate(depth),
            7 => self.window(depth),
            _ => {
                let mut scope = Scope::new();
                let mut from = self.table(depth, &mut scope);
                // The join is the only guard.
                if self.rng.u8(..4) == 0 {
                    let (ids, column) = (self.stored_table(), &mut scope[self.rng.usize(..2)]);
                    from += &format!(
                        " JOIN (SELECT id + 1 AS key FROM {ids}) ids ON key = {}",
                        column.name
                    );
                    column.is_guarded = true;
                }
                self.select(&from, scope)
            }
        }
    }

    /// An item of FROM, whose columns it adds to `scope`.
    fn table(&mut self, depth: u8, scope: &mut Scope) -> String {
        let (mut source, is_guarded) = if depth > 1 && self.rng.u8(..4) > 0 {
            let Relation { sql, is_guarded } = self.query(depth - 1);
            (format!("({sql})"), is_guarded)
        } else {
            self.scans += 1;
            (self.stored_table(), [false; 3])
        };
        self.aliases += 1;
        let alias = format!("r{}", self.aliases);
        let is_staged = self.rng.u8(..3) == 0;
        if is_staged {
            let [a, b] = ["a", "b"].map(|name| self.division("12", name));
            let cast = if self.is_total { "TRY_CAST" } else { "CAST" };
            let items = format!("{a} of_a, {b} of_b, {cast}(s AS BIGINT) of_s");
            source = format!("(SELECT id, a, b, s, {items} FROM {source})");
        }
        scope.extend(["a", "b", "s"].into_iter().zip(is_guarded).map(|(name, is_guarded)| {
            Column {
                name: format!("{alias}.{name}"),
                is_string: name == "s",
                is_guarded,
                item: is_staged.then(|| format!("{alias}.of_{name}")),
            }
        }));
        format!("{source} {alias}")
    }

    fn stored_table(&mut self) -> String {
        let name = self.pick(&TABLES);
        let copy = any_copy(name, &mut self.rng);
        match self.rng.u8(..4) {
            0 => format!("(SELECT id, a, b, d AS s FROM {copy})"),
            _ => copy,
        }
    }

    fn select(&mut self, from: &str, mut scope: Scope) -> Relation {
        let filter = self.clause("WHERE", &mut scope);
        let (columns, is_guarded) = self.columns(&scope);
        let id = self.value(&scope, 2);
        let sql = match self.rng.u8(..10) {
            0 => format!("SELECT DISTINCT {id} id, {columns} FROM {from}{filter}"),
            1 => format!("SELECT unnest([{id}, 1]) id, {columns} FROM {from}{filter}"),
            2 => {
                format!("SELECT {id} id, {columns} FROM {from}{filter} ORDER BY 1, 2, 3, 4 LIMIT 6")
            }
            3 => {
                let keys = format!("{}, 1, 2, 3, 4", self.term(&scope));
                format!("SELECT {id} id, {columns} FROM {from}{filter} ORDER BY {keys} LIMIT 6")
            }
            // It keeps every row, and the items that it is not sorted by wait for it.
            4 if self.scans < MAX_SCANS => {
                format!("SELECT {id} id, {columns} FROM {from}{filter} ORDER BY 2 LIMIT 9000")
            }
            _ => format!("SELECT {id} id, {columns} FROM {from}{filter}"),
        };
        self.has_limit |= sql.ends_with("LIMIT 6") || sql.ends_with("LIMIT 9000");
        Relation { sql, is_guarded }
    }

    /// `a`, `b` and `s` for a SELECT list, and which of them are guarded.
    fn columns(&mut self, scope: &Scope) -> (String, [bool; 3]) {
        let (a, mut b, s) = (self.number(scope), self.number(scope), self.string(scope));
        if self.rng.u8(..3) == 0 {
            b = Column { name: self.value(scope, 1), is_guarded: false, ..b };
        }
        let list = format!("{} a, {} b, {} s", a.name, b.name, s.name);
        (list, [a.is_guarded, b.is_guarded, s.is_guarded])
    }

    fn join(&mut self, depth: u8) -> Relation {
        let mut scope = Scope::new();
        let mut from = self.table(depth, &mut scope);
        loop {
            let left = scope.len();
            let table = self.table(depth, &mut scope);
            let kind = self.pick(&JOINS);
            from = format!("{from} {kind} JOIN {table}");
            if kind != "CROSS" {
                let mut on_scope = scope.clone();
                let mut parts = vec![self.conjuncts(&mut on_scope, 1, false)];
                if self.rng.u8(..4) > 0 {
                    let is_first = self.rng.bool();
                    let (one, other) = if is_first { &scope } else { &on_scope }.split_at(left);
                    let operands = [self.term(one), self.term(other)];
                    let key = self.disguised_key(operands, &scope);
                    parts.insert(usize::from(!is_first), key);
                }
                from = format!("{from} ON {}", parts.join(" AND "));
                match kind {
                    "INNER" => scope = on_scope,
                    "LEFT SEMI" | "LEFT ANTI" => scope.truncate(left),
                    _ => {}
                }
            }
            if self.scans >= MAX_SCANS || self.rng.bool() {
                return self.select(&from, scope);
            }
        }
    }

    /// An equality, as often as not in a form that a query builder might emit.
    fn disguised_key(&mut self, [left, right]: [String; 2], scope: &Scope) -> String {
        let [p, q] = [(); 2].map(|()| self.conjuncts(&mut scope.clone(), 0, false));
        let key = format!("{left} = {right}");
        match self.rng.u8(..10) {
            0 => format!("(1 = 0 OR {key})"),
            1 => format!("(({key} AND {p}) OR ({key} AND {q}))"),
            2 => format!("(({p} AND {key}) OR ({key} AND {q}))"),
            3 => format!("NOT ({left} <> {right} OR {} = 3)", self.term(scope)),
            _ => key,
        }
    }

    fn set_operation(&mut self, depth: u8) -> Relation {
        let [left, right] = [(); 2].map(|()| self.query(depth.saturating_sub(1)));
        let operator = self.pick(&["UNION ALL", "UNION ALL", "UNION", "INTERSECT", "EXCEPT"]);
        Relation {
            sql: format!("({}) {operator} ({})", left.sql, right.sql),
            is_guarded: [0, 1, 2].map(|i| left.is_guarded[i] && right.is_guarded[i]),
        }
    }

    fn aggregate(&mut self, depth: u8) -> Relation {
        let mut scope = Scope::new();
        let from = self.table(depth, &mut scope);
        let filter = self.clause("WHERE", &mut scope);
        let sum = self.filtered_sum(&scope);
        let [a, b, s] = [0, 1, 2].map(|i| scope[i].name.clone());
        let grouping = self.pick(&["", "", "", "ROLLUP"]);
        let keys = match grouping {
            "" => format!("{a}, {b}, {s}"),
            _ => format!("{grouping} ({a}, {b}, {s})"),
        };
        scope.iter_mut().for_each(|key| key.item = None);
        scope.push(Column::computed(format!("min({a})")));
        let having = format!(" HAVING {}", self.conjuncts(&mut scope, 1, false));
        Relation {
            sql: format!(
                "SELECT {sum} id, {a}, {b}, {s} FROM {from}{filter} GROUP BY {keys}{having}"
            ),
            is_guarded: [0, 1, 2].map(|i| scope[i].is_guarded),
        }
    }

    fn window(&mut self, depth: u8) -> Relation {
        let mut scope = Scope::new();
        let from = self.table(depth, &mut scope);
        let filter = self.clause("WHERE", &mut scope);
        let over = format!("OVER (PARTITION BY {})", self.term(&scope));
        let sum = self.filtered_sum(&scope);
        let (columns, is_guarded) = self.columns(&scope);
        let name = format!("min({}) {over}", self.number(&scope).name);
        let first = format!("{name} {}", self.pick(&[">= 0", "> 1"]));
        scope.push(Column::computed(name));
        let qualify = format!("{first} AND {}", self.conjuncts(&mut scope, 1, false));
        let sql =
            format!("SELECT {sum} {over} id, {columns} FROM {from}{filter} QUALIFY {qualify}");
        Relation { sql, is_guarded }
    }

    fn filtered_sum(&mut self, scope: &Scope) -> String {
        let mut scope = scope.clone();
        let filter = self.rng.bool().then(|| self.conjuncts(&mut scope, 0, false));
        let filter = filter.map(|filter| format!(" FILTER (WHERE {filter})")).unwrap_or_default();
        format!("sum({}){filter}", self.value(&scope, 1))
    }

    fn clause(&mut self, keyword: &str, scope: &mut Scope) -> String {
        match self.rng.u8(..4) {
            0 => String::new(),
            1 => format!(" {keyword} {}", self.conjuncts(scope, 1, true)),
            _ => format!(" {keyword} {}", self.shuffled(scope)),
        }
    }

    /// The conjuncts of a WHERE in any order. No guard can fail, so each still guards.
    fn shuffled(&mut self, scope: &mut Scope) -> String {
        let was_shuffling = std::mem::replace(&mut self.is_shuffling, true);
        let mut conjuncts = self.conjunct_list(scope, 1, true);
        self.is_shuffling = was_shuffling;
        self.rng.shuffle(&mut conjuncts);
        conjuncts.join(" AND ")
    }

    /// An AND, which leaves `scope` with what it has guarded.
    fn conjuncts(&mut self, scope: &mut Scope, depth: u8, with_subqueries: bool) -> String {
        self.conjunct_list(scope, depth, with_subqueries).join(" AND ")
    }

    fn conjunct_list(
        &mut self,
        scope: &mut Scope,
        depth: u8,
        with_subqueries: bool,
    ) -> Vec<String> {
        let conjuncts = (0..self.rng.u8(1..4)).map(|position| match self.rng.u8(..9) {
            choice if choice < 2 || (choice < 6 && position == 0) => {
                self.guard(scope, with_subqueries)
            }
            6 if depth > 0 => {
                let [one, other] = [(); 2].map(|()| self.conjuncts(&mut scope.clone(), 0, false));
                format!("({one} OR {other})")
            }
            7 if with_subqueries => self.subquery(scope),
            8 if depth > 0 => {
                let (mut scope, name) = (scope.clone(), self.number(scope).name);
                scope.iter_mut().for_each(|column| column.is_guarded |= column.name == name);
                format!("({name} = 0 OR {})", self.conjuncts(&mut scope, 0, false))
            }
            _ => {
                // It could be a key, which a later guard on both its tables does not protect.
                let last = if self.is_shuffling { "<" } else { "=" };
                let operator = self.pick(&["<", ">=", ">=", "<>", "<>", last]);
                format!("{} {operator} {}", self.term(scope), self.value(scope, depth))
            }
        });
        conjuncts.collect()
    }

    fn subquery(&mut self, scope: &Scope) -> String {
        let (term, table) = (self.term(scope), self.stored_table());
        let (not, operator) = (self.pick(&["", "", "NOT "]), self.pick(&["=", "=", "<"]));
        // No inner row with the key of an outer one that gets this far has a zero there.
        let (key, inner) = (self.number(scope).name, self.division("12", "e.a"));
        let correlated = format!("FROM {table} e WHERE e.a = {key}");
        match self.rng.u8(..if self.has_limit { 4 } else { 9 }) {
            4 => format!("({key} = 0 OR (SELECT sum({inner}) {correlated}) > 5)"),
            5 => format!("({key} = 0 OR {not}EXISTS (SELECT 1 {correlated} AND {inner} > 3))"),
            6 => format!("({key} <> 0 AND 4 IN (SELECT {inner} {correlated}))"),
            7 => format!("{term} < {} (SELECT id FROM {table})", self.pick(&["ANY", "ALL"])),
            0 => format!("{not}EXISTS (SELECT 1 FROM {table} e WHERE e.id {operator} {term})"),
            1 => format!("(SELECT min(e.id) FROM {table} e WHERE e.a = {term}) < 5"),
            _ => format!("{term} {not}IN (SELECT id FROM {table})"),
        }
    }

    fn guard(&mut self, scope: &mut Scope, with_subqueries: bool) -> String {
        let other = self.number(scope).name;
        let position = self.rng.usize(..scope.len());
        let Column { name, is_string, is_guarded, .. } = &mut scope[position];
        *is_guarded = true;
        // A user's function guards only what is written after it.
        let is_a_call = !self.is_shuffling && self.rng.u8(..5) == 0;
        match (*is_string, self.rng.u8(..if with_subqueries { 7 } else { 5 })) {
            (true, _) if is_a_call => format!("quotient(strpos({name}, 'x'), 1) = 0"),
            (false, 0 | 1) if is_a_call => format!("quotient({name} * {other}, 1) > 0"),
            (false, _) if is_a_call => format!("quotient({name}, 1) <> 0"),
            (true, 0 | 1) => format!("{name} NOT LIKE 'x%'"),
            (true, 2) => format!("({name} NOT LIKE 'x%' OR {other} < -100)"),
            (true, _) => format!("{name} ~ '^[0-9]+$'"),
            (false, 0) => format!("{name} IN (1, 2, 3, 4)"),
            (false, 1) => format!("{name} * {other} > 0"),
            (false, 2) => format!("{name} > 0"),
            (false, 3 | 4) => format!("{name} <> 0"),
            (false, 5) => {
                format!("{name} IN (SELECT id FROM {} WHERE id > 0)", self.stored_table())
            }
            (false, _) => format!(
                "EXISTS (SELECT 1 FROM {} e WHERE e.id = {name} AND e.id > 0)",
                self.stored_table()
            ),
        }
    }

    fn value(&mut self, scope: &Scope, depth: u8) -> String {
        match self.rng.u8(..if depth > 0 { 8 } else { 5 }) {
            0 | 1 => self.rng.u8(..5).to_string(),
            2..5 => self.term(scope),
            5 => format!("({} + {})", self.term(scope), self.value(scope, depth - 1)),
            6 => format!("coalesce({}, {})", self.term(scope), self.value(scope, depth - 1)),
            _ => {
                let mut then_scope = scope.clone();
                let when = self.conjuncts(&mut then_scope, 0, false);
                let (then, otherwise) = (self.term(&then_scope), self.value(scope, depth - 1));
                format!("CASE WHEN {when} THEN {then} ELSE {otherwise} END")
            }
        }
    }

    /// A number from the columns: as a rule one that would fail without its guard.
    fn term(&mut self, scope: &[Column]) -> String {
        let guarded: Vec<&Column> = scope.iter().filter(|column| column.is_guarded).collect();
        // An aggregate's name is no column.
        if self.rng.u8(..12) == 0 && scope.iter().all(|column| !column.name.contains('(')) {
            return self.tried(scope);
        }
        if self.is_careless && self.rng.u8(..5) == 0 {
            return match self.pick(scope) {
                Column { name, is_string: true, .. } => format!("CAST({name} AS BIGINT)"),
                Column { name, .. } => format!("(12 / {name})"),
            };
        }
        if guarded.is_empty() || self.rng.u8(..5) == 0 {
            return self.number(scope).name;
        }
        let Column { name, is_string, item, .. } = self.pick(&guarded);
        if let Some(item) = item.as_ref().filter(|_| self.rng.u8(..4) > 0) {
            return item.clone();
        }
        let dividend = if self.rng.bool() { "12".to_owned() } else { self.number(scope).name };
        let divisor = if self.is_total { format!("nullif({name}, 0)") } else { name.clone() };
        match (is_string, self.rng.u8(..4)) {
            (true, _) if self.is_total => format!("TRY_CAST({name} AS BIGINT)"),
            (true, _) => format!("CAST({name} AS BIGINT)"),
            (false, 0) => format!("quotient({dividend}, {divisor})"),
            (false, 1) => format!("({dividend} % {divisor})"),
            (false, _) => format!("({dividend} / {divisor})"),
        }
    }

    fn division(&self, dividend: &str, divisor: &str) -> String {
        match self.is_total {
            true => format!("({dividend} / nullif({divisor}, 0))"),
            false => format!("({dividend} / {divisor})"),
        }
    }

    /// A number that can fail, and has no guard but `try`.
    fn tried(&mut self, scope: &[Column]) -> String {
        let (number, string) = (self.number(scope).name, self.string(scope).name);
        let cast = if self.is_total { "TRY_CAST" } else { "CAST" };
        let value = match self.rng.u8(..3) {
            0 => self.division("12", &number),
            1 => format!("abs({cast}({string} AS BIGINT))"),
            _ => self.division(&format!("{cast}({string} AS BIGINT)"), &number),
        };
        if self.is_total { value } else { format!("try({value})") }
    }

    fn number(&mut self, scope: &[Column]) -> Column {
        self.column(scope, false)
    }

    fn string(&mut self, scope: &[Column]) -> Column {
        self.column(scope, true)
    }

    fn column(&mut self, scope: &[Column], is_string: bool) -> Column {
        let columns: Vec<&Column> = scope.iter().filter(|c| c.is_string == is_string).collect();
        self.pick(&columns).clone()
    }
}
