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
