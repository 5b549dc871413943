//! A seeded rule set with the shapes of real ones: detection rules over process events, and tables
//! of regexes over user agents.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use datafusion::arrow::error::ArrowError;
use fastrand::Rng;

/// Few enough that some rules fire, as in a real log.
const WORDS: usize = 4000;
const PROGRAMS: usize = 350;
const BATCH_ROWS: usize = 8192;

pub struct RuleSet {
    words: Vec<String>,
    rng: Rng,
}

impl RuleSet {
    pub fn new() -> Self {
        let mut rng = Rng::with_seed(1);
        let syllable = |rng: &mut Rng| {
            [&b"bcdfghklmnprstvz"[..], b"aeiou"]
                .map(|letters| letters[rng.usize(..letters.len())] as char)
        };
        let word = |_| (0..rng.usize(3..6)).flat_map(|_| syllable(&mut rng)).collect();
        Self { words: (0..WORDS).map(word).collect(), rng: Rng::with_seed(2) }
    }

    /// The tables `processes`, `visitors` and `agents`. The row's number ends each free text, so
    /// that no two are alike.
    pub fn tables(
        mut self,
        rows: usize,
    ) -> Result<Vec<(&'static str, Vec<RecordBatch>)>, ArrowError> {
        let events: Vec<[String; 4]> = (0..5000).map(|_| self.event()).collect();
        let agents: Vec<[String; 1]> = (0..30_000).map(|_| [self.agent()]).collect();
        Ok(vec![
            ("processes", self.draw(["command", "image", "parent", "name"], &events, rows)?),
            ("visitors", self.draw(["ua"], &agents[..500], rows)?),
            ("agents", self.draw(["ua"], &agents, rows)?),
        ])
    }

    /// Twelve queries by name.
    pub fn queries(mut self) -> Vec<(String, String)> {
        let (rules, browsers, crawlers) =
            (self.rules(1400), self.browsers(430), self.crawlers(1000));
        let one_rule =
            |size| (format!("one_rule_of_{size}"), any_of(&[self.rule(size)], "processes"));
        let mut queries: Vec<_> = [5, 20, 70, 200].map(one_rule).into();
        let sets = [
            ("any_of_100_rules", any_of(&rules[..100], "processes")),
            ("first_of_100_rules", first_of(&rules[..100], "processes")),
            ("counts_of_100_rules", counts_of(&rules[..100], "processes")),
            ("counts_of_all_rules", counts_of(&rules, "processes")),
            ("any_of_100_crawlers", any_of(&crawlers[..100], "visitors")),
            ("any_of_1000_crawlers", any_of(&crawlers, "agents")),
            ("browser_of_agents", first_of(&browsers, "agents")),
            ("browser_of_visitors", first_of(&browsers, "visitors")),
        ];
        queries.extend(sets.map(|(name, sql)| (name.to_owned(), sql)));
        queries
    }

    /// Detection rules of 14 conditions on average.
    pub fn rules(&mut self, count: usize) -> Vec<String> {
        (0..count).map(|n| self.rule([4, 5, 6, 6, 8, 10, 12, 14, 25, 50][n % 10])).collect()
    }

    /// Regexes for products and their versions, the rarest first.
    pub fn browsers(&mut self, count: usize) -> Vec<String> {
        let regex = |n: usize| {
            let (name, other) = (capital(&self.words[n % WORDS]), capital(self.word()));
            matches(&match n % 6 {
                0 => format!(r"({name}|{other})[ /](\d+)\.(\d+)"),
                1 => format!(r"Mozilla.{{1,100}}\b({name})/(\d+)"),
                2 => format!(r"^.{{0,200}}({name})/(\d+)(?:\.(\d+)|)"),
                _ => format!(r"({name})/(\d+)\.(\d+)(?:\.(\d+)|)"),
            })
        };
        (0..count).rev().map(regex).collect()
    }

    /// Mostly plain names.
    pub fn crawlers(&mut self, count: usize) -> Vec<String> {
        let regex = |n: usize| {
            let (name, other) = (self.word().to_owned(), self.word());
            matches(&match n % 10 {
                0 => format!("{}[Bb]ot", capital(&name)),
                1 => format!(r"{name}\.{other}"),
                2 => format!(r"^{name}-{other}/\d"),
                3 => format!("{}.*{other}", capital(&name)),
                _ => format!("{}-{other}", capital(&name)),
            })
        };
        (0..count).map(regex).collect()
    }

    /// A program, what its command line must hold, and exceptions.
    fn rule(&mut self, conditions: usize) -> String {
        let program = self.common_word(PROGRAMS);
        let mut parts =
            vec![format!("(image ILIKE '%/{program}.exe' OR name ILIKE '{program}.exe')")];
        if self.rng.u8(..4) == 0 {
            parts.clear();
        }
        let needle = |_| {
            let (word, other) = (self.word().to_owned(), self.word().to_owned());
            match self.rng.u8(..40) {
                0 => format!(r"regexp_like(command, '{word}\s+-[a-f]')"),
                1 => format!("command ILIKE '%{word}%{other}%'"),
                2..10 => format!("command ILIKE '% -{word} %'"),
                _ => format!("command ILIKE '%{word} {other}%'"),
            }
        };
        let needles: Vec<String> = (0..conditions - 3).map(needle).collect();
        parts.push(format!("({})", needles.join(" OR ")));
        parts.push(format!("NOT (parent ILIKE '%/{}.exe')", self.common_word(PROGRAMS)));
        format!("({})", parts.join(" AND "))
    }

    fn event(&mut self) -> [String; 4] {
        let (program, parent) = (self.common_word(PROGRAMS), self.common_word(PROGRAMS / 2));
        let argument = |n: usize| format!(" {}{}", ["", "-"][n % 2], self.common_word(WORDS));
        let arguments: String = (0..6).map(argument).collect();
        let path = |program: &str| format!("C:/Windows/System32/{}.exe", capital(program));
        [
            format!("{program}.exe{arguments}"),
            path(&program),
            path(&parent),
            format!("{program}.EXE"),
        ]
    }

    fn agent(&mut self) -> String {
        let system = ["Windows NT 10.0; Win64; x64", "X11; Linux x86_64", "iPhone; CPU OS 17_4"];
        let system = system[self.rng.usize(..system.len())];
        let product = |_| {
            let (major, minor) = (self.rng.u8(1..130), self.rng.u8(..20));
            format!(" {}/{major}.{minor}", capital(&self.common_word(WORDS / 4)))
        };
        let products: String = (0..3).map(product).collect();
        format!(
            "Mozilla/5.0 ({system}){products}{}",
            if self.rng.u8(..30) == 0 { "Bot" } else { "" }
        )
    }

    /// The first column is the free text.
    fn draw<const N: usize>(
        &mut self,
        names: [&str; N],
        sample: &[[String; N]],
        rows: usize,
    ) -> Result<Vec<RecordBatch>, ArrowError> {
        let drawn: Vec<_> =
            (0..rows).map(|row| (row, &sample[self.rng.usize(..sample.len())])).collect();
        let batch = |rows: &[(usize, &[String; N])]| {
            RecordBatch::try_from_iter(names.iter().enumerate().map(|(column, name)| {
                let values = rows.iter().map(|(row, values)| match column {
                    0 => format!("{} #{row}", values[0]),
                    _ => values[column].clone(),
                });
                (name, Arc::new(StringViewArray::from_iter_values(values)) as ArrayRef)
            }))
        };
        drawn.chunks(BATCH_ROWS).map(batch).collect()
    }

    fn word(&mut self) -> &str {
        &self.words[self.rng.usize(..WORDS)]
    }

    /// One of the first `count` words, and more often an early one.
    fn common_word(&mut self, count: usize) -> String {
        self.words[(self.rng.f64().powi(3) * count as f64) as usize].clone()
    }
}

fn capital(word: &str) -> String {
    word[..1].to_uppercase() + &word[1..]
}

fn matches(regex: &str) -> String {
    format!("regexp_like(ua, '{regex}')")
}

pub fn any_of(rules: &[String], table: &str) -> String {
    format!("SELECT count(*) FROM {table} WHERE {}", rules.join("\nOR "))
}

pub fn first_of(rules: &[String], table: &str) -> String {
    let branches: String =
        rules.iter().enumerate().map(|(n, rule)| format!("WHEN {rule} THEN {n}\n")).collect();
    format!(
        "SELECT hit, count(*) FROM (SELECT CASE {branches}ELSE -1 END AS hit FROM {table}) AS t GROUP BY hit"
    )
}

pub fn counts_of(rules: &[String], table: &str) -> String {
    let counts =
        rules.iter().enumerate().map(|(n, rule)| format!("count(*) FILTER (WHERE {rule}) AS r{n}"));
    format!("SELECT {} FROM {table}", counts.collect::<Vec<_>>().join(",\n"))
}
