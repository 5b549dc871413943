//! Drops the values that an array holds and none of its rows uses.
//!
//! Filtering leaves them in a dictionary. A slice leaves them in a list, and a NULL in any nested type.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt64Array, make_array};
use arrow::buffer::NullBuffer;
use arrow::compute::{nullif, take};
use arrow::datatypes::DataType;
use datafusion::common::Result;
use recursive::recursive;

use super::operands::without_unused_values;

#[recursive]
pub(crate) fn values_in_use(array: &ArrayRef) -> Result<ArrayRef> {
    let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
    let has_spare_values =
        |first: usize, last: usize, len: usize| nulls.is_some() || first > 0 || last < len;
    let (is_spare, hidden) = match array.data_type() {
        DataType::Dictionary(..) => return without_unused_values(array),
        DataType::List(_) | DataType::Map(..) => {
            let data = array.to_data();
            let offsets = data.buffer::<i32>(0);
            (
                has_spare_values(
                    offsets[0] as usize,
                    offsets[array.len()] as usize,
                    data.child_data()[0].len(),
                ),
                None,
            )
        }
        DataType::LargeList(_) => {
            let list = array.as_list::<i64>();
            (
                has_spare_values(
                    list.offsets()[0] as usize,
                    list.offsets()[array.len()] as usize,
                    list.values().len(),
                ),
                None,
            )
        }
        DataType::FixedSizeList(_, width) => {
            (false, nulls.map(|nulls| nulls.expand(*width as usize)))
        }
        DataType::Struct(_) => (false, nulls.cloned()),
        _ => return Ok(Arc::clone(array)),
    };
    let every_row = || UInt64Array::from_iter_values(0..array.len() as u64);
    let data = if is_spare { take(array, &every_row(), None)?.to_data() } else { array.to_data() };
    let children = data.child_data().iter().map(|child| {
        let child = without(make_array(child.clone()), hidden.as_ref())?;
        Ok(values_in_use(&child)?.to_data())
    });
    let children = children.collect::<Result<_>>()?;
    Ok(make_array(data.into_builder().child_data(children).build()?))
}

/// `child` with NULL wherever its parent has one.
fn without(child: ArrayRef, parent: Option<&NullBuffer>) -> Result<ArrayRef> {
    match parent.filter(|_| !child.data_type().is_null()) {
        Some(nulls) => Ok(nullif(&child, &BooleanArray::new(!nulls.inner(), None))?),
        None => Ok(child),
    }
}
