//! What happens to the rows of a [running](super::run) join on their way into the stock join.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, AsArray, RecordBatch, new_null_array};
use arrow::compute::{filter_record_batch, nullif};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::{DataFusionError, JoinSide, JoinType, NullEquality, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::joins::{HashJoinExec, HashJoinExecBuilder};
use datafusion_physical_expr::expressions::Column;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::judge::{Findings, Input, Judge, columns_of_pairs, failures_in, rows_in_doubt};
use super::parts_of;
use super::stored::Stored;
use crate::eval::column::{self, Texts};
use crate::eval::{Failures, of_a_row};
use crate::exec::columns::{batch_of, column, extended};
use crate::exec::join_parts::{
    JoinParts, SIDES, is_inner_side, is_outer_side, is_padded, with_left_columns_first,
};
use crate::exec::operators::lenient::{Doubts, LenientFilter};
use crate::exec::operators::source::Source;
use crate::exec::{ErrorSources, JudgeOptions};
use crate::rewrite::plan::COLUMN_PREFIX;
use crate::rows::Rows;

type Plan = Arc<dyn ExecutionPlan>;

/// What all partitions share while rows come in.
pub(super) struct JoinState {
    /// The pattern for the stock join.
    pub join: Plan,
    pub options: Arc<JudgeOptions>,
    pub schema: SchemaRef,
    /// The type that the stock join runs as.
    pub kind: JoinType,
    /// The first input, if rows can be in doubt or an input can fail whole.
    pub left: Option<Left>,
    pub filter_can_fail: bool,
    pub filters_padded_rows: [bool; 2],
    pub judge: futures::lock::Mutex<Option<Judge>>,
    pub doubts: Arc<Doubts>,
    /// Rows of the output that the stock join will not give.
    pub added: Mutex<Vec<RecordBatch>>,
    pub reservation: MemoryReservation,
}

/// The first input, with its [`Note`]s.
pub(super) struct Left {
    rows: Stored,
    pub has_rows: bool,
    /// Whether any row [might have a partner](JoinState::has_a_key). It is found out only if that matters.
    pub has_a_key: bool,
    is_in_doubt: bool,
    /// The error that it has ended in. It then counts as empty, and the error is raised once the
    /// second input shows a key.
    pub error: Option<Arc<DataFusionError>>,
}

/// A column that is added to an outer side, and by which its rows find their errors on the way out.
#[derive(Clone, Copy)]
pub(super) enum Note {
    /// A row's number among the [`Doubts`], for what turns out while the stock join has the row.
    Numbers,
    /// The errors themselves, for a row that is judged on its way in.
    Errors,
}

impl Note {
    fn field(self) -> FieldRef {
        Arc::new(match self {
            Self::Numbers => Field::new(format!("{COLUMN_PREFIX}_row"), DataType::UInt64, false),
            Self::Errors => {
                Field::new(format!("{COLUMN_PREFIX}_judged"), column::data_type(), true)
            }
        })
    }
}

pub(super) fn is_mark(kind: JoinType) -> bool {
    matches!(kind, JoinType::LeftMark | JoinType::RightMark)
}

impl JoinState {
    /// The columns that are added to the input on `side`.
    pub(super) fn notes(&self, side: usize) -> Vec<Note> {
        let can_doubt = self.options.sources.iter().any(ErrorSources::can_be_in_doubt);
        let needs_numbers = match is_outer_side(self.kind, side) {
            true => side == 0 || self.filter_can_fail,
            // In the filter, a NULL for a number tells a padded row from a pair.
            false => self.filters_padded_rows[side] && self.filter_can_fail,
        };
        let needs_errors = side == 1 && can_doubt && self.keeps_rows_in_place(side);
        [(needs_numbers, Note::Numbers), (needs_errors, Note::Errors)]
            .into_iter()
            .filter_map(|(is_needed, note)| is_needed.then_some(note))
            .collect()
    }

    /// The errors that the [`Note`]s of some rows lead to.
    pub(super) fn noted(&self, notes: &[ArrayRef]) -> Failures {
        Failures::of_columns(notes.iter().map(|note| match note.as_primitive_opt() {
            Some(numbers) => self.doubts.of(numbers),
            None => Arc::clone(note),
        }))
    }

    fn schema_for_the_join(&self, side: usize, schema: &Schema) -> Result<SchemaRef> {
        let mut fields = schema.fields().to_vec();
        if let Some(key) = self.key_to_blank(side)? {
            fields[key] = Arc::new(schema.field(key).clone().with_nullable(true));
        }
        fields.extend(self.notes(side).into_iter().map(Note::field));
        Ok(Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone())))
    }

    /// `batch` with its notes. `judged` are the errors that the judge has found for its rows.
    fn with_notes(
        &self,
        side: usize,
        batch: &RecordBatch,
        judged: &Failures,
        schema: &SchemaRef,
    ) -> Result<RecordBatch> {
        let len = batch.num_rows();
        let notes = self.notes(side).into_iter().map(|note| match note {
            Note::Numbers => self.doubts.numbers(len),
            Note::Errors => judged.to_column(len),
        });
        batch_of(schema, batch.columns().iter().cloned().chain(notes).collect(), len)
    }

    /// Reads the first input whole.
    pub(super) async fn read_left(&self, input: &Plan, context: &Arc<TaskContext>) -> Result<Left> {
        let schema = self.schema_for_the_join(0, &input.schema())?;
        let (is_hashed, reservation) =
            (self.join.is::<HashJoinExec>(), self.reservation.new_empty());
        let mut rows = Stored::new(Arc::clone(&schema), is_hashed, reservation, context);
        let [has_rows, has_a_key, is_in_doubt] = [false; 3].map(AtomicBool::new);
        let prepare = |batch: RecordBatch| {
            has_rows.fetch_or(batch.num_rows() > 0, Relaxed);
            if self.options.sources[1].can_fail_whole && !has_a_key.load(Relaxed) {
                has_a_key.fetch_or(self.has_a_key(0, &batch)?, Relaxed);
            }
            is_in_doubt.fetch_or(!self.failures(0, &batch).is_empty(), Relaxed);
            self.with_notes(0, &batch, &Failures::default(), &schema)
        };
        let error = match rows.read(input, &prepare).await {
            Err(error) if self.options.sources[0].can_fail_whole => {
                Some(Arc::new(of_a_row(error)?))
            }
            read => read.map(|()| None)?,
        };
        let [has_rows, has_a_key, is_in_doubt] =
            [has_rows, has_a_key, is_in_doubt].map(|flag| flag.into_inner() && error.is_none());
        Ok(Left { rows, has_rows, has_a_key, is_in_doubt, error })
    }

    /// Whether a row of `batch`, from the input on `side`, has no NULL that keeps it from every partner.
    fn has_a_key(&self, side: usize, batch: &RecordBatch) -> Result<bool> {
        let parts = parts_of(&self.join)?;
        let strict_keys = (parts.keys(side).skip(parts.null_aware_keys))
            .filter(|_| parts.null_equality == NullEquality::NullEqualsNothing)
            .filter_map(|key| key.downcast_ref().map(Column::index));
        let all = Rows::all(batch.num_rows());
        let with_keys = strict_keys.fold(all, |rows, key| rows.not_null(batch.column(key)));
        Ok(!with_keys.is_empty() || !self.failures(side, batch).is_empty())
    }

    pub(super) fn is_left_in_doubt(&self) -> bool {
        self.left.as_ref().is_some_and(|left| left.is_in_doubt)
    }

    /// The input on `side` as the stock join reads it, batch by batch.
    pub(super) fn source(self: &Arc<Self>, side: usize, input: &Plan) -> Result<Plan> {
        let (state, rows) = (Arc::clone(self), Arc::clone(input));
        let schema = self.schema_for_the_join(side, &input.schema())?;
        Source::over(input, Arc::clone(&schema), move |partition, context| {
            let (state, schema) = (Arc::clone(&state), Arc::clone(&schema));
            if let (0, Some(left)) = (side, &state.left) {
                let batches = left.rows.replay(partition)?;
                return Ok(batches.map(move |batch| state.without_failed_rows(batch?)).boxed());
            }
            let batches = rows.execute(partition, context)?.and_then(move |batch| {
                let (state, schema) = (Arc::clone(&state), Arc::clone(&schema));
                async move {
                    let (in_doubt, judged) = match side {
                        0 => Default::default(),
                        _ => state.judge_batch(&batch).await?,
                    };
                    let batch = state.with_notes(side, &batch, &judged, &schema)?;
                    state.without_rows(side, batch, &in_doubt)
                }
            });
            Ok(batches.boxed())
        })
    }

    /// A `batch` of the first input as the stock join may see it.
    fn without_failed_rows(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let in_doubt = self.failures(0, &batch).among(&Rows::all(batch.num_rows()));
        self.without_rows(0, batch, &in_doubt)
    }

    /// Whether the stock join gives each row on `side` whether it has a partner or not.
    fn keeps_every_row(&self, side: usize) -> bool {
        is_padded(self.kind, 1 - side) || (is_mark(self.kind) && is_outer_side(self.kind, side))
    }

    /// Whether a row in doubt on `side` has to go through the stock join.
    fn keeps_rows_in_place(&self, side: usize) -> bool {
        let is_not_in = matches!(self.kind, JoinType::LeftAnti | JoinType::RightAnti);
        self.keeps_every_row(side) || (is_not_in && is_outer_side(self.kind, side))
    }

    /// A key column on `side` in which a NULL keeps a row from any match. Blanking it is quicker
    /// than filtering the row out.
    fn key_to_blank(&self, side: usize) -> Result<Option<usize>> {
        let (parts, schema) = (parts_of(&self.join)?, self.join.children()[side].schema());
        let ignores_nulls = self.join.is::<HashJoinExec>()
            && parts.null_aware_keys == 0
            && parts.null_equality == NullEquality::NullEqualsNothing;
        let is_flat = |data_type: &DataType| data_type.is_primitive() || data_type.is_string();
        let mut columns = parts.keys(side).filter_map(|key| key.downcast_ref().map(Column::index));
        Ok(columns.find(|&key| ignores_nulls && is_flat(schema.field(key).data_type())))
    }

    /// `batch` with its rows `in_doubt` kept from the stock join, unless they have to come out in their place.
    fn without_rows(
        &self,
        side: usize,
        batch: RecordBatch,
        in_doubt: &Rows,
    ) -> Result<RecordBatch> {
        if in_doubt.is_empty() || self.keeps_rows_in_place(side) {
            return Ok(batch);
        }
        let Some(key) = self.key_to_blank(side)? else {
            let sound = Rows::all(batch.num_rows()).without(in_doubt);
            return Ok(filter_record_batch(&batch, &sound.to_mask())?);
        };
        let (schema, mut columns, len) = batch.into_parts();
        columns[key] = nullif(&columns[key], &in_doubt.to_mask())?;
        batch_of(&schema, columns, len)
    }

    fn failures(&self, side: usize, batch: &RecordBatch) -> Failures {
        failures_in(batch, self.options.sources[side].errors())
    }

    /// Judges a batch of the second input against all of the first. Gives its rows in doubt, and the errors of
    /// those that come out in their place.
    async fn judge_batch(&self, batch: &RecordBatch) -> Result<(Rows, Failures)> {
        let (parts, sources) = (parts_of(&self.join)?, &self.options.sources[1]);
        let Some(left) = &self.left else { return Ok(Default::default()) };
        if let Some(error) = &left.error
            && self.has_a_key(1, batch)?
        {
            return Err(DataFusionError::Shared(Arc::clone(error)));
        }
        if !self.options.sources.iter().any(ErrorSources::can_be_in_doubt) {
            return Ok(Default::default());
        }
        let failures = self.failures(1, batch);
        let in_doubt = rows_in_doubt(batch, 1, &parts, &failures)?;
        if !left.has_rows || (!left.is_in_doubt && in_doubt.is_empty()) {
            return Ok((in_doubt, Failures::default()));
        }
        let right = Input::new(batch.clone(), 1, &parts, sources, failures, in_doubt.clone())?;
        let mut judge = self.judge.lock().await;
        let judge = match &mut *judge {
            Some(judge) => judge,
            none => none.insert(Judge::new(
                &parts,
                Arc::clone(&self.options),
                left.rows.as_one_batch().await?,
            )?),
        };
        let Findings { pairs, failed, outer_rows: [mut of_left, of_right] } =
            judge.judge(&right)?;
        let inputs = [&judge.left, &right];
        let texts = inputs.map(Input::texts);
        let error =
            |side: usize, pair: [u32; 2]| (pair[side] as usize, text_of(&texts, pair, side));
        self.add_rows(inputs, &pairs, None)?;

        if let Some(numbers) = judge.left.batch.columns().last().filter(|_| !of_left.is_empty()) {
            self.doubts.add(numbers, of_left.iter().map(|&pair| error(0, pair)));
        }
        // A row of the first input is added to the output if the stock join may have given it
        // before this doubt was known, or drops it because its own key has failed.
        let is_late = is_padded(self.kind, 1) && !sources.is_unique;
        of_left.retain(|pair| {
            is_late || (!self.keeps_every_row(0) && judge.left.error_at(pair[0]).is_some())
        });
        self.add_rows(inputs, &of_left, Some(0))?;

        if !self.keeps_every_row(1) {
            // Only the row on this side is given, so any partner will do.
            self.add_rows(
                inputs,
                &Vec::from_iter(failed.iter().map(|row| [0, row as u32])),
                Some(1),
            )?;
        }
        let mut judged = right.failures.clone().within(&failed);
        if !of_right.is_empty() {
            let mut errors = column::Builder::new(batch.num_rows());
            errors.extend(of_right.iter().map(|&pair| error(1, pair)));
            judged.add(Failures::of_column(&errors.finish()));
        }
        Ok((in_doubt, judged))
    }

    /// Adds `pairs` to the output, or only their rows on one `side`.
    fn add_rows(&self, inputs: [&Input; 2], pairs: &[[u32; 2]], side: Option<usize>) -> Result<()> {
        if pairs.is_empty() {
            return Ok(());
        }
        let mut columns = columns_of_pairs(inputs, pairs, &self.options.output)?;
        for (column, source) in columns.iter_mut().zip(&self.options.output) {
            if side.is_some_and(|side| source.side != SIDES[side]) {
                *column = new_null_array(column.data_type(), pairs.len());
            }
        }
        let mut errors = column::Builder::new(pairs.len());
        let texts = inputs.map(Input::texts);
        errors
            .extend(pairs.iter().map(|&pair| text_of(&texts, pair, side.unwrap_or(1))).enumerate());
        columns.push(errors.finish());
        let batch = batch_of(&self.schema, columns, pairs.len())?;
        self.reservation.try_grow(batch.get_array_memory_size())?;
        self.added.lock().push(batch);
        Ok(())
    }

    /// The join that runs, and its filter if that can fail.
    pub(super) fn stock_join(
        &self,
        inputs: [Plan; 2],
    ) -> Result<(Plan, Option<Arc<LenientFilter>>)> {
        let mut pattern = Arc::clone(&self.join);
        if let Some(join) = pattern.downcast_ref::<HashJoinExec>() {
            // A dynamic filter would prune the rows that a key in doubt might match.
            let needs_all_rows =
                self.left.as_ref().is_some_and(|left| left.is_in_doubt || left.error.is_some());
            let builder =
                if needs_all_rows { without_dynamic_filter(join) } else { join.builder() };
            pattern = builder.with_fetch(None).build_exec()?;
        }
        let parts = JoinParts { join_type: self.kind, ..parts_of(&pattern)? };
        let outer = Vec::from_iter((0..2).filter(|&side| is_outer_side(self.kind, side)));
        let notes = |side: usize| {
            let first = inputs[side].schema().fields().len() - self.notes(side).len();
            (first..inputs[side].schema().fields().len())
                .map(move |index| ColumnIndex { side: SIDES[side], index })
        };
        let mut output = self.options.output.clone();
        output.extend(outer.iter().flat_map(|&side| notes(side)));
        if let (true, &[side]) = (is_mark(self.kind), &outer[..]) {
            output.extend(
                self.options.sources[side]
                    .errors()
                    .map(|index| ColumnIndex { side: SIDES[side], index }),
            );
            output.push(ColumnIndex { side: JoinSide::None, index: 0 });
        }
        let Some(filter) = parts.filter.filter(|_| self.filter_can_fail) else {
            return Ok((parts.over(inputs, parts.filter.cloned(), Some(&output))?, None));
        };
        let (read, schema) = (filter.column_indices(), filter.schema());
        if self.kind == JoinType::Inner {
            output.extend_from_slice(read);
        }
        let numbers = Vec::from_iter((0..2).filter_map(|side| notes(side).next()));
        let field = Arc::new(Field::clone(&Note::Numbers.field()).with_nullable(true));
        let fields = vec![field; numbers.len()];
        let (sources, schema) = ([read, &numbers].concat(), extended(schema, &fields));
        let filter = with_left_columns_first(JoinFilter::new(
            Arc::clone(filter.expression()),
            sources,
            schema,
        ))?;
        let sources = filter.column_indices();
        let lenient = Arc::new(LenientFilter {
            condition: Arc::clone(filter.expression()),
            passes: !(0..2).any(|side| is_inner_side(self.kind, side)),
            numbers: (0..sources.len())
                .filter(|&i| numbers.contains(&sources[i]))
                .map(|i| column(filter.schema(), i))
                .collect(),
            doubts: Arc::clone(&self.doubts),
            has_failed: Arc::default(),
        });
        let filter = JoinFilter::new(
            Arc::clone(&lenient) as _,
            sources.to_vec(),
            Arc::clone(filter.schema()),
        );
        Ok((parts.over(inputs, Some(filter), Some(&output))?, Some(lenient)))
    }
}

/// A builder for `join` that lacks its dynamic filter. On DataFusion 56, `reset_state` would keep
/// that.
fn without_dynamic_filter(join: &HashJoinExec) -> HashJoinExecBuilder {
    let [left, right] = [join.left(), join.right()].map(Arc::clone);
    let builder = HashJoinExecBuilder::new(left, right, join.on().to_vec(), *join.join_type())
        .with_filter(join.filter().cloned())
        .with_partition_mode(*join.partition_mode())
        .with_null_equality(join.null_equality())
        .with_null_aware(join.null_aware);
    #[cfg(feature = "datafusion-56")]
    let builder = builder.with_null_aware_value_keys(join.null_aware_value_keys);
    builder
}

/// The error of a `pair` in doubt. That of its row on `side` comes first.
fn text_of<'a>(texts: &[Vec<Texts<'a>>; 2], pair: [u32; 2], side: usize) -> &'a str {
    let of = |side: usize| texts[side].iter().find_map(|texts| texts.at(pair[side] as usize));
    of(side).or_else(|| of(1 - side)).unwrap_or_default()
}
