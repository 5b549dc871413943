//! What is known of the functions of `datafusion-functions-json`.

use datafusion::prelude::SessionContext;

use crate::{FunctionHint, declare};

/// These answer NULL to malformed JSON and to a missing path. They refuse a path of several steps
/// with a column in it.
const TOTAL: [&str; 11] = [
    "json_as_text",
    "json_contains",
    "json_get",
    "json_get_array",
    "json_get_bool",
    "json_get_float",
    "json_get_int",
    "json_get_json",
    "json_get_str",
    "json_length",
    "json_object_keys",
];

const HARMLESS: [&str; 2] = ["json_from_scalar", "json_union_to_text"];

/// [Declares](declare) the functions of `datafusion-functions-json`, so that conditions on JSON are
/// reordered. That covers the operators `->`, `->>` and `?`. It does not register the functions.
pub fn declare_json_functions(ctx: &SessionContext) {
    let expensive = FunctionHint::new().expensive();
    TOTAL.iter().for_each(|name| declare(ctx, name, expensive.cannot_fail_on_constants()));
    HARMLESS.iter().for_each(|name| declare(ctx, name, expensive.harmless()));
}
