//! Our matchers against Arrow's kernels.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayBuilder, ArrayRef, AsArray, BooleanArray, RecordBatch, Scalar, StringArray,
    StringViewBuilder, UInt32Array,
};
use arrow::compute::kernels::comparison::{ilike, like, regexp_is_match_scalar};
use arrow::compute::{cast, or, take};
use arrow::datatypes::DataType;
use datafusion::functions::string::{lower, upper};
use datafusion_physical_expr::expressions::Column;
use datafusion_physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use fastrand::Rng;

use super::{Case, Pattern, PatternList};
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

const REGEX_PIECES: [&str; 24] = [
    "ab", "aba", "long run", r"\W", r"\d{0,2}", r"\B", "a", "b", "k", "S", "σ", ".", ".*", "a+",
    "^", "$", "|", "[a-k]", r"\w", r"\b", "(?m)", "(?s)", "(?-i)", "(ab)?",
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

/// The same strings in several buffers, with other text between them, and some out of order.
fn scattered_views(strings: &StringArray, rng: &mut Rng) -> ArrayRef {
    let mut views = StringViewBuilder::new().with_fixed_block_size(2000).with_deduplicate_strings();
    let mut kept = Vec::new();
    for string in strings {
        if rng.u8(..8) == 0 {
            views.append_value(text(rng, &PIECES[..6], 30));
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

#[test]
fn pattern_lists_match_what_arrow_matches() {
    let dictionary = DataType::Dictionary(Box::new(DataType::Int16), Box::new(DataType::Utf8));
    let types = [DataType::Utf8, DataType::LargeUtf8, DataType::Utf8View, dictionary];
    let mut rng = Rng::with_seed(7);
    let mut matches = 0;
    for _ in 0..2000 {
        // Arrow takes other paths when everything is ASCII, and so do we.
        let pieces: Vec<&str> = if rng.bool() {
            PIECES.to_vec()
        } else {
            PIECES.into_iter().filter(|p| p.is_ascii()).collect()
        };
        // A view holds a short string itself, and points at a long one.
        let most = [6, 30][rng.usize(..2)];
        let strings: StringArray =
            (0..150).map(|_| (rng.u8(..8) > 0).then(|| text(&mut rng, &pieces, most))).collect();
        let conversion = [None, None, Some(Case::Lower), Some(Case::Upper)][rng.usize(..4)];
        let converted = converted(&strings, conversion);
        let style = rng.u8(..4);
        let (patterns, expected): (Vec<_>, Vec<_>) = (0..rng.usize(1..4))
            .map(|_| random_pattern(&mut rng, style, &pieces, &converted))
            .unzip();
        let expected = expected.into_iter().reduce(|a, b| or(&a, &b).unwrap()).unwrap();

        let list = PatternList::new(patterns, conversion);
        let (offset, density) = (rng.usize(..9), [1, 2, 3, 4, 4][rng.usize(..5)]);
        let rows = Rows::all(150 - offset).filter(|_| rng.u8(..4) < density);
        let strings: ArrayRef = Arc::new(strings);
        let mut columns = types.iter().map(|t| cast(&strings, t).unwrap()).collect::<Vec<_>>();
        columns.push(scattered_views(strings.as_string(), &mut rng));
        for column in columns {
            let (data_type, column) = (column.data_type(), column.slice(offset, 150 - offset));
            let actual = list.answer(&column, &rows).unwrap().into_array();
            let (actual, expected): (Vec<_>, Vec<_>) =
                (actual.iter().collect(), expected.iter().skip(offset).collect());
            rows.for_each(|row| {
                let string = strings.as_string::<i32>().value(offset + row);
                assert_eq!(
                    actual[row], expected[row],
                    "{string:?} as {data_type} in {conversion:?} against {:?}",
                    list.patterns
                );
                matches += usize::from(expected[row] == Some(true));
            });
        }
    }
    assert!(matches > 10_000, "only {matches} matches were compared");
}
