//! Language models: training, generating and exporting.
