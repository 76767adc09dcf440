//! Caches built by separate workers.
