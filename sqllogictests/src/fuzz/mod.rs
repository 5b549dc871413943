//! Checks random SQL against the contract's row-at-a-time reference, and against stock DataFusion.

mod broad;
mod clean;
mod conditions;
mod deep;
mod expr;
mod fill;
mod generate;
mod judge;
mod query;
mod setup;
mod unread;
mod wide;

use fastrand::Rng;

pub use self::conditions::Conditions;
use self::expr::Reading;
pub use self::judge::Tally;
use self::judge::{Expected, Trial, outcome};
use self::query::{Query, Rows};
use self::setup::{any_copy, create_table, shuffle_settings, text};
use crate::plans::{SHARING, without_rule};
use crate::{Counted, Excuse, Session, Spy};

pub const QUERIES_PER_SEED: u64 = 50;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Generator {
    Shallow,
    Deep,
    Wide,
    Broad,
    Clean,
}

/// What answers the queries.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Subject {
    Extension,
    /// It gives NULL in place of an error, and shows that a generator would notice.
    Swallower,
}

impl Generator {
    pub const ALL: [Self; 5] = [Self::Shallow, Self::Deep, Self::Wide, Self::Broad, Self::Clean];

    /// Makes tables from `seed` and runs [`QUERIES_PER_SEED`] queries on them.
    pub async fn run(self, subject: Subject, seed: u64, tally: &mut Tally) {
        let session = setup::session(seed).counting_in(&tally.excuses);
        let run = Run { session, subject, seed, rng: Rng::with_seed(seed), tally };
        match self {
            Self::Shallow => run.shallow().await,
            Self::Deep => run.deep().await,
            Self::Wide => run.wide().await,
            Self::Broad => run.broad().await,
            Self::Clean => run.clean().await,
        }
    }
}

struct Run<'t> {
    session: Session,
    subject: Subject,
    seed: u64,
    rng: Rng,
    tally: &'t mut Tally,
}

impl Run<'_> {
    async fn shallow(mut self) {
        // Enough rows in `t`, now and then, for an order to be learned.
        let len = if self.rng.u8(..4) == 0 { 400 } else { self.rng.i64(3..20) };
        let t = create_table(&self.session, "t", len, &mut self.rng).await;
        let u = create_table(&self.session, "u", self.rng.i64(3..20), &mut self.rng).await;

        for _ in 0..QUERIES_PER_SEED {
            let origin = self.shuffle_settings();
            let query = Query::random(&mut self.rng);
            let [t_name, u_name] = ["t", "u"].map(|name| any_copy(name, &mut self.rng));
            let sql = &query.sql(&t_name, &u_name);
            let read = |reading| as_text(query.read(&t, &u, reading));
            let expected = match (read(Reading::Strict), read(Reading::Lenient)) {
                (_, None) => Expected::Error,
                (None, Some(rows)) if query.may_meet_more_rows() || sql.contains("quotient") => {
                    Expected::RowsOrError(rows)
                }
                (_, Some(rows)) => Expected::Rows(rows),
            };
            self.tally.expect(Some(&expected));

            let trial = Trial { session: &self.session, sql, origin };
            trial.check_plan(self.subject, self.tally).await;
            let actual = self.answer(sql).await.map(|rows| {
                sorted(rows.iter().map(|row| row.replace("true", "1").replace("false", "0")))
            });
            match expected.violation(&actual) {
                // The reference is the judge of these rows, whatever stock says.
                Some(violation) if actual.is_ok() => self.tally.report(&trial, &violation),
                _ => trial.judge(&actual, &expected, self.tally).await,
            }
        }
    }

    async fn deep(mut self) {
        for name in deep::TABLES {
            create_table(&self.session, name, self.rng.i64(4..12), &mut self.rng).await;
        }
        let plain = setup::plain(&self.session);
        for number in 0..QUERIES_PER_SEED {
            let is_careless = number % 3 == 2;
            let deep::Twins { risky, total } = deep::Twins::random(is_careless, &mut self.rng);
            self.try_out(&risky, expected_of_twin(&plain, &total, is_careless).await).await;
        }
    }

    async fn wide(mut self) {
        self.session.run(wide::TABLES).await;
        let plain = setup::plain(&self.session);
        for _ in 0..QUERIES_PER_SEED {
            let sql = wide::random_query(&mut self.rng);
            self.try_out(&sql, Expected::as_on(&plain, &sql).await).await;
        }
    }

    async fn broad(mut self) {
        self.session.run(&broad::tables(&mut self.rng)).await;
        let spy = Spy::new(broad::SPY, |id| id % 3 == 0).register(&self.session.ctx);
        let plain = setup::plain(&self.session);
        if setup::is_async(self.seed) {
            spy.clone().register_async(&self.session.ctx);
        }
        for number in 0..QUERIES_PER_SEED {
            let guarded = broad::random_query(&mut self.rng);
            let careless = broad::careless(&guarded).filter(|_| number % 3 == 2);
            let (sql, origin) = (careless.as_ref().unwrap_or(&guarded), self.shuffle_settings());
            let expected = expected_of_twin(&plain, &broad::total(sql), careless.is_some()).await;
            let trial = Trial { session: &self.session, sql, origin };
            trial.check_plan(self.subject, self.tally).await;
            self.tally.expect(expected.as_ref());
            let Some(expected) = expected else { continue };

            spy.take_seen();
            let actual = self.answer(sql).await;
            if let Some([id, _]) = spy.take_seen().array_windows().find(|[a, b]| a == b) {
                self.tally.report(&trial, &format!("the spy saw {id} twice"));
            }
            trial.judge(&actual, &expected, self.tally).await;
        }
    }

    async fn clean(mut self) {
        self.session.run(clean::TABLES).await;
        let counted = Counted::register(&self.session.ctx, "c").await;
        for _ in 0..QUERIES_PER_SEED {
            let (sql, origin) = (&clean::random_query(&mut self.rng), self.shuffle_settings());
            let stock = setup::stock(&self.session);
            counted.take_scans();
            let expected = Expected::as_on(&stock, sql).await;
            let scans_on_stock = counted.take_scans();
            self.tally.expect(expected.as_ref());
            let Some(expected) = expected else { continue };

            let (actual, trial) =
                (self.answer(sql).await, Trial { session: &self.session, sql, origin });
            let scans = counted.take_scans();
            if matches!(expected, Expected::Rows(_)) && scans > scans_on_stock {
                let unshared = Session::of(without_rule(&stock.ctx.state(), SHARING).into());
                let _only_its_scans_count = outcome(&unshared, sql).await;
                match scans > counted.take_scans() {
                    true => {
                        self.tally.report(&trial, "a table is scanned more often than on stock")
                    }
                    false => self.tally.excuses.note(Excuse::Repeated),
                }
            }
            match expected.violation(&actual) {
                Some(violation)
                    if violation.starts_with("wrong rows")
                        && (misjudges(&stock, sql).await
                            || loses_a_filter(&stock, sql, &actual).await) =>
                {
                    self.tally.excuses.note(Excuse::FaultOfStock);
                }
                Some(violation) => self.tally.report(&trial, &violation),
                None => trial.check_plan(self.subject, self.tally).await,
            }
        }
    }

    /// Checks the plan and the outcome of `sql` under new settings.
    async fn try_out(&mut self, sql: &str, expected: Option<Expected>) {
        let origin = self.shuffle_settings();
        let trial = Trial { session: &self.session, sql, origin };
        trial.check_plan(self.subject, self.tally).await;
        self.tally.expect(expected.as_ref());
        if let Some(expected) = expected {
            let actual = self.answer(sql).await;
            trial.judge(&actual, &expected, self.tally).await;
        }
    }

    async fn answer(&self, sql: &str) -> judge::Outcome {
        match self.subject {
            Subject::Extension => outcome(&self.session, sql).await,
            Subject::Swallower => outcome(&fill::filling(&self.session, None), sql).await,
        }
    }

    /// Returns what it takes to meet the next query again.
    fn shuffle_settings(&mut self) -> String {
        format!("seed {}, settings {:?}", self.seed, shuffle_settings(&self.session, &mut self.rng))
    }
}

/// In a correlated NOT IN, DataFusion 55 lets a NULL drop even the rows that it is not correlated with.
async fn misjudges(stock: &Session, sql: &str) -> bool {
    let is_such_a_join = |line: &str| line.contains(" filter=") && line.contains("null_aware");
    cfg!(feature = "datafusion-55") && stock.explain(sql).await.lines().any(is_such_a_join)
}

/// Whether stock gives the `actual` rows once no filter runs in a scan. A Parquet scan skips a condition on a list
/// if it has folded the IS NULL away for which it had accepted that.
async fn loses_a_filter(stock: &Session, sql: &str, actual: &judge::Outcome) -> bool {
    stock.run("SET datafusion.execution.parquet.pushdown_filters = false").await;
    outcome(stock, sql).await == *actual
}

/// Stock may answer a careless query by luck, so there its answer does not bind us.
async fn expected_of_twin(plain: &Session, twin: &str, is_careless: bool) -> Option<Expected> {
    match is_careless {
        true => Expected::by_filling(plain, twin).await,
        false => outcome(plain, twin).await.ok().map(Expected::Rows),
    }
}

fn as_text(rows: Rows) -> Option<Vec<String>> {
    Some(sorted(rows.ok()?.iter().map(|row| row.iter().map(text).collect::<Vec<_>>().join(" "))))
}

fn sorted(rows: impl Iterator<Item = String>) -> Vec<String> {
    let mut rows: Vec<String> = rows.collect();
    rows.sort();
    rows
}

fn pick<'a>(choices: &[&'a str], rng: &mut Rng) -> &'a str {
    choices[rng.usize(..choices.len())]
}

/// `template` with what `grow` makes of each `{name}` in it.
fn expand(mut template: &str, mut grow: impl FnMut(&str) -> String) -> String {
    let mut sql = String::new();
    while let Some((before, rest)) = template.split_once('{') {
        let (name, after) = rest.split_once('}').expect("a closed placeholder");
        sql = sql + before + &grow(name);
        template = after;
    }
    sql + template
}
