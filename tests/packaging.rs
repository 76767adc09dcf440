//! What is installed: help, completions and the Python module.
