//! The `short_circuit.*` settings.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroUsize;
use std::str::FromStr;
use std::sync::LazyLock;
use std::time::Duration;

use datafusion::common::{DataFusionError, Result, config_datafusion_err, config_err};
use datafusion::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};
use datafusion::prelude::SessionContext;
use datafusion_physical_expr::{PhysicalExpr, PhysicalExprRef};

use super::{Clock, FunctionHint, StatsCache};

/// Defines a setting's enum together with its SQL spellings.
macro_rules! setting {
    ($(#[$doc:meta])* $name:ident, $key:literal,
     $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)+) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)+
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self {
                    $(Self::$variant => $text,)+
                })
            }
        }

        impl FromStr for $name {
            type Err = DataFusionError;

            fn from_str(value: &str) -> Result<Self> {
                match value.trim().to_ascii_lowercase().as_str() {
                    $($text => Ok(Self::$variant),)+
                    _ => config_err!(
                        "'{value}' is not a value of {}; use one of: {}",
                        $key,
                        [$($text),+].join(", ")
                    ),
                }
            }
        }
    };
}

setting! {
    /// `short_circuit.mode`: which arguments run on the undecided rows alone.
    Mode, "short_circuit.mode",
    /// An argument is masked where that pays or protects.
    #[default]
    Enable = "enable",
    /// Every argument after the first is masked.
    ForceEnable = "force_enable",
    /// Plans are identical to stock DataFusion's.
    Disable = "disable",
}

setting! {
    /// `short_circuit.reorder`: how far arguments may leave their written order.
    /// Each level includes the ones before it.
    Reorder, "short_circuit.reorder",
    /// As written, even against DataFusion's own cheap-first sort.
    Off = "off",
    /// A stable cheap-first partition at plan time.
    Static = "static",
    /// Arguments between barriers are sorted at run time by measured time per decided row.
    #[default]
    Adaptive = "adaptive",
    /// Undeclared functions are reordered too, like built-ins that can fail.
    Speculative = "speculative",
}

setting! {
    /// `short_circuit.providers`: which conditions that can fail a `TableProvider` is handed.
    Providers, "short_circuit.providers",
    /// Those whose guards it accepts too.
    #[default]
    Guarded = "guarded",
    /// All that stock DataFusion would hand it. It may then fail on rows that a guard rejects.
    All = "all",
}

/// About 700,000 answers for a number, or 200,000 for a text of 250 bytes.
const DEFAULT_CACHE_SIZE: usize = 64 << 20;

const FUNCTION_PREFIX: &str = "function.";

/// The extension's settings, reachable through `SET`, `SessionConfig` and
/// `information_schema.df_settings`.
///
/// ```
/// # #[cfg(feature = "datafusion-56")] extern crate datafusion_56 as datafusion;
/// use datafusion::prelude::SessionConfig;
/// use datafusion_short_circuit::{FunctionHint, Reorder, ShortCircuitOptions};
///
/// let mut options = ShortCircuitOptions::default();
/// options.reorder = Reorder::Static;
/// options.declare("geohash", FunctionHint::new().cannot_fail());
/// let config = SessionConfig::new().with_option_extension(options);
/// ```
#[derive(Debug, Clone)]
pub struct ShortCircuitOptions {
    /// Which arguments are masked.
    pub mode: Mode,
    /// How far arguments may be reordered.
    pub reorder: Reorder,
    /// Which conditions a table is handed.
    pub providers: Providers,
    /// The bytes in which a query may keep the answers of paid calls. With 0 it keeps none.
    pub cache_size: usize,
    /// Whether what one query has learned sets the first order of the next.
    pub remember: bool,
    /// Whether an error shows the values of the row that failed.
    pub error_values: bool,
    /// The batches that an async function may have been given and not yet answered, in each partition.
    pub batches_in_flight: NonZeroUsize,
    hints: BTreeMap<String, FunctionHint>,
    type_hints: BTreeMap<TypeId, FunctionHint>,
    clock: Clock,
    memory: StatsCache,
}

impl Default for ShortCircuitOptions {
    fn default() -> Self {
        Self {
            mode: Mode::default(),
            reorder: Reorder::default(),
            providers: Providers::default(),
            cache_size: DEFAULT_CACHE_SIZE,
            remember: true,
            error_values: false,
            batches_in_flight: NonZeroUsize::MIN,
            hints: BTreeMap::new(),
            type_hints: BTreeMap::new(),
            clock: Clock::default(),
            memory: StatsCache::default(),
        }
    }
}

impl ShortCircuitOptions {
    /// Says what is known about the function called `name`, replacing any earlier hint.
    /// Names are compared without regard to ASCII case.
    pub fn declare(&mut self, name: &str, hint: FunctionHint) {
        self.hints.insert(name.to_ascii_lowercase(), hint);
    }

    /// Says the same of a `PhysicalExpr` type of your own, which is otherwise expensive and pinned.
    /// Such a hint is no setting, and does not travel with a plan.
    pub fn declare_type<T: PhysicalExpr>(&mut self, hint: FunctionHint) {
        self.type_hints.insert(TypeId::of::<T>(), hint);
    }

    /// Times arguments with `now`, a monotonic reading, in place of the system clock.
    /// A simulated clock makes the learned order reproducible.
    pub fn set_clock(&mut self, now: impl Fn() -> Duration + Send + Sync + 'static) {
        self.clock = Clock::new(now);
    }

    /// The settings in `config`, or the defaults if it has none.
    pub(crate) fn of(config: &ConfigOptions) -> &Self {
        // These belong to no session, so they have nothing to remember for.
        static DEFAULTS: LazyLock<ShortCircuitOptions> =
            LazyLock::new(|| ShortCircuitOptions { remember: false, ..Default::default() });
        config.extensions.get().unwrap_or(&DEFAULTS)
    }

    pub(crate) fn is_disabled(&self) -> bool {
        self.mode == Mode::Disable
    }

    pub(crate) fn hint(&self, name: &str) -> Option<&FunctionHint> {
        if self.hints.is_empty() {
            return None;
        }
        self.hints.get(&name.to_ascii_lowercase())
    }

    pub(crate) fn has_prices(&self) -> bool {
        self.hints.values().any(|hint| hint.price.is_some())
    }

    pub(crate) fn type_hint(&self, expr: &PhysicalExprRef) -> Option<&FunctionHint> {
        let expr: &dyn Any = expr.as_ref();
        self.type_hints.get(&expr.type_id())
    }

    pub(crate) fn clock(&self) -> &Clock {
        &self.clock
    }

    /// `None` if the settings forbid its use.
    pub(crate) fn memory(&self) -> Option<&StatsCache> {
        (self.remember && self.reorder >= Reorder::Adaptive).then_some(&self.memory)
    }
}

fn parse<T: FromStr>(key: &str, value: &str, expected: &str) -> Result<T> {
    let refusal = |_| {
        config_datafusion_err!("'{value}' is not a value of short_circuit.{key}; use {expected}")
    };
    value.trim().to_ascii_lowercase().parse().map_err(refusal)
}

/// Bytes, or a size as DataFusion's own limits are written.
fn parse_size(text: &str) -> Result<usize> {
    let text = text.trim().to_ascii_uppercase();
    text.parse()
        .or_else(|_| SessionContext::parse_capacity_limit("short_circuit.cache_size", &text))
}

fn size_as_text(bytes: usize) -> String {
    let units = [(30, "G"), (20, "M"), (10, "K")];
    match units.into_iter().find(|&(bits, _)| bytes > 0 && bytes.trailing_zeros() >= bits) {
        Some((bits, unit)) => format!("{}{unit}", bytes >> bits),
        None => bytes.to_string(),
    }
}

impl ConfigExtension for ShortCircuitOptions {
    const PREFIX: &'static str = "short_circuit";
}

// Written out because `extensions_options!` leaves the prefix off its entries, which would show
// a bare `mode` in `df_settings` and make Ballista drop the setting.
impl ExtensionOptions for ShortCircuitOptions {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        match key {
            "mode" => self.mode = value.parse()?,
            "reorder" => self.reorder = value.parse()?,
            "providers" => self.providers = value.parse()?,
            "cache_size" => self.cache_size = parse_size(value)?,
            "remember" => self.remember = parse(key, value, "one of: true, false")?,
            "error_values" => self.error_values = parse(key, value, "one of: true, false")?,
            "batches_in_flight" => {
                self.batches_in_flight = parse(key, value, "a whole number from 1")?
            }
            _ => {
                let name = key.strip_prefix(FUNCTION_PREFIX).filter(|name| !name.is_empty());
                let name = name.ok_or_else(|| {
                    config_datafusion_err!(
                        "short_circuit.{key} is not a setting; use short_circuit.mode, \
                         short_circuit.reorder, short_circuit.providers, short_circuit.cache_size, \
                         short_circuit.remember, short_circuit.error_values, short_circuit.batches_in_flight \
                         or short_circuit.function.<name>"
                    )
                })?;
                self.declare(name, value.parse()?);
            }
        }
        Ok(())
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        let entry = |key: &str, value: &dyn fmt::Display, description| ConfigEntry {
            key: format!("{}.{key}", Self::PREFIX),
            value: Some(value.to_string()),
            description,
        };
        let mut entries = vec![
            entry(
                "mode",
                &self.mode,
                "Which arguments of AND/OR are masked: enable, force_enable or disable",
            ),
            entry(
                "reorder",
                &self.reorder,
                "How arguments of AND/OR are ordered: off, static, adaptive or speculative",
            ),
            entry(
                "providers",
                &self.providers,
                "Which conditions that can fail a table provider is handed: guarded or all",
            ),
            entry(
                "cache_size",
                &size_as_text(self.cache_size),
                "The memory in which a query may keep the answers of paid calls, or 0 for none",
            ),
            entry(
                "remember",
                &self.remember,
                "Whether what one query has learned sets the first order of the next",
            ),
            entry(
                "error_values",
                &self.error_values,
                "Whether an error shows the values of the row that failed",
            ),
            entry(
                "batches_in_flight",
                &self.batches_in_flight,
                "The batches that an async function may work on at once, in each partition",
            ),
        ];
        entries.extend(self.hints.iter().map(|(name, hint)| {
            let key = format!("{FUNCTION_PREFIX}{name}");
            entry(&key, hint, "What is known about this function")
        }));
        entries
    }
}
