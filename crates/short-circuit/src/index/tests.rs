//! The index against a comparison of every pair.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion_expr::Operator::{self, *};
use fastrand::Rng;

use super::{Comparison, NO_RULE, RuleIndex, Shape, Test, Want};
use crate::tree::{Kind, Tree};

type Table = Vec<Vec<Option<i64>>>;

fn table(len: usize, rng: &mut Rng) -> Table {
    let far = [i64::MIN, i64::MAX, 1 << 40];
    let span = [3, 50, 100_000][rng.usize(..3)];
    let mut value = || match rng.u8(..30) {
        0 => None,
        1 => Some(far[rng.usize(..3)]),
        _ => Some(rng.i64(-span..span)),
    };
    (0..2).map(|_| (0..len).map(|_| value()).collect()).collect()
}

fn columns(table: &Table, data_type: &DataType) -> Vec<ArrayRef> {
    let column = |values: &Vec<_>| {
        cast(&(Arc::new(Int64Array::from(values.clone())) as ArrayRef), data_type).unwrap()
    };
    table.iter().map(column).collect()
}

fn condition(depth: usize, rng: &mut Rng) -> Tree<Test> {
    if depth == 0 {
        let op = [Lt, LtEq, Gt, GtEq, Lt, Gt, Eq, IsNotDistinctFrom][rng.usize(..8)];
        return Tree::Leaf(Test::Comparison(Comparison {
            rule: rng.usize(..2),
            op,
            row: rng.usize(..3) / 2,
        }));
    }
    let kind = if rng.u8(..3) == 0 { Kind::Or } else { Kind::Where };
    Tree::Junction(kind, (0..rng.usize(1..4)).map(|_| condition(rng.usize(..depth), rng)).collect())
}

fn compare(rule: Option<i64>, op: Operator, row: Option<i64>) -> bool {
    match (op, rule.zip(row)) {
        (IsNotDistinctFrom, _) => rule == row,
        (_, None) => false,
        (Lt, _) => rule < row,
        (LtEq, _) => rule <= row,
        (Gt, _) => rule > row,
        (GtEq, _) => rule >= row,
        _ => rule == row,
    }
}

fn holds(tree: &Tree<Test>, test: &impl Fn(Comparison) -> bool) -> bool {
    match tree {
        Tree::Leaf(Test::Comparison(comparison)) => test(*comparison),
        Tree::Junction(Kind::Or, parts) => parts.iter().any(|part| holds(part, test)),
        Tree::Junction(_, parts) => parts.iter().all(|part| holds(part, test)),
        _ => unreachable!(),
    }
}

#[test]
fn every_match_is_a_candidate_once_and_an_exact_search_finds_nothing_else() {
    let (mut exact, mut firsts) = (0, 0);
    for seed in 0..400 {
        let rng = &mut Rng::with_seed(seed);
        let (rules, rows) = (table(rng.usize(1..250), rng), table(rng.usize(1..200), rng));
        let data_type = [DataType::Int64, DataType::Float64, DataType::Decimal128(38, 2)]
            [rng.usize(..3)]
        .clone();
        let (tree, of_rows) = (condition(2, rng), columns(&rows, &data_type));
        let index =
            RuleIndex::new(&Shape::of(&tree), &columns(&rules, &data_type), &of_rows).unwrap();
        let matches = |row: usize| {
            let is_match = |&rule: &u32| {
                holds(&tree, &|c| compare(rules[c.rule][rule as usize], c.op, rows[c.row][row]))
            };
            Vec::from_iter((0..rules[0].len() as u32).filter(is_match))
        };

        let mut waiting = 0..rows[0].len();
        while !waiting.is_empty() {
            let found = index.find(&of_rows, waiting.clone(), Want::All).unwrap();
            assert!(found.pairs.is_sorted_by_key(|&[_, row]| row), "seed {seed}");
            for row in waiting.start..found.end {
                let own = found.pairs.iter().filter(|pair| pair[1] == row as u32);
                let (mut own, expected) = (Vec::from_iter(own.map(|pair| pair[0])), matches(row));
                own.sort_unstable();
                own.retain(|rule| found.are_matches || expected.binary_search(rule).is_ok());
                assert_eq!(own, expected, "seed {seed}, row {row}");
            }
            exact += usize::from(found.are_matches);
            waiting.start = found.end;
        }
        if let Some(first) = index.first_matches(&of_rows).unwrap() {
            let expected =
                (0..first.len()).map(|row| matches(row).first().copied().unwrap_or(NO_RULE));
            assert_eq!(first, Vec::from_iter(expected), "seed {seed}");
            firsts += 1;
        }
    }
    assert!(exact > 100 && firsts > 30, "{exact} exact searches, {firsts} of first matches");
}

#[test]
fn each_rule_is_filed_under_the_test_that_is_selective_for_it() {
    // The even rules take any first value, and the odd ones any second.
    let ends = |odd: i64, wide: i64| {
        (0..1000).map(|rule| Some(if rule % 2 == odd { rule } else { wide })).collect()
    };
    let rules =
        columns(&vec![ends(1, 0), ends(1, 1000), ends(0, 0), ends(0, 1000)], &DataType::Int64);
    let rows = columns(&vec![(0..1000).map(Some).collect(); 2], &DataType::Int64);
    let test = |rule: usize| Comparison { rule, op: [LtEq, GtEq][rule % 2], row: rule / 2 };
    let tree = Tree::Junction(
        Kind::Where,
        (0..4).map(|rule| Tree::Leaf(Test::Comparison(test(rule)))).collect(),
    );
    let found = RuleIndex::new(&Shape::of(&tree), &rules, &rows)
        .unwrap()
        .find(&rows, 0..1000, Want::All)
        .unwrap();
    assert_eq!((found.end, found.pairs.len()), (1000, 1000));
}
