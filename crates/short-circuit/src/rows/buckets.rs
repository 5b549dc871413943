//! Items sorted into numbered buckets, in one allocation.

#[derive(Debug)]
pub(crate) struct Buckets<T> {
    /// Where each bucket begins in `items`, and where the last one ends.
    starts: Vec<u32>,
    items: Vec<T>,
}

impl<T: Copy + Default> Buckets<T> {
    /// Each item comes with its bucket, which is below `count`. A bucket keeps its items' order.
    pub(crate) fn new(count: usize, items: impl Iterator<Item = (usize, T)> + Clone) -> Self {
        let mut starts = vec![0_u32; count + 2];
        items.clone().for_each(|(bucket, _)| starts[bucket + 2] += 1);
        (2..starts.len()).for_each(|bucket| starts[bucket] += starts[bucket - 1]);
        let mut sorted = vec![T::default(); starts[count + 1] as usize];
        for (bucket, item) in items {
            sorted[starts[bucket + 1] as usize] = item;
            starts[bucket + 1] += 1;
        }
        Self { starts, items: sorted }
    }

    #[inline]
    pub(crate) fn of(&self, bucket: usize) -> &[T] {
        &self.items[self.starts[bucket] as usize..self.starts[bucket + 1] as usize]
    }
}
