//! Settings of the whole process that plugins depend on.

use std::env;

/// Sets each variable that the user has not. Plugins take these settings in no other way.
///
/// Call it once, before the first plugin is loaded.
pub(crate) fn set_default_variables(variables: &[(&str, &str)]) {
    for (name, value) in variables {
        if env::var_os(name).is_none() {
            // SAFETY: Rust code reads the environment under the standard library's lock. Plugins
            // read it without one, from threads of their own, and none has been loaded yet.
            unsafe { env::set_var(name, value) };
        }
    }
}

/// Makes the C allocator reuse large blocks rather than hand them back to the kernel.
///
/// The CPU plugin allocates its scratch memory, often gigabytes, anew for every run, and would
/// fault each page of it in again. Only the main arena can hold blocks of that size, so call this
/// before the plugin starts its threads.
pub(crate) fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (setting, value) in
        [(libc::M_ARENA_MAX, 1), (libc::M_MMAP_MAX, 0), (libc::M_TRIM_THRESHOLD, -1)]
    {
        // SAFETY: these settings change only where later allocations are placed.
        unsafe { libc::mallopt(setting, value) };
    }
}
