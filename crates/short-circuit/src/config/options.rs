//! The `short_circuit.*` settings.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;
use std::time::Duration;

use datafusion::common::{DataFusionError, Result, config_datafusion_err, config_err};
use datafusion::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};

use datafusion_physical_expr::{PhysicalExpr, PhysicalExprRef};

use super::Clock;
use super::FunctionHint;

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
#[derive(Debug, Clone, Default)]
pub struct ShortCircuitOptions {
    /// Which arguments are masked.
    pub mode: Mode,
    /// How far arguments may be reordered.
    pub reorder: Reorder,
    /// Which conditions a table is handed.
    pub providers: Providers,
    hints: BTreeMap<String, FunctionHint>,
    type_hints: BTreeMap<TypeId, FunctionHint>,
    clock: Clock,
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
        static DEFAULTS: LazyLock<ShortCircuitOptions> = LazyLock::new(Default::default);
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

    pub(crate) fn type_hint(&self, expr: &PhysicalExprRef) -> Option<&FunctionHint> {
        let expr: &dyn Any = expr.as_ref();
        self.type_hints.get(&expr.type_id())
    }

    pub(crate) fn clock(&self) -> &Clock {
        &self.clock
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
            _ => {
                let name = key.strip_prefix(FUNCTION_PREFIX).filter(|name| !name.is_empty());
                let name = name.ok_or_else(|| {
                    config_datafusion_err!(
                        "short_circuit.{key} is not a setting; use short_circuit.mode, \
                         short_circuit.reorder, short_circuit.providers or short_circuit.function.<name>"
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
        ];
        entries.extend(self.hints.iter().map(|(name, hint)| {
            let key = format!("{FUNCTION_PREFIX}{name}");
            entry(&key, hint, "What is known about this function")
        }));
        entries
    }
}
