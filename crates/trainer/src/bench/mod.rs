//! The infeed against the step: measurements, and what they mean.
