//! XLA's `CompileOptionsProto`, as far as we fill it in.

use std::collections::BTreeMap;

use prost::Message;

/// How to compile: one SPMD program, partitioned by Shardy over the given devices.
#[derive(Clone, Message)]
pub(crate) struct CompileOptions {
    #[prost(bool, tag = "2")]
    parameter_is_tupled_arguments: bool,
    #[prost(message, optional, tag = "3")]
    build: Option<BuildOptions>,
    #[prost(btree_map = "string, message", tag = "7")]
    flags: BTreeMap<String, Flag>,
}

impl CompileOptions {
    /// Partition `i` runs on the device whose id is the `i`th.
    pub(crate) fn spmd(device_ids: impl IntoIterator<Item = i32>) -> Self {
        let partition = |id: i32| Partition { replica_device_ids: vec![id.into()] };
        let partitions: Vec<_> = device_ids.into_iter().map(partition).collect();
        let build = BuildOptions {
            device_ordinal: -1,
            num_replicas: 1,
            num_partitions: partitions.len() as i64,
            use_spmd_partitioning: true,
            device_assignment: Some(Assignment {
                replica_count: 1,
                computation_count: partitions.len() as i32,
                partitions,
            }),
            use_shardy_partitioner: true,
        };
        Self { parameter_is_tupled_arguments: false, build: Some(build), flags: BTreeMap::new() }
    }

    /// Has the compiler see one tuple in place of the arguments. A run passes them as ever.
    pub(crate) fn tupled(self, parameter_is_tupled_arguments: bool) -> Self {
        Self { parameter_is_tupled_arguments, ..self }
    }

    /// Sets one of the flags that `XLA_FLAGS` takes, for this compilation alone.
    pub(crate) fn with_flag(mut self, name: &str, value: &str) -> Self {
        self.flags.insert(name.into(), Flag { text: Some(value.into()) });
        self
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        self.encode_to_vec()
    }
}

#[derive(Clone, Message)]
struct BuildOptions {
    #[prost(int64, tag = "1")]
    device_ordinal: i64,
    #[prost(int64, tag = "4")]
    num_replicas: i64,
    #[prost(int64, tag = "5")]
    num_partitions: i64,
    #[prost(bool, tag = "6")]
    use_spmd_partitioning: bool,
    #[prost(message, optional, tag = "9")]
    device_assignment: Option<Assignment>,
    #[prost(bool, tag = "19")]
    use_shardy_partitioner: bool,
}

#[derive(Clone, Message)]
struct Assignment {
    #[prost(int32, tag = "1")]
    replica_count: i32,
    #[prost(int32, tag = "2")]
    computation_count: i32,
    #[prost(message, repeated, tag = "3")]
    partitions: Vec<Partition>,
}

#[derive(Clone, Message)]
struct Partition {
    #[prost(int64, repeated, tag = "1")]
    replica_device_ids: Vec<i64>,
}

#[derive(Clone, PartialEq, Message)]
struct Flag {
    #[prost(string, optional, tag = "1")]
    text: Option<String>,
}
