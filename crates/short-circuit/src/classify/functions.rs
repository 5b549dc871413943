//! The properties of function calls: DataFusion's built-ins, and the user's hints.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::LazyLock;

use arrow::datatypes::DataType;
use datafusion::execution::SessionStateDefaults;
use datafusion_expr::{HigherOrderUDF, ScalarUDF, Volatility};

use super::operand::Operand;
use super::operators::regex;
use super::{Classifier, panics};
use crate::config::{FunctionHint, Reorder, Safety, ShortCircuitOptions};
use crate::functions::{Between, Conditional, Marker, Present};
use crate::learn::{Barrier, Properties};

/// Whether this is DataFusion's own function, and not one that merely has its name.
pub(crate) fn is_built_in(function: &ScalarUDF) -> bool {
    static BUILT_INS: LazyLock<HashMap<String, TypeId>> = LazyLock::new(|| {
        let functions = SessionStateDefaults::default_scalar_functions();
        functions.iter().map(|f| (f.name().to_owned(), implementation(f))).collect()
    });
    BUILT_INS.get(function.name()) == Some(&implementation(function))
}

/// Whether a built-in takes longer on a string or list than copying that does. `length` and `left`
/// do not, so it is cheaper to sort their results than their inputs.
pub(crate) fn outweighs_a_copy(name: &str) -> bool {
    matches!(name, "levenshtein" | "md5" | "sha224" | "sha256" | "sha384" | "sha512")
        || matches!(name, "regexp_like" | "regexp_replace" | "replace" | "translate")
        || matches!(name, "lower" | "upper" | "initcap" | "reverse" | "concat" | "concat_ws")
        || matches!(name, "array_distance" | "cosine_distance" | "inner_product" | "array_sort")
}

/// Whether a built-in returns a piece of a string or of a nested value.
pub(crate) fn takes_a_piece(name: &str) -> bool {
    matches!(name, "left" | "right" | "substr" | "split_part" | "substr_index")
        || name == "map_extract"
        || picks_by_position(name)
}

/// Whether a built-in returns some consecutive characters of its first argument.
pub(crate) fn takes_a_substring(name: &str) -> bool {
    matches!(
        name,
        "left" | "right" | "substr" | "split_part" | "substr_index" | "btrim" | "ltrim" | "rtrim"
    )
}

/// Whether this is a function of `datafusion-functions-json` that follows a path, and has been declared. That crate
/// keeps its types private, so they are known by their names. A function that merely has such a name in SQL is not.
pub(crate) fn is_json_getter(function: &ScalarUDF, options: &ShortCircuitOptions) -> bool {
    const TYPES: [&str; 11] = [
        "JsonAsText",
        "JsonContains",
        "JsonGet",
        "JsonGetArray",
        "JsonGetBool",
        "JsonGetFloat",
        "JsonGetInt",
        "JsonGetJson",
        "JsonGetStr",
        "JsonLength",
        "JsonObjectKeys",
    ];
    options
        .hint(function.name())
        .is_some_and(|hint| hint.safety == Some(Safety::CannotFailOnConstants))
        && format!("{:?}", function.inner())
            .split([' ', '('])
            .next()
            .is_some_and(|name| TYPES.contains(&name))
}

/// Whether a function takes several times as long on a string as looking that up in a table does.
pub(crate) fn is_slow(function: &ScalarUDF, options: &ShortCircuitOptions) -> bool {
    let name = function.name();
    if let Some(hint) = options.hint(name) {
        return hint.expensive == Some(true)
            && hint.safety.is_some_and(|safety| safety != Safety::Pinned);
    }
    (matches!(
        name,
        "regexp_replace"
            | "regexp_match"
            | "regexp_count"
            | "regexp_instr"
            | "levenshtein"
            | "to_date"
    ) || matches!(name, "md5" | "sha224" | "sha256" | "sha384" | "sha512" | "digest")
        || name.starts_with("to_timestamp"))
        && is_built_in(function)
}

/// Whether a built-in finds its piece without a search, and so does no more than copy it.
pub(crate) fn picks_by_position(name: &str) -> bool {
    matches!(name, "get_field" | "array_element" | "array_slice")
}

fn implementation(function: &ScalarUDF) -> TypeId {
    let inner: &dyn Any = function.inner().as_ref();
    inner.type_id()
}

impl Classifier<'_> {
    /// The properties of a call, apart from its arguments.
    pub(super) fn call(self, function: &ScalarUDF, arguments: &[impl Operand]) -> Properties {
        if Marker::of(function).is_some()
            || function.inner().is::<Conditional>()
            || function.inner().is::<Between>()
        {
            return Properties::CHEAP.failing_if(matches!(
                Marker::of(function),
                Some(Marker::Checked | Marker::Unwrap)
            ));
        }
        if function.inner().is::<Present>() {
            return Properties::EXPENSIVE;
        }
        // The scan replaces these with columns.
        if matches!(function.name(), "file_row_index" | "input_file_name") && is_built_in(function)
        {
            return Properties::CHEAP;
        }
        let known = is_built_in(function).then(|| {
            built_in(function.name(), arguments)
                .panicking_if(panics::in_call(function.name(), arguments))
                .quadratic_if(is_quadratic(function.name(), arguments))
        });
        let mut properties =
            self.with_hints(function.name(), function.signature().volatility, known);
        let safety = self.options.hint(function.name()).and_then(|hint| hint.safety);
        if safety == Some(Safety::CannotFailOnConstants) {
            properties.can_fail =
                arguments.iter().skip(1).any(|argument| argument.literal().is_none());
        }
        // It may have effects, and only a price says when running it early is worth the money.
        let is_pinned = function.as_async().is_some() && !(properties.is_paid && safety.is_some());
        if is_pinned { properties | Properties::UNKNOWN | Properties::PAID } else { properties }
    }

    /// The properties of a call that takes lambdas, apart from its arguments and their bodies.
    pub(super) fn higher_order_call(self, function: &HigherOrderUDF) -> Properties {
        fn implementation(function: &HigherOrderUDF) -> TypeId {
            let inner: &dyn Any = function.inner().as_ref();
            inner.type_id()
        }
        static BUILT_INS: LazyLock<Vec<TypeId>> = LazyLock::new(|| {
            SessionStateDefaults::default_higher_order_functions()
                .iter()
                .map(|f| implementation(f))
                .collect()
        });
        let known = BUILT_INS
            .contains(&implementation(function))
            .then_some(Properties::EXPENSIVE.failing_if(true));
        self.with_hints(function.name(), function.signature().volatility, known)
    }

    fn with_hints(
        self,
        name: &str,
        volatility: Volatility,
        known: Option<Properties>,
    ) -> Properties {
        self.with_hint(self.options.hint(name), volatility, known)
    }

    pub(super) fn with_hint(
        self,
        hint: Option<&FunctionHint>,
        volatility: Volatility,
        known: Option<Properties>,
    ) -> Properties {
        let mut properties = known.unwrap_or(match self.options.reorder {
            Reorder::Speculative => Properties { barrier: Barrier::None, ..Properties::UNKNOWN },
            _ => Properties::UNKNOWN,
        });
        if let Some(hint) = hint {
            properties.user_defined = true;
            properties.expensive = hint.expensive.unwrap_or(properties.expensive);
            if let Some(safety) = hint.safety {
                properties.can_fail = safety != Safety::CannotFail;
                properties.can_panic &= safety != Safety::CannotFail;
                properties.barrier =
                    if safety == Safety::Pinned { Barrier::Pinned } else { Barrier::None };
            }
            if hint.price.is_some() {
                properties = properties | Properties::PAID;
            }
        }
        if volatility == Volatility::Volatile {
            properties.barrier = Barrier::Volatile;
        }
        properties
    }
}

/// Whether a built-in may go through one string or list once for each element of another, as
/// `levenshtein(a, b)` and `replace(a, '.', b)` do.
fn is_quadratic(name: &str, arguments: &[impl Operand]) -> bool {
    let is_linear =
        matches!(name, "concat" | "concat_ws" | "starts_with" | "ends_with" | "contains")
            || matches!(name, "coalesce" | "nvl" | "nvl2" | "nullif" | "greatest" | "least");
    let has_any_size =
        |t: DataType| !t.is_primitive() && !matches!(t, DataType::Boolean | DataType::Null);
    let long = arguments
        .iter()
        .filter(|a| a.literal().is_none() && a.data_type().is_some_and(has_any_size));
    !is_linear && arguments.len() > 1 && long.count() > 1
}

/// The `edge_values` test feeds every function that is called safe here.
fn built_in(name: &str, arguments: &[impl Operand]) -> Properties {
    let takes_floats = || arguments.iter().all(|a| a.data_type().is_some_and(|t| t.is_floating()));
    let integer = |position: usize| arguments.get(position).and_then(Operand::integer);
    match name {
        "coalesce" | "nvl" | "nvl2" | "nullif" | "greatest" | "least" | "isnan" | "iszero"
        | "nanvl" | "signum" | "degrees" | "radians" | "pi" | "ascii" | "octet_length" | "now"
        | "current_date" | "current_time" | "random" | "arrow_typeof" | "version" => {
            Properties::CHEAP
        }
        "get_field" => {
            let container = arguments.first().and_then(Operand::data_type);
            Properties::CHEAP.failing_if(!container.is_some_and(|t| t.is_nested()))
        }
        "abs" | "ceil" | "floor" => Properties::CHEAP.failing_if(!takes_floats()),
        "round" | "trunc" if arguments.len() == 1 => {
            Properties::EXPENSIVE.failing_if(!takes_floats())
        }
        "cardinality" | "empty" | "bit_length" => Properties::EXPENSIVE,
        "array_length" if arguments.len() == 1 => Properties::EXPENSIVE,
        "date_part" => {
            let is_plain = |part: &str| {
                let plain =
                    ["year", "quarter", "month", "week", "day", "doy", "dow", "hour", "minute"];
                Some(plain.iter().any(|plain| part.eq_ignore_ascii_case(plain)))
            };
            let is_total = matches!(arguments, [part, time] if part.text(is_plain) == Some(true)
                && matches!(time.data_type(), Some(DataType::Date32 | DataType::Timestamp(_, None))));
            Properties::EXPENSIVE.failing_if(!is_total)
        }
        "array_element" => {
            let is_list = matches!(arguments.first().and_then(Operand::data_type), Some(DataType::List(item)) if item.data_type().is_string());
            Properties::EXPENSIVE
                .failing_if(!is_list || integer(1).is_none_or(|n| i32::try_from(n).is_err()))
        }
        "make_array" => {
            let types = Vec::from_iter(arguments.iter().map(Operand::data_type));
            let is_flat = |t: &DataType| t.is_primitive() || t.is_string();
            Properties::EXPENSIVE.failing_if(
                !types.iter().all(|t| t.as_ref().is_some_and(is_flat) && *t == types[0]),
            )
        }
        "sqrt" => Properties::CHEAP.failing_if(true),

        "lower" | "upper" | "initcap" | "btrim" | "ltrim" | "rtrim" | "reverse" | "left"
        | "right" | "concat" | "concat_ws" | "replace" | "translate" | "to_hex"
        | "character_length" | "starts_with" | "ends_with" | "contains" | "strpos"
        | "find_in_set" | "levenshtein" | "substr_index" | "md5" | "sha224" | "sha256"
        | "sha384" | "sha512" | "uuid" | "acos" | "acosh" | "asin" | "asinh" | "atan" | "atan2"
        | "atanh" | "cbrt" | "cos" | "cosh" | "cot" | "exp" | "ln" | "log2" | "log10" | "sin"
        | "sinh" | "tan" | "tanh" => Properties::EXPENSIVE,
        "split_part" => Properties::EXPENSIVE.failing_if(integer(2).is_none_or(|field| field == 0)),
        "substr" => {
            let is_small = |n: i64| (0..=i64::from(i32::MAX)).contains(&n);
            Properties::EXPENSIVE
                .failing_if(!(1..arguments.len()).all(|i| integer(i).is_some_and(is_small)))
        }
        "regexp_like" | "regexp_match" => match arguments {
            [_, pattern] => Some(regex(pattern, None)),
            [_, pattern, flags] => flags.text(|flags| Some(regex(pattern, Some(flags)))),
            _ => None,
        }
        .unwrap_or(Properties::EXPENSIVE.failing_if(true)),
        "regexp_replace" => match arguments {
            [_, pattern, _] => regex(pattern, None),
            [_, pattern, _, flags] if flags.text(|flags| Some(flags == "g")) == Some(true) => {
                regex(pattern, None)
            }
            _ => Properties::EXPENSIVE.failing_if(true),
        },

        // An argument dictates how much memory these take, so trying them is not harmless.
        "repeat" | "lpad" | "rpad" | "range" | "generate_series" | "array_repeat"
        | "array_resize" => {
            Properties { barrier: Barrier::Pinned, ..Properties::EXPENSIVE.failing_if(true) }
        }
        _ => Properties::EXPENSIVE.failing_if(true),
    }
}
