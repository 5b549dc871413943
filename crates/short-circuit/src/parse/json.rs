//! One walk of a JSON document for many paths, as with Spark's trie of paths.
//!
//! It takes the steps of `datafusion-functions-json`, with the same parser: the first of equal keys counts, and
//! nothing after it has to be well formed. It only finds a value's text. The user's function then reads that.

use std::ops::Range;

use datafusion::common::HashMap;
use jiter::{Jiter, Peek};

use super::{DONE, Spans};

/// The keys that are wanted, as a tree. Its first node is the document.
#[derive(Debug)]
pub(crate) struct Paths(Vec<Node>);

#[derive(Debug, Default)]
struct Node {
    parent: usize,
    children: HashMap<String, usize>,
    /// For each [`signature`], whether a child has it. Most keys of a document are not wanted.
    signatures: [u64; 16],
}

impl Default for Paths {
    fn default() -> Self {
        Self(vec![Node::default()])
    }
}

impl Paths {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// The node at the end of `keys`.
    pub(super) fn add(&mut self, keys: &[String]) -> usize {
        keys.iter().fold(0, |parent, key| {
            let (next, (word, bit)) = (self.0.len(), signature(key));
            self.0[parent].signatures[word] |= bit;
            let child = *self.0[parent].children.entry(key.clone()).or_insert(next);
            self.0.extend((child == next).then(|| Node { parent, ..Node::default() }));
            child
        })
    }

    /// Where `document` has the value of `node`. It notes the other wanted values that it passes on the way.
    pub(super) fn find(
        &self,
        node: usize,
        document: &str,
        row: usize,
        spans: &mut Spans,
    ) -> Option<Range<usize>> {
        if node == 0 {
            return Some(0..document.len());
        }
        let parent = self.0[node].parent;
        if spans.get(node, row).is_none() && *spans.cursor(parent, row) != DONE {
            let object = self.find(parent, document, row, spans);
            let reached =
                object.and_then(|object| self.walk_to(node, document, object, row, spans));
            *spans.cursor(parent, row) = reached.map_or(DONE, |end| end as u32);
        }
        spans.get(node, row)
    }

    /// Goes on through `object` to the end of the value of `wanted`. `None` if the object ends or breaks first.
    fn walk_to(
        &self,
        wanted: usize,
        document: &str,
        object: Range<usize>,
        row: usize,
        spans: &mut Spans,
    ) -> Option<usize> {
        let parent = self.0[wanted].parent;
        let cursor = *spans.cursor(parent, row) as usize;
        let from = cursor.max(object.start);
        let mut parser = Jiter::new(&document.as_bytes()[from..object.end]);
        let mut key = match cursor {
            0 if parser.peek().ok()? == Peek::Object => parser.known_object(),
            0 => return None,
            _ => parser.next_key(),
        };
        loop {
            let child =
                self.0[parent].child(key.ok()??).filter(|&child| spans.get(child, row).is_none());
            let peek = parser.peek().ok()?;
            let start = from + parser.current_index();
            let end = parser.known_skip(peek).ok().map(|()| from + parser.current_index());
            if let Some(child) = child {
                // The beginning of a broken value may still have what is looked for in it.
                spans.set(child, row, start..end.unwrap_or(object.end));
            }
            if child == Some(wanted) || end.is_none() {
                return end;
            }
            key = parser.next_key();
        }
    }
}

impl Node {
    #[inline]
    fn child(&self, key: &str) -> Option<usize> {
        let (word, bit) = signature(key);
        (self.signatures[word] & bit != 0).then(|| self.children.get(key).copied())?
    }
}

/// A word and a bit of [`Node::signatures`], by the length and the outermost bytes of `key`.
#[inline]
fn signature(key: &str) -> (usize, u64) {
    let [first, last] =
        [key.as_bytes().first(), key.as_bytes().last()].map(|byte| byte.copied().unwrap_or(0));
    (key.len() % 16, 1 << (first.wrapping_mul(5).wrapping_add(last) % 64))
}
