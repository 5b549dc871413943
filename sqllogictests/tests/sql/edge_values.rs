//! Feeds edge values to every built-in that the classifier says cannot fail.

use std::collections::BTreeSet;

use short_circuit_sqllogictests::Session;

use crate::datafusion::physical_plan::displayable;

const SETUP: &str = r"
    CREATE TABLE i AS SELECT CAST(column1 AS BIGINT) AS v FROM (VALUES ('0'), ('1'), ('-1'), ('2'), (NULL),
      ('2147483647'), ('-2147483648'), ('9223372036854775807'), ('-9223372036854775808'));
    CREATE TABLE f AS SELECT CAST(column1 AS DOUBLE) AS v FROM (VALUES ('0'), ('-0.0'), ('1'), ('-1'), (NULL),
      ('NaN'), ('inf'), ('-inf'), ('1.7e308'), ('-1.7e308'), ('5e-324'));
    CREATE TABLE s(v VARCHAR) AS VALUES (''), (' '), ('a'), (NULL), (','), ('\'), ('%'), ('('), ('İßǅ😀'), (chr(0)),
      ('a, string that is too long to be inlined');
    CREATE TABLE b(v BOOLEAN) AS VALUES (true), (false), (NULL);
    CREATE TABLE l AS SELECT string_to_array(v, ',') AS v FROM s;
    CREATE TABLE r AS SELECT CASE WHEN v <> 0 THEN named_struct('a', v) END AS v FROM i";

/// Each letter is a column of that table. Each digit is a literal.
const SIGNATURES: [&str; 28] = [
    "", "i", "f", "s", "b", "ii", "ff", "ss", "si", "s0", "s1", "s2", "s3", "r3", "sss", "ssi",
    "ss1", "ss2", "s01", "s11", "s44", "bii", "s33", "s3s", "l0", "l1", "l2", "l4",
];
const LITERALS: [&str; 5] = ["0", "1", "-9223372036854775807", "'a'", "2147483647"];

#[tokio::test]
async fn what_is_declared_unable_to_fail_does_not() {
    let session = Session::new();
    session.run(SETUP).await;
    let state = session.ctx.state();
    let names: BTreeSet<&str> =
        state.scalar_functions().values().map(|function| function.name()).collect();

    let mut checked = BTreeSet::new();
    // The last two work only in a file scan, whatever the rows.
    let is_skipped = |name: &str| {
        name.starts_with("short_circuit") || ["file_row_index", "input_file_name"].contains(&name)
    };
    for name in names.into_iter().filter(|name| !is_skipped(name)) {
        for signature in SIGNATURES {
            let (mut arguments, mut tables) = (Vec::new(), vec!["b guard".to_owned()]);
            for (n, code) in signature.chars().enumerate() {
                arguments.push(
                    code.to_digit(10)
                        .map_or(format!("t{n}.v"), |digit| LITERALS[digit as usize].to_owned()),
                );
                tables.extend(code.is_alphabetic().then(|| format!("{code} t{n}")));
            }
            let call = format!("{name}({})", arguments.join(", "));
            let from = tables.join(", ");

            // Behind a guard, whatever can fail has a barrier.
            let Ok(frame) = session
                .ctx
                .sql(&format!("SELECT guard.v AND {call} IS NULL AS x FROM {from}"))
                .await
            else {
                continue;
            };
            let Ok(plan) = frame.create_physical_plan().await else { continue };
            let plan = displayable(plan.as_ref()).indent(false).to_string();
            if plan.contains(&format!("{name}(")) && !plan.contains("barrier=") {
                session.run(&format!("SELECT {call} FROM {from}")).await;
                checked.insert(name);
            }
        }
    }
    for name in [
        "lower",
        "md5",
        "left",
        "split_part",
        "substr",
        "substr_index",
        "ln",
        "abs",
        "get_field",
        "translate",
        "regexp_replace",
        "regexp_match",
        "array_element",
        "make_array",
    ] {
        assert!(checked.contains(name), "{name} is not among {checked:?}");
    }
    assert!(
        !checked.contains("repeat") && !checked.contains("factorial") && checked.len() > 55,
        "{checked:?}"
    );
}
