//! Every command with its paths in a bucket.
