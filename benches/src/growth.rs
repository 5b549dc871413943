//! How time and memory grow with a rule set, and on patterns that are meant to exhaust them.
//!
//! Each run is a process of its own, so that its peak memory is its own and it starts with no
//! regex parsed.

use crate::process::{in_a_new_process, peak_megabytes, reset_peak};
use crate::report::Table;
use crate::report::Unit::{Milliseconds, Ratio};
use crate::rule_set::{RuleSet, any_of, counts_of, first_of};
use crate::tables::Tables;
use crate::{Options, Result, race};

/// A larger table repeats these rows' batches, and so takes no more memory itself.
const DISTINCT_ROWS: usize = 100_000;

/// One query of `rules` rules on `rows` rows.
#[derive(clap::Args, Clone, Copy)]
pub struct Run {
    shape: Shape,
    rules: usize,
    rows: usize,
    #[arg(long)]
    stock: bool,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug)]
#[value(rename_all = "PascalCase")]
enum Shape {
    AnyRule,
    FirstRule,
    CountsOfRules,
    AnyCrawler,
    FirstCrawler,
    FirstBrowser,
    /// Each compiles to megabytes.
    CountsOfLargeRegexes,
    /// Each has a DFA of millions of states, and no literal to look for.
    AnyExplodingRegex,
}

impl Run {
    fn ours(shape: Shape, rules: usize, rows: usize) -> Self {
        Self { shape, rules, rows, stock: false }
    }

    fn sql(self) -> String {
        let (mut set, count) = (RuleSet::new(), self.rules);
        let each = |rule: fn(usize) -> String| (0..count).map(rule).collect::<Vec<_>>();
        match self.shape {
            Shape::AnyRule => any_of(&set.rules(count), "processes"),
            Shape::FirstRule => first_of(&set.rules(count), "processes"),
            Shape::CountsOfRules => counts_of(&set.rules(count), "processes"),
            Shape::AnyCrawler => any_of(&set.crawlers(count), "agents"),
            Shape::FirstCrawler => first_of(&set.crawlers(count), "agents"),
            Shape::FirstBrowser => first_of(&set.browsers(count), "agents"),
            Shape::CountsOfLargeRegexes => {
                counts_of(&each(|n| format!(r"ua ~ '{}\w{{3,60}}@'", n + 1)), "agents")
            }
            Shape::AnyExplodingRegex => any_of(
                &each(|n| format!("ua ~ '[a-m].{{{}}}[^ -~]{{{}}}'", 20 + n % 9, 1 + n / 9)),
                "agents",
            ),
        }
    }

    /// Prints the query's seconds, the megabytes that it adds to the process's peak, and its rows.
    pub async fn here(self) -> Result<()> {
        let tables = RuleSet::new().tables(self.rows.clamp(1, DISTINCT_ROWS))?;
        let tables = tables.into_iter().map(|(name, batches)| {
            let repeated = match self.rows {
                0 => vec![batches[0].slice(0, 0)],
                rows => vec![batches; rows.div_ceil(DISTINCT_ROWS)].concat(),
            };
            (name.to_owned(), repeated)
        });
        let stock = Tables(tables.collect()).in_memory(1)?;
        let (engine, sql) = (if self.stock { stock } else { stock.extended()? }, self.sql());
        // Loading the program's own pages is no part of the query.
        engine.run("SELECT count(*) FROM range(9) WHERE to_hex(value) ~ '1.' OR value > 5").await?;
        let before = reset_peak();
        let (seconds, rows) = engine.run(&sql).await?;
        println!("{}", serde_json::to_string(&(seconds, peak_megabytes() - before, rows))?);
        Ok(())
    }

    fn in_a_new_process(self) -> Result<(f64, Option<f64>, Vec<String>)> {
        let args = [
            "run-one".to_owned(),
            format!("{:?}", self.shape),
            self.rules.to_string(),
            self.rows.to_string(),
        ];
        in_a_new_process(args.into_iter().chain(self.stock.then(|| "--stock".to_owned())))
    }
}

pub async fn run(options: &Options) -> Result<()> {
    use Shape::*;
    let sets = [
        (AnyRule, 140),
        (FirstRule, 140),
        (CountsOfRules, 140),
        (AnyCrawler, 500),
        (FirstBrowser, 100),
    ];
    let small = sets.map(|(shape, rules)| Run::ours(shape, rules, 2 * DISTINCT_ROWS));
    let runs = small.into_iter().chain([Run::ours(AnyCrawler, 500, 10)]);
    let more_rules = runs.map(|run| [run, Run { rules: run.rules * 10, ..run }]);
    compare("and with ten times the rules", more_rules, options).await?;

    let more_rows = small.map(|run| [run, Run { rows: run.rows * 10, ..run }]);
    compare("and with ten times the rows", more_rows, options).await?;

    let hard = [
        Run::ours(CountsOfRules, 1400, 0),
        Run::ours(AnyCrawler, 5000, 10),
        Run::ours(FirstCrawler, 20_000, 1000),
        Run::ours(CountsOfLargeRegexes, 150, 100),
        Run::ours(AnyExplodingRegex, 100, 2000),
    ];
    compare(
        "on stock, and with the extension",
        hard.map(|run| [Run { stock: true, ..run }, run]),
        options,
    )
    .await
}

async fn compare(
    title: &str,
    pairs: impl IntoIterator<Item = [Run; 2]>,
    options: &Options,
) -> Result<()> {
    let columns = [
        ("first ms", Milliseconds),
        ("second ms", Milliseconds),
        ("second/first", Ratio),
        ("first MB", Ratio),
        ("second MB", Ratio),
    ];
    let mut table = Table::new(format!("as named, {title}"), &columns);
    for pair in pairs {
        let name = format!("{:?}, {} rules, {} rows", pair[0].shape, pair[0].rules, pair[0].rows);
        if !options.includes(&name) {
            continue;
        }
        let (mut megabytes, mut answers) = ([f64::NAN; 2], [Vec::new(), Vec::new()]);
        let time = async |entrant: usize| {
            let (seconds, added, rows) = pair[entrant].in_a_new_process()?;
            (megabytes[entrant], answers[entrant]) = (added.unwrap_or(f64::NAN), rows);
            Ok(seconds)
        };
        let t = race::race(&name, 2, options.patience(), time).await?;
        if pair[0].stock && answers[0] != answers[1] {
            return Err(format!("{name}: the answers differ: {answers:?}").into());
        }
        table.add(&name, &[t.median(0), t.median(1), t.ratio(1, 0), megabytes[0], megabytes[1]]);
    }
    table.print();
    Ok(())
}
