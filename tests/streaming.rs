//! The infeed on a slow or faulty store.
