//! Decoding as the ids arrive.

use super::Tokenizer;

/// A character takes at most four ids, so older replacement characters are there to stay.
const MOST_HELD: usize = 3;

/// How many ids before the new ones are decoded with them. A tokenizer treats the start of a text
/// differently, as when SentencePiece drops the first space.
const CONTEXT: usize = 8;

/// Turns ids into text one at a time. What it gives adds up to [`Tokenizer::decode`] of them all.
#[derive(Clone, Debug)]
pub struct TextStream {
    tokenizer: Tokenizer,
    ids: Vec<u32>,
    /// How many bytes of the text of `ids` have been given out.
    given: usize,
}

impl TextStream {
    pub(super) fn new(tokenizer: Tokenizer) -> Self {
        Self { tokenizer, ids: Vec::new(), given: 0 }
    }

    /// Takes the next id, and gives the text that no later one can change. That is none while a
    /// character is incomplete.
    pub fn push(&mut self, id: u32) -> String {
        self.ids.push(id);
        let text = self.tokenizer.decode(&self.ids);
        let fresh = text.get(self.given..).unwrap_or_default();
        let tail = fresh.chars().rev().take(MOST_HELD);
        let held = tail.take_while(|&last| last == char::REPLACEMENT_CHARACTER).count();
        let fresh = &fresh[..fresh.len() - held * char::REPLACEMENT_CHARACTER.len_utf8()];
        self.given += fresh.len();
        if held == 0 && self.ids.len() >= 2 * CONTEXT {
            let recent = self.tokenizer.decode(&self.ids[self.ids.len() - CONTEXT..]);
            if !recent.trim().is_empty() {
                self.ids.drain(..self.ids.len() - CONTEXT);
                self.given = recent.len();
            }
        }
        fresh.into()
    }

    /// Gives what was held back, for when no more ids will come.
    pub fn finish(&mut self) -> String {
        let text = self.tokenizer.decode(&std::mem::take(&mut self.ids));
        text.get(std::mem::take(&mut self.given)..).unwrap_or_default().into()
    }
}
