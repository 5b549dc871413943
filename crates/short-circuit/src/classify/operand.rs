//! An operand, as the classifier sees it in a logical or a physical expression.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;

/// What the classifier may ask about an operand. Types are worked out only on demand.
pub(super) trait Operand {
    /// `None` if DataFusion cannot tell.
    fn data_type(&self) -> Option<DataType>;

    fn literal(&self) -> Option<ScalarValue>;

    /// Whether every cast that it needs is sure to be written out.
    fn is_coerced(&self) -> bool {
        false
    }

    fn integer(&self) -> Option<i64> {
        let literal = self.literal().filter(|literal| literal.data_type().is_integer())?;
        literal.cast_to(&DataType::Int64).ok()?.try_into().ok()
    }

    /// What `read` makes of it, if it is a constant string.
    fn text<T>(&self, read: impl FnOnce(&str) -> Option<T>) -> Option<T>
    where
        Self: Sized,
    {
        read(self.literal()?.try_as_str()??)
    }
}
