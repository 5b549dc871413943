//! Times several ways to run one query, interleaved, so that a slow spell hits them all alike.

use std::time::Instant;

use crate::Result;
use crate::engine::Engine;

/// A race goes on until it has had both.
#[derive(Clone, Copy)]
pub struct Patience {
    pub rounds: usize,
    pub seconds: f64,
}

/// Each entrant's seconds, round by round.
pub struct Times(Vec<Vec<f64>>);

impl Times {
    pub fn median(&self, entrant: usize) -> f64 {
        median(self.0[entrant].clone())
    }

    /// The median of one entrant's time over another's in the same round.
    pub fn ratio(&self, entrant: usize, other: usize) -> f64 {
        median(self.0[entrant].iter().zip(&self.0[other]).map(|(a, b)| a / b).collect())
    }
}

/// Runs each entrant's SQL, and fails if their answers differ.
pub async fn queries(
    name: &str,
    entrants: &[(&Engine, &str)],
    patience: Patience,
) -> Result<Times> {
    let mut expected = None;
    race(name, entrants.len(), patience, async |entrant| {
        let (engine, sql) = entrants[entrant];
        let (time, rows) = engine.run(sql).await.map_err(|cause| format!("{name}: {cause}"))?;
        match expected.get_or_insert_with(|| rows.clone()) {
            expected if *expected == rows => Ok(time),
            expected => {
                Err(format!("{name}: entrant {entrant} answers {rows:?}, not {expected:?}").into())
            }
        }
    })
    .await
}

pub async fn race(
    name: &str,
    entrants: usize,
    patience: Patience,
    mut time: impl AsyncFnMut(usize) -> Result<f64>,
) -> Result<Times> {
    let mut times = vec![Vec::new(); entrants];
    let mut order: Vec<usize> = (0..entrants).collect();
    let mut rng = fastrand::Rng::with_seed(0);
    let start = Instant::now();
    while times[0].len() < patience.rounds.max(1)
        || start.elapsed().as_secs_f64() < patience.seconds
    {
        // Whoever runs after another finds the caches as that one left them.
        rng.shuffle(&mut order);
        for &entrant in &order {
            times[entrant].push(time(entrant).await?);
        }
    }
    eprintln!("{name}: {} rounds", times[0].len());
    Ok(Times(times))
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}
