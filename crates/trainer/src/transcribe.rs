//! Audio files to text.
