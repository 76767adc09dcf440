//! Enums that users pick by name.

/// Defines an enum with `NAMES`, `name`, `FromStr` and `Display`, from `Variant = "name"` lines.
macro_rules! choice {
    (
        $(#[$meta:meta])*
        pub enum $choice:ident { $($(#[$doc:meta])* $variant:ident = $name:literal,)* }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $choice { $($(#[$doc])* $variant,)* }

        impl $choice {
            /// The name of each choice.
            pub const NAMES: &[&str] = &[$($name),*];

            /// Its name in flags and files.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }

        impl std::str::FromStr for $choice {
            type Err = tpuft_pipeline::Error;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                match text {
                    $($name => Ok(Self::$variant),)*
                    _ => Err(tpuft_pipeline::Error::usage(format!("unknown choice `{text}`"))
                        .with_hint(format!("use one of {}", Self::NAMES.join(", ")))),
                }
            }
        }

        impl std::fmt::Display for $choice {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(self.name())
            }
        }
    };
}
pub(crate) use choice;
