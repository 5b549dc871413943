//! Set `FUZZ_QUERIES` for a longer run, and `FUZZ_SEED` to start elsewhere.

use short_circuit_sqllogictests::fuzz::{self, QUERIES_PER_SEED, Tally};

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a whole number"))
}

async fn without_violations(queries: u64, run: impl AsyncFn(u64, &mut Tally)) -> Tally {
    let first = setting("FUZZ_SEED", 0);
    let mut tally = Tally::default();
    for seed in first..first + setting("FUZZ_QUERIES", queries).div_ceil(QUERIES_PER_SEED) {
        run(seed, &mut tally).await;
        if seed % 200 == 199 {
            println!("seed {seed}: {} violations so far", tally.violations.len());
        }
    }
    let mut violations = std::mem::take(&mut tally.violations);
    println!("{tally:?}");
    violations.sort_by_key(String::len);
    assert!(
        violations.is_empty(),
        "{} violations:\n\n{}",
        violations.len(),
        violations[..violations.len().min(30)].join("\n\n")
    );
    tally
}

#[tokio::test]
async fn shallow_queries_agree_with_the_reference() {
    let Tally { had_to_succeed, had_to_fail, .. } = without_violations(1000, fuzz::run).await;
    assert!(had_to_succeed > had_to_fail && had_to_fail > 0, "the generator has lost its balance");
}

#[tokio::test]
async fn wide_queries_agree_with_stock() {
    let Tally { had_to_succeed, without_an_answer, .. } =
        without_violations(500, fuzz::run_wide).await;
    assert!(had_to_succeed > without_an_answer, "stock DataFusion answers too few of them");
}

#[tokio::test]
async fn deep_queries_agree_with_their_total_forms() {
    let Tally { had_to_succeed, without_an_answer, .. } =
        without_violations(200, fuzz::run_deep).await;
    assert!(had_to_succeed > 4 * without_an_answer, "stock DataFusion answers too few of them");
}

#[tokio::test]
async fn broad_queries_agree_with_their_total_forms_and_call_once_a_row() {
    let Tally { had_to_succeed, without_an_answer, .. } =
        without_violations(100, fuzz::run_broad).await;
    assert!(had_to_succeed > 4 * without_an_answer, "stock DataFusion answers too few of them");
}
