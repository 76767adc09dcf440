//! Speech caches.
