//! `bench`, `report` and `--trace`.
