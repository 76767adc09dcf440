//! Writing text from prompts.
