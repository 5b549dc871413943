//! The bytes of one of our nodes: a header, its kind, and a protobuf message.

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::config::{ConfigOptions, ExtensionOptions};
use datafusion_proto::protobuf::{self, PhysicalExprNode};
use prost::Message;

use crate::config::ShortCircuitOptions;

/// No protobuf message starts with a zero byte, so these cannot be another codec's.
const MAGIC: &[u8] = b"\0short_circuit";
const VERSION: u8 = 1;

pub(super) const JUNCTION: u8 = 1;
pub(super) const PREFILTER: u8 = 2;
/// No longer written. It is read as [`CALLS`].
pub(super) const MASKED_CALL: u8 = 3;
/// Written like a junction of one leaf. A reader that lacks this kind would take it for a condition.
pub(super) const VALUE: u8 = 4;
/// No longer written. It is read as a [stock join](super::migrate).
pub(super) const KEY_CHECK: u8 = 5;
pub(super) const CALLS: u8 = 6;
pub(super) const JUDGED_JOIN: u8 = 7;
pub(super) const OUTCOME: u8 = 8;

#[derive(Message)]
pub(super) struct Body {
    /// A shape, or the name of a masked call's column.
    #[prost(string, tag = "1")]
    pub text: String,
    /// A shape's leaves, or a masked call and its condition.
    #[prost(message, repeated, tag = "2")]
    pub exprs: Vec<PhysicalExprNode>,
    /// The settings that the node was planned under: a key, its value, the next key.
    #[prost(string, repeated, tag = "3")]
    pub settings: Vec<String>,
    /// The columns that an operator adds.
    #[prost(message, repeated, tag = "4")]
    pub columns: Vec<protobuf::Field>,
    #[prost(uint64, optional, tag = "5")]
    pub fetch: Option<u64>,
    /// The two inputs of a judged join.
    #[prost(message, repeated, tag = "6")]
    pub inputs: Vec<JudgedInput>,
    /// Its columns, as positions among those of its stock join.
    #[prost(uint32, repeated, tag = "7")]
    pub output: Vec<u32>,
    #[prost(bool, tag = "8")]
    pub raises: bool,
}

#[derive(Message)]
pub(super) struct JudgedInput {
    #[prost(message, repeated, tag = "1")]
    pub keys: Vec<Positions>,
    #[prost(message, required, tag = "2")]
    pub marks: Positions,
    #[prost(message, required, tag = "3")]
    pub tested: Positions,
    #[prost(bool, tag = "4")]
    pub is_unique: bool,
    #[prost(bool, tag = "5")]
    pub can_fail_whole: bool,
}

#[derive(Message)]
pub(super) struct Positions {
    #[prost(uint32, repeated, tag = "1")]
    pub columns: Vec<u32>,
}

impl Body {
    pub(super) fn with_settings(options: &ShortCircuitOptions) -> Self {
        let entries = options.entries().into_iter();
        let settings = entries.flat_map(|entry| [entry.key, entry.value.unwrap_or_default()]);
        Self { settings: settings.collect(), ..Self::default() }
    }

    pub(super) fn config(&self) -> Result<ConfigOptions> {
        let mut config = ConfigOptions::default();
        config.extensions.insert(ShortCircuitOptions::default());
        for [key, value] in self.settings.as_chunks().0 {
            config.set(key, value)?;
        }
        Ok(config)
    }

    pub(super) fn write(&self, kind: u8, buf: &mut Vec<u8>) {
        buf.extend([MAGIC, &[VERSION, kind], &self.encode_to_vec()].concat());
    }

    /// `None` if the bytes are another codec's.
    pub(super) fn read(buf: &[u8]) -> Result<Option<(u8, Self)>> {
        match buf.strip_prefix(MAGIC) {
            None => Ok(None),
            Some([VERSION, kind, body @ ..]) => {
                let body = Self::decode(body).map_err(|cause| {
                    plan_datafusion_err!("a short-circuit node is damaged: {cause}")
                })?;
                Ok(Some((*kind, body)))
            }
            Some([version, _, ..]) => plan_err!(
                "a short-circuit node is in format {version}, and this release reads format {VERSION}"
            ),
            Some(_) => plan_err!("a short-circuit node is cut short"),
        }
    }
}
