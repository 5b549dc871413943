//! Set `FUZZ_QUERIES` for a longer run, and `FUZZ_SEED` to start elsewhere.

use short_circuit_sqllogictests::Session;
use short_circuit_sqllogictests::fuzz::{Conditions, Generator, QUERIES_PER_SEED, Subject, Tally};

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a whole number"))
}

async fn without_violations(generator: Generator, queries: u64) {
    let first = setting("FUZZ_SEED", 0);
    let mut tally = Tally::default();
    for seed in first..first + setting("FUZZ_QUERIES", queries).div_ceil(QUERIES_PER_SEED) {
        generator.run(Subject::Extension, seed, &mut tally).await;
        if seed % 200 == 199 {
            println!("seed {seed}: {} violations so far", tally.violations.len());
        }
    }
    let Tally { had_to_succeed, had_to_fail, could_do_either, without_an_answer, .. } = tally;
    tally.excuses.report(&format!(
        "{generator:?} queries, of which {had_to_succeed} had to succeed, {had_to_fail} had to fail, \
         {could_do_either} could do either and {without_an_answer} have no answer"
    ));
    let mut violations = tally.violations;
    violations.sort_by_key(String::len);
    assert!(
        violations.is_empty(),
        "{} violations:\n\n{}",
        violations.len(),
        violations[..violations.len().min(30)].join("\n\n")
    );
    assert!(had_to_succeed > had_to_fail && had_to_fail > 0, "the generator has lost its balance");
    let (judged, share) = match generator {
        Generator::Wide | Generator::Clean => (had_to_succeed, 1),
        _ => (had_to_succeed + had_to_fail + could_do_either, 4),
    };
    assert!(judged > share * without_an_answer, "stock DataFusion answers too few of them");
}

#[tokio::test]
async fn shallow_queries_agree_with_the_reference() {
    without_violations(Generator::Shallow, 1000).await;
}

#[tokio::test]
async fn wide_queries_agree_with_stock() {
    without_violations(Generator::Wide, 500).await;
}

#[tokio::test]
async fn deep_queries_agree_with_their_total_forms() {
    without_violations(Generator::Deep, 300).await;
}

#[tokio::test]
async fn broad_queries_agree_with_their_total_forms_and_call_once_a_row() {
    without_violations(Generator::Broad, 150).await;
}

#[tokio::test]
async fn clean_queries_agree_with_stock_and_scan_no_more() {
    without_violations(Generator::Clean, 600).await;
}

async fn conditions(session: fn() -> Session, count: u64) -> Conditions {
    let (first, mut conditions) = (setting("FUZZ_SEED", 0), Conditions::default());
    for seed in first..first + count.div_ceil(QUERIES_PER_SEED) {
        conditions.run(&session(), seed, QUERIES_PER_SEED).await.unwrap();
    }
    conditions.differences.sort_by_key(String::len);
    conditions
}

#[tokio::test]
async fn conditions_mean_what_they_say() {
    let Conditions { checked, without_an_answer, differences } =
        conditions(Session::new, setting("FUZZ_QUERIES", 600)).await;
    println!("{checked} conditions checked, and {without_an_answer} have no answer");
    assert!(
        differences.is_empty(),
        "{} differ:\n{}",
        differences.len(),
        differences[..differences.len().min(40)].join("\n")
    );
    assert!(checked > without_an_answer);
}

#[tokio::test]
async fn some_conditions_do_not_on_stock() {
    assert!(!conditions(Session::stock, 400).await.differences.is_empty());
}

#[tokio::test]
async fn every_generator_sees_a_swallowed_error() {
    for generator in Generator::ALL {
        let (mut tally, mut seeds) = (Tally::default(), 0..10);
        while !tally.violations.iter().any(|found| found.ends_with("swallowed error")) {
            let seed = seeds.next().unwrap_or_else(|| panic!("{generator:?} sees none"));
            generator.run(Subject::Swallower, seed, &mut tally).await;
        }
    }
}
