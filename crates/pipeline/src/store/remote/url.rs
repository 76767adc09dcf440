//! The name of something in a bucket.

use std::fmt;

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Service {
    Gcs,
    S3,
}

/// A bucket and a key, taken as typed: nothing is percent-decoded.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::store) struct Url {
    pub(super) service: Service,
    pub(super) bucket: String,
    /// Has no slash at either end, and is empty for the whole bucket.
    pub(super) key: String,
}

impl Url {
    /// Reads `SCHEME://REST`.
    pub(in crate::store) fn parse(scheme: &str, rest: &str) -> Result<Self> {
        let service = match scheme {
            "gs" => Service::Gcs,
            "s3" => Service::S3,
            _ => {
                return Err(Error::usage(format!("tpuft cannot open {scheme}:// locations"))
                    .with_hint("name a local path, or a gs://, s3:// or file:// URL"));
            }
        };
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        if !bucket.starts_with(char::is_alphanumeric) || !bucket.chars().all(is_allowed) {
            return Err(Error::usage(format!("`{bucket}` is not the name of a bucket"))
                .with_hint(format!("write {scheme}://BUCKET/PATH")));
        }
        Ok(Self { service, bucket: bucket.into(), key: String::new() }.join(key))
    }

    /// Resolves `.` and `..` as a file system does, so that relative paths in files work.
    pub(in crate::store) fn join(&self, name: &str) -> Self {
        let mut parts = Vec::new();
        for part in self.key.split('/').chain(name.split('/')) {
            match part {
                "" | "." => {}
                ".." => drop(parts.pop()),
                _ => parts.push(part),
            }
        }
        Self { service: self.service, bucket: self.bucket.clone(), key: parts.join("/") }
    }

    pub(in crate::store) fn name(&self) -> &str {
        self.key.rsplit('/').next().unwrap_or_default()
    }

    pub(super) fn root(&self) -> Self {
        Self { key: String::new(), ..self.clone() }
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.service == Service::Gcs { "gs" } else { "s3" };
        let slash = if self.key.is_empty() { "" } else { "/" };
        write!(f, "{scheme}://{}{slash}{}", self.bucket, self.key)
    }
}

#[cfg(test)]
mod tests {
    use crate::store::Location;

    #[test]
    fn names_are_normalised_and_kept_as_typed() {
        let parse = |text| Location::parse(text).unwrap();
        assert_eq!(parse("gs://b/runs//a b%20#1/").to_string(), "gs://b/runs/a b%20#1");
        assert_eq!(parse("s3://b/lists").join("../wav/./1.wav"), parse("s3://b/wav/1.wav"));
        assert_eq!(parse("gs://b/").join("x/y").name(), "y");
        for wrong in ["gs://", "gs:///x", "gs://../x", "s3://a?b/c", "ftp://b/x"] {
            assert!(Location::parse(wrong).unwrap_err().is_usage(), "{wrong}");
        }
    }
}
