//! Training and running a speech model.
