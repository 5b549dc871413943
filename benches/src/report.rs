//! Markdown tables.

#[derive(Clone, Copy)]
pub enum Unit {
    /// Given in seconds.
    Milliseconds,
    Ratio,
    Count,
}

pub struct Table {
    title: String,
    columns: Vec<(&'static str, Unit)>,
    rows: Vec<(String, Vec<f64>)>,
}

impl Table {
    pub fn new(title: impl Into<String>, columns: &[(&'static str, Unit)]) -> Self {
        Self { title: title.into(), columns: columns.to_vec(), rows: Vec::new() }
    }

    pub fn add(&mut self, name: &str, values: &[f64]) {
        self.rows.push((name.to_owned(), values.to_vec()));
    }

    pub fn sum(&self, column: usize) -> f64 {
        self.rows.iter().map(|(_, values)| values[column]).sum()
    }

    pub fn with_geometric_mean(mut self) -> Self {
        let count = self.rows.len() as f64;
        let mean = |column: usize| {
            (self.rows.iter().map(|(_, values)| values[column].ln()).sum::<f64>() / count).exp()
        };
        let means: Vec<f64> = (0..self.columns.len()).map(mean).collect();
        if !self.rows.is_empty() {
            self.add("**geometric mean**", &means);
        }
        self
    }

    pub fn print(&self) {
        if self.rows.is_empty() {
            return;
        }
        let width = self.rows.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
        let line = |name: &str, cell: &dyn Fn(usize) -> String| {
            let cells = self
                .columns
                .iter()
                .enumerate()
                .map(|(i, (heading, _))| format!(" {:>1$} |", cell(i), heading.len().max(7)));
            println!("| {name:width$} |{}", cells.collect::<String>());
        };
        println!("\n{} (DataFusion {})\n", self.title, datafusion::DATAFUSION_VERSION);
        line("query", &|i| self.columns[i].0.to_owned());
        line("---", &|_| "---:".to_owned());
        for (name, values) in &self.rows {
            line(name, &|i| match self.columns[i].1 {
                Unit::Milliseconds if values[i] < 0.01 => format!("{:.2}", values[i] * 1e3),
                Unit::Milliseconds => format!("{:.1}", values[i] * 1e3),
                Unit::Ratio => format!("{:.2}", values[i]),
                Unit::Count => values[i].to_string(),
            });
        }
    }
}
