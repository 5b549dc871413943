//! Our matchers against Arrow's kernels.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayBuilder, ArrayRef, AsArray, BooleanArray, RecordBatch, Scalar, StringArray,
    StringViewBuilder, UInt32Array,
};
use arrow::compute::kernels::comparison::{ilike, like, regexp_is_match_scalar};
use arrow::compute::{cast, take};
use arrow::datatypes::DataType;
use datafusion::functions::string::{lower, upper};
use datafusion_physical_expr::expressions::Column;
use datafusion_physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use fastrand::Rng;

use super::{Budget, Case, Findings, Pattern, PatternSet};
use crate::config::Clock;
use crate::rows::Rows;
use crate::rows::meter::Ledger;

/// Letters whose case folding leaves ASCII or changes length, and all that is special in a pattern.
const PIECES: [&str; 28] = [
    "Σ",
    "é",
    "É",
    "–",
    "a",
    "a",
    "b",
    "A",
    "ab",
    "k",
    "K",
    "\u{212a}",
    "s",
    "\u{17f}",
    "ß",
    "ẞ",
    "İ",
    "ı",
    "σ",
    "ς",
    "😀",
    "\n",
    "%",
    "_",
    "\\",
    ".",
    "*",
    "a long run of plain text",
];

const REGEX_PIECES: [&str; 41] = [
    "(a+)?b",
    "(k{2})?a",
    "(b?)+a",
    "(a{1,2})*?b",
    ".{0,130}",
    "[a-z ]{0,3}",
    "(?:b|)",
    "[^b]*",
    "k{2,3}",
    "(aba|kS|É)",
    "[Ss]",
    "[ßK–]",
    "(ab|)",
    "(?:bk){2,}",
    "(?-u:[ab])",
    ".{0,9}",
    "plain",
    "ab",
    "aba",
    "long run",
    r"\W",
    r"\d{0,2}",
    r"\B",
    "a",
    "b",
    "k",
    "S",
    "σ",
    ".",
    ".*",
    "a+",
    "^",
    "$",
    "|",
    "[a-k]",
    r"\w",
    r"\b",
    "(?m)",
    "(?s)",
    "(?-i)",
    "(ab)?",
];

fn text(rng: &mut Rng, pieces: &[&str], most: usize) -> String {
    (0..rng.usize(..=most)).map(|_| pieces[rng.usize(..pieces.len())]).collect()
}

/// A pattern, and what Arrow makes of it.
fn random_pattern(
    rng: &mut Rng,
    style: u8,
    pieces: &[&str],
    strings: &StringArray,
) -> (Pattern, BooleanArray) {
    let ignores_case = if style < 2 { style == 1 } else { rng.bool() };
    if style == 3 {
        let regex = text(rng, &REGEX_PIECES, 5);
        let expected = regexp_is_match_scalar(strings, &regex, ignores_case.then_some("i"));
        return (Pattern::regex(&regex, ignores_case.then_some("i")).unwrap(), expected.unwrap());
    }
    let [before, after] = [(); 2].map(|()| if rng.u8(..4) > 0 { "%" } else { "" });
    let pattern = format!("{before}{}{after}", text(rng, pieces, 3));
    let scalar = Scalar::new(StringArray::from(vec![pattern.as_str()]));
    let expected = if ignores_case { ilike(strings, &scalar) } else { like(strings, &scalar) };
    (Pattern::like(&pattern, ignores_case), expected.unwrap())
}

/// The same strings in several buffers, with other text between them, and some out of order.
fn scattered_views(strings: &StringArray, rng: &mut Rng) -> ArrayRef {
    let mut views = StringViewBuilder::new().with_fixed_block_size(2000).with_deduplicate_strings();
    let mut kept = Vec::new();
    for string in strings {
        if rng.u8(..8) == 0 {
            views.append_value(text(rng, &PIECES[4..10], 30));
        }
        kept.push(views.len() as u32);
        views.append_option(string);
    }
    take(&views.finish(), &UInt32Array::from(kept), None).unwrap()
}

/// By DataFusion's own functions.
fn converted(strings: &StringArray, conversion: Option<Case>) -> StringArray {
    let function = match conversion {
        Some(Case::Lower) => lower(),
        Some(Case::Upper) => upper(),
        None => return strings.clone(),
    };
    let batch = RecordBatch::try_from_iter([("s", Arc::new(strings.clone()) as ArrayRef)]).unwrap();
    let column = vec![Arc::new(Column::new("s", 0)) as _];
    let call = ScalarFunctionExpr::try_new(function, column, batch.schema_ref(), Arc::default());
    call.unwrap().evaluate(&batch).unwrap().into_array(strings.len()).unwrap().as_string().clone()
}

/// Asks a set of up to `most_patterns` about many subsets of them and of the rows. Gives the number
/// of matches that were compared.
fn compare_with_arrow(rng: &mut Rng, most_patterns: usize, len: usize) -> usize {
    // Arrow takes other paths when everything is ASCII, and so do we.
    let is_ascii = rng.bool();
    let pieces: Vec<&str> = PIECES.into_iter().filter(|p| p.is_ascii() || !is_ascii).collect();
    // A view holds a short string itself, and points at a long one.
    let most = [6, 6, 30, 30, 900][rng.usize(..5)];
    let values: Vec<String> =
        (0..[20, len][rng.usize(..2)]).map(|_| text(rng, &pieces, most)).collect();
    let strings: StringArray =
        (0..len).map(|_| (rng.u8(..8) > 0).then(|| &values[rng.usize(..values.len())])).collect();

    let conversions = [None, Some(Case::Lower), Some(Case::Upper)];
    let subjects = conversions.map(|conversion| converted(&strings, conversion));
    let (patterns, expected): (Vec<_>, Vec<_>) = (0..rng.usize(1..=most_patterns))
        .map(|_| {
            let (subject, style) = (rng.usize(..5) % 3, rng.u8(..4));
            let (pattern, expected) = random_pattern(rng, style, &pieces, &subjects[subject]);
            (pattern.after(conversions[subject]), expected)
        })
        .unzip();

    let budget =
        Arc::new([Budget::default(), Budget::new(20_000)].into_iter().nth(rng.usize(..2)).unwrap());
    let set = PatternSet::new(patterns.clone(), budget, Clock::default());
    let set = if rng.u8(..3) > 0 { set.always_passing() } else { set };
    let offset = rng.usize(..9);
    let dictionary = DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8));
    let column = match rng.usize(..5) {
        4 => cast(&strings, &dictionary).unwrap(),
        3 => scattered_views(&strings, rng),
        i => cast(&strings, &[DataType::Utf8, DataType::LargeUtf8, DataType::Utf8View][i]).unwrap(),
    };
    let column = column.slice(offset, len - offset);

    let (mut findings, mut matches) = (Findings::default(), 0);
    for first in 0..patterns.len() {
        let others = (0..rng.usize(..3)).map(|_| rng.usize(..patterns.len()));
        let asked: Vec<usize> = others.chain([first]).collect();
        let density = [1, 2, 3, 4, 4][rng.usize(..5)];
        let rows = Rows::all(len - offset).filter(|_| rng.u8(..4) < density);
        let is_ruled_out = set.rules_out(&asked, &rows, &findings);
        let actual = set
            .matching(&asked, &column, &rows, &mut findings, &mut Ledger::default(), |_, _| {})
            .unwrap();
        assert!(actual.is_within(&rows) && (actual.is_empty() || !is_ruled_out));
        rows.for_each(|row| {
            let matches_it =
                |&i: &usize| expected[i].is_valid(offset + row) && expected[i].value(offset + row);
            assert_eq!(
                actual.contains(row),
                asked.iter().any(matches_it),
                "{:?} as {} against {:?}",
                strings.value(offset + row),
                column.data_type(),
                asked.iter().map(|&i| &patterns[i]).collect::<Vec<_>>()
            );
        });
        matches += actual.count();
    }
    matches
}

#[test]
fn a_few_patterns_match_what_arrow_matches() {
    let mut rng = Rng::with_seed(7);
    let matches: usize = (0..700).map(|_| compare_with_arrow(&mut rng, 6, 150)).sum();
    assert!(matches > 10_000, "only {matches} matches were compared");
}

#[test]
fn large_sets_match_what_arrow_matches() {
    let mut rng = Rng::with_seed(8);
    let matches: usize = (0..10).map(|_| compare_with_arrow(&mut rng, 1500, 400)).sum();
    assert!(matches > 10_000, "only {matches} matches were compared");
}

#[test]
fn literals_past_the_limit_of_the_index_are_searched_alone() {
    let long = |n: usize| format!("{n:04}").repeat(1 << 17);
    let patterns = (0..10).map(|n| Pattern::like(&format!("{}%", long(n)), false));
    let set =
        PatternSet::new(patterns.collect(), Arc::default(), Clock::default()).always_passing();
    let column: ArrayRef = Arc::new(StringArray::from(vec![long(0), long(9), long(10)]));
    let (all, mut findings): (Vec<usize>, _) = ((0..10).collect(), Findings::default());
    let found = set.matching(
        &all,
        &column,
        &Rows::all(3),
        &mut findings,
        &mut Ledger::default(),
        |_, _| {},
    );
    assert_eq!(found.unwrap().iter().collect::<Vec<_>>(), [0, 1]);
    assert!(set.searches.rows() > 0);
}

#[test]
fn a_long_alternation_matches_where_any_of_its_parts_does() {
    let mut rng = Rng::with_seed(9);
    let mut taken_apart = 0;
    for _ in 0..40 {
        let strings: StringArray = (0..200).map(|_| Some(text(&mut rng, &PIECES, 12))).collect();
        let part = |_| {
            format!(
                "{}k{}",
                text(&mut rng, &PIECES[..18], 3),
                text(&mut rng, &REGEX_PIECES, 2).replace('|', "")
            )
        };
        let regex = format!("({})(?:/b+|)", (0..40).map(part).collect::<Vec<_>>().join("|"));
        let patterns = Pattern::regex(&regex, None).unwrap().into_alternatives();
        taken_apart += usize::from(patterns.len() > 1);

        let all: Vec<usize> = (0..patterns.len()).collect();
        let set = PatternSet::new(patterns, Arc::default(), Clock::default());
        let expected = regexp_is_match_scalar(&strings, &regex, None).unwrap();
        let (column, mut findings) = (Arc::new(strings) as ArrayRef, Findings::default());
        let found = set.matching(
            &all,
            &column,
            &Rows::all(200),
            &mut findings,
            &mut Ledger::default(),
            |_, _| {},
        );
        assert_eq!(found.unwrap().to_mask(), expected, "{regex}");
    }
    assert!(taken_apart > 30, "only {taken_apart} were taken apart");
}

#[test]
fn a_stall_takes_one_batch_to_the_pass_and_a_lasting_loss_takes_most() {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    // How many batches of 20 take the pass, and how many search alone, if `is_slow` ones take time.
    let ways = |is_slow: fn(u64) -> bool| {
        let [now, step] = [(); 2].map(|()| Arc::new(AtomicU64::new(0)));
        let tick = Arc::clone(&step);
        let clock = Clock::new(move || {
            std::time::Duration::from_millis(now.fetch_add(tick.load(Relaxed), Relaxed))
        });
        let patterns = (0..6).map(|n| Pattern::like(&format!("%x{n}%"), false));
        let set = PatternSet::new(patterns.collect(), Arc::default(), clock);
        let column: ArrayRef = Arc::new(StringArray::from(vec!["abc"]));
        let mut alone = 0;
        for batch in 0..20 {
            step.store(is_slow(batch).into(), Relaxed);
            let (searched, mut findings) = (set.searches.rows(), Findings::default());
            let (all, rows) = ([0, 1, 2, 3, 4, 5], Rows::all(1));
            set.matching(&all, &column, &rows, &mut findings, &mut Ledger::default(), |_, _| {})
                .unwrap();
            alone += u64::from(set.searches.rows() > searched);
        }
        (set.passes.rows(), alone)
    };
    assert_eq!(ways(|batch| batch % 7 == 0), (3, 20));
    assert_eq!(ways(|_| true), (20, 2));
}
