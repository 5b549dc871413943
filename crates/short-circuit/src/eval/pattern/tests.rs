//! Our matchers against Arrow's kernels.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Scalar, StringArray};
use arrow::compute::kernels::comparison::{ilike, like, regexp_is_match_scalar};
use arrow::compute::{cast, or};
use arrow::datatypes::DataType;
use fastrand::Rng;

use super::{Pattern, PatternList};
use crate::eval::Rows;

/// Letters whose case folding leaves ASCII or changes length, and all that is special in a pattern.
const PIECES: [&str; 24] = [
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

const REGEX_PIECES: [&str; 18] = [
    "a", "b", "k", "S", "σ", ".", ".*", "a+", "^", "$", "|", "[a-k]", r"\w", r"\b", "(?m)", "(?s)",
    "(?-i)", "(ab)?",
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
        let regex = text(rng, &REGEX_PIECES, 4);
        let expected = regexp_is_match_scalar(strings, &regex, ignores_case.then_some("i"));
        return (Pattern::regex(&regex, ignores_case), expected.unwrap());
    }
    let [before, after] = [(); 2].map(|()| if rng.u8(..4) > 0 { "%" } else { "" });
    let pattern = format!("{before}{}{after}", text(rng, pieces, 3));
    let scalar = Scalar::new(StringArray::from(vec![pattern.as_str()]));
    let expected = if ignores_case { ilike(strings, &scalar) } else { like(strings, &scalar) };
    (Pattern::like(&pattern, ignores_case), expected.unwrap())
}

#[test]
fn pattern_lists_match_what_arrow_matches() {
    let dictionary = DataType::Dictionary(Box::new(DataType::Int16), Box::new(DataType::Utf8));
    let types = [DataType::Utf8, DataType::LargeUtf8, DataType::Utf8View, dictionary];
    let mut rng = Rng::with_seed(7);
    let mut matches = 0;
    for _ in 0..1200 {
        // Arrow takes other paths when everything is ASCII, and so do we.
        let pieces: Vec<&str> = if rng.bool() {
            PIECES.to_vec()
        } else {
            PIECES.into_iter().filter(|p| p.is_ascii()).collect()
        };
        let strings: StringArray =
            (0..150).map(|_| (rng.u8(..8) > 0).then(|| text(&mut rng, &pieces, 6))).collect();
        let style = rng.u8(..4);
        let (patterns, expected): (Vec<_>, Vec<_>) = (0..rng.usize(1..4))
            .map(|_| random_pattern(&mut rng, style, &pieces, &strings))
            .unzip();
        let expected = expected.into_iter().reduce(|a, b| or(&a, &b).unwrap()).unwrap();

        let list = PatternList::new(patterns);
        let (offset, density) = (rng.usize(..9), rng.u8(1..5));
        let rows = Rows::all(150 - offset).filter(|_| rng.u8(..4) < density);
        let strings: ArrayRef = Arc::new(strings);
        for data_type in &types {
            let column = cast(&strings, data_type).unwrap().slice(offset, 150 - offset);
            let actual = list.answer(&column, &rows).unwrap().into_array();
            let (actual, expected): (Vec<_>, Vec<_>) =
                (actual.iter().collect(), expected.iter().skip(offset).collect());
            rows.for_each(|row| {
                let string = strings.as_string::<i32>().value(offset + row);
                assert_eq!(
                    actual[row], expected[row],
                    "{string:?} as {data_type} against {:?}",
                    list.patterns
                );
                matches += usize::from(expected[row] == Some(true));
            });
        }
    }
    assert!(matches > 10_000, "only {matches} matches were compared");
}
