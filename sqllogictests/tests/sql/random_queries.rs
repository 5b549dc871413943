//! Set `FUZZ_QUERIES` for a longer run, and `FUZZ_SEED` to start elsewhere.

use short_circuit_sqllogictests::fuzz::{self, QUERIES_PER_SEED, Tally};

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a whole number"))
}

#[tokio::test]
async fn random_queries_keep_the_contract() {
    let first = setting("FUZZ_SEED", 0);
    let mut tally = Tally::default();
    for seed in first..first + setting("FUZZ_QUERIES", 1000).div_ceil(QUERIES_PER_SEED) {
        fuzz::run(seed, &mut tally).await;
        if seed % 200 == 199 {
            println!("seed {seed}: {} violations so far", tally.violations.len());
        }
    }
    let Tally { had_to_succeed, had_to_fail, could_do_either, mut violations, .. } = tally;
    println!(
        "{had_to_succeed} had to succeed, {had_to_fail} had to fail, {could_do_either} could do either"
    );
    println!(
        "under the limits on join keys, {} raised an error and {} dropped one",
        tally.key_errors_raised, tally.key_errors_dropped
    );
    println!("{} failed as they do on stock DataFusion", tally.stock_faults);
    violations.sort_by_key(String::len);
    assert!(
        violations.is_empty(),
        "{} violations:\n\n{}",
        violations.len(),
        violations[..violations.len().min(30)].join("\n\n")
    );
    assert!(had_to_succeed > had_to_fail && had_to_fail > 0, "the generator has lost its balance");
}
