//! Audio files to log-mel frames.
