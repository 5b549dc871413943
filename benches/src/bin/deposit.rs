//! Times the two ways to spread a compact result over a mask. It reaches into the library's
//! source, since neither is public.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::hint::black_box;
use std::time::Instant;

#[path = "../../../crates/short-circuit/src/rows/deposit.rs"]
mod deposit;

const WORDS_PER_BATCH: u64 = 128;
const BATCHES: u64 = 1000;

fn main() {
    let random = |seed: (u64, u64)| BuildHasherDefault::<DefaultHasher>::default().hash_one(seed);
    for percent in [1, 10, 50, 90] {
        let word = |i: u64| {
            (0..64).fold(0, |word, bit| word | u64::from(random((i, bit)) % 100 < percent) << bit)
        };
        let masks: Vec<u64> = (0..WORDS_PER_BATCH * BATCHES).map(word).collect();
        let compact: Vec<u64> = (0..WORDS_PER_BATCH).map(|i| random((i, 64))).collect();

        let mut best = [f64::INFINITY; 2];
        for _ in 0..20 {
            for (best, spread) in best.iter_mut().zip([deposit::deposit, deposit::deposit_portably])
            {
                let start = Instant::now();
                for mask in masks.chunks(compact.len()) {
                    black_box(spread(&compact, mask));
                }
                *best = best.min(start.elapsed().as_secs_f64());
            }
        }
        println!(
            "{percent}% of rows: the portable loop takes {:.1} times as long",
            best[1] / best[0]
        );
    }
}
