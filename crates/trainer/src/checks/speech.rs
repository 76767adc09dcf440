//! Tests of the speech model against its references.
