//! Language-model caches.
