//! Declarations of the PJRT calls that we use, under the header's names less the `PJRT_` prefix.
//!
//! A test has the C compiler check every offset, size and slot against the CPU plugin's header.

#![allow(non_camel_case_types)]

use std::ffi::{c_int, c_void};
use std::mem::offset_of;

/// A pointer to an object that the plugin owns.
pub(super) type Handle = *mut c_void;

/// The start of the plugin's function table. The functions follow it, up to `struct_size`.
#[repr(C)]
pub(super) struct Api {
    pub struct_size: usize,
    extension_start: Handle,
    pub pjrt_api_version: Api_Version,
}

/// The arguments of one function in the table.
pub(super) trait Call {
    const NAME: &str;
    const SLOT: usize;
}

pub(super) const RESOURCE_EXHAUSTED: c_int = 8;
pub(super) const IMMUTABLE_UNTIL_TRANSFER_COMPLETES: c_int = 1;
pub(super) const VALUE_STRING: c_int = 0;
pub(super) const VALUE_INT64: c_int = 1;
pub(super) const VALUE_FLOAT: c_int = 3;
pub(super) const TYPE_PRED: c_int = 1;
pub(super) const TYPE_S32: c_int = 4;
pub(super) const TYPE_U32: c_int = 8;
pub(super) const TYPE_F32: c_int = 11;
pub(super) const TYPE_F64: c_int = 12;
pub(super) const TYPE_BF16: c_int = 13;

#[repr(C)]
pub(super) union Value {
    pub int64: i64,
    pub string: *const u8,
    pub float: f32,
}

/// Declares structs that start with `struct_size` and `extension_start`. `Name = SLOT` marks the
/// arguments of a function, and `field as "name"` gives a C name that Rust cannot use.
macro_rules! structs {
    ($($name:ident $(= $slot:literal)? { $($field:ident $(as $c:literal)?: $type:ty),* $(,)? })*) => {
        $(
            #[repr(C)]
            pub(super) struct $name {
                pub struct_size: usize,
                pub extension_start: Handle,
                $(pub $field: $type,)*
            }

            impl $name {
                /// Runs to the end of the last field, without trailing padding.
                const SIZE: usize = {
                    let ends = [16, $(offset_of!(Self, $field) + size_of::<$type>()),*];
                    ends[ends.len() - 1]
                };
            }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: the fields are numbers, raw pointers and optional functions, and
                    // zero is a valid value of each.
                    Self { struct_size: Self::SIZE, ..unsafe { std::mem::zeroed() } }
                }
            }

            $(impl Call for $name {
                const NAME: &str = stringify!($name);
                const SLOT: usize = $slot;
            })?
        )*

        #[cfg(test)]
        pub(super) fn declarations() -> Vec<tests::Declaration> {
            vec![$(tests::Declaration {
                name: stringify!($name),
                slot: None$(.or(Some($slot)))?,
                size: $name::SIZE,
                fields: vec![$((
                    [$($c,)? stringify!($field)][0],
                    offset_of!($name, $field),
                    size_of::<$type>(),
                )),*],
            }),*]
        }
    };
}

structs! {
    Api_Version { major_version: c_int, minor_version: c_int }
    NamedValue {
        name: *const u8, name_size: usize, kind as "type": c_int, value as "int64_value": Value,
        value_size: usize,
    }
    Program { code: *const u8, code_size: usize, format: *const u8, format_size: usize }
    Buffer_MemoryLayout_Tiled {
        minor_to_major: *const i64, minor_to_major_size: usize, tile_dims: *const i64,
        tile_dim_sizes: *const usize, num_tiles: usize,
    }
    Buffer_MemoryLayout { tiled: Buffer_MemoryLayout_Tiled, kind as "type": c_int }
    ExecuteOptions {
        send_callbacks: Handle, recv_callbacks: Handle, num_send_ops: usize, num_recv_ops: usize,
        launch_id: c_int, non_donatable_input_indices: *const i64,
        num_non_donatable_input_indices: usize, context: Handle, call_location: *const u8,
        num_tasks: usize, task_ids: *mut c_int, incarnation_ids: *mut i64,
    }

    Error_Destroy = 0 { error: Handle }
    Error_Message = 1 { error: Handle, message: *const u8, message_size: usize }
    Error_GetCode = 2 { error: Handle, code: c_int }
    Plugin_Initialize = 3 {}
    Event_Destroy = 5 { event: Handle }
    Event_Await = 8 { event: Handle }
    Event_OnReady = 9 {
        event: Handle, callback: Option<unsafe extern "C" fn(Handle, *mut c_void)>,
        user_arg: *mut c_void,
    }

    Client_Create = 10 {
        create_options: *const NamedValue, num_options: usize, kv_get_callback: Handle,
        kv_get_user_arg: Handle, kv_put_callback: Handle, kv_put_user_arg: Handle, client: Handle,
        kv_try_get_callback: Handle, kv_try_get_user_arg: Handle,
    }
    Client_Destroy = 11 { client: Handle }
    Client_PlatformName = 12 { client: Handle, platform_name: *const u8, platform_name_size: usize }
    Client_PlatformVersion = 14 {
        client: Handle, platform_version: *const u8, platform_version_size: usize,
    }
    Client_Devices = 15 { client: Handle, devices: *const Handle, num_devices: usize }
    Client_Compile = 20 {
        client: Handle, program: *const Program, compile_options: *const u8,
        compile_options_size: usize, executable: Handle,
    }
    Client_BufferFromHostBuffer = 22 {
        client: Handle, data: *const u8, kind as "type": c_int, dims: *const i64, num_dims: usize,
        byte_strides: *const i64, num_byte_strides: usize, host_buffer_semantics: c_int,
        device: Handle, memory: Handle, device_layout: Handle, done_with_host_buffer: Handle,
        buffer: Handle,
    }

    DeviceDescription_Id = 23 { device_description: Handle, id: c_int }
    DeviceDescription_ProcessIndex = 24 { device_description: Handle, process_index: c_int }
    DeviceDescription_Kind = 26 {
        device_description: Handle, device_kind: *const u8, device_kind_size: usize,
    }
    Device_GetDescription = 29 { device: Handle, device_description: Handle }
    Device_IsAddressable = 30 { device: Handle, is_addressable: bool }

    Executable_Destroy = 40 { executable: Handle }
    Executable_NumOutputs = 44 { executable: Handle, num_outputs: usize }
    Executable_GetCostAnalysis = 46 {
        executable: Handle, num_properties: usize, properties: *const NamedValue,
    }
    Executable_Serialize = 49 {
        executable: Handle, serialized_bytes: *const u8, serialized_bytes_size: usize,
        serialized_executable: Handle,
        serialized_executable_deleter: Option<unsafe extern "C" fn(Handle)>,
    }
    Executable_GetCompiledMemoryStats = 96 {
        executable: Handle, generated_code_size_in_bytes: i64, argument_size_in_bytes: i64,
        output_size_in_bytes: i64, alias_size_in_bytes: i64, temp_size_in_bytes: i64,
        host_generated_code_size_in_bytes: i64, host_argument_size_in_bytes: i64,
        host_output_size_in_bytes: i64, host_alias_size_in_bytes: i64,
        host_temp_size_in_bytes: i64, peak_memory_in_bytes: i64,
    }
    Executable_DeserializeAndLoad = 56 {
        client: Handle, serialized_executable: *const u8, serialized_executable_size: usize,
        loaded_executable: Handle, overridden_serialized_compile_options: *const u8,
        overridden_serialized_compile_options_size: usize,
    }
    LoadedExecutable_Destroy = 50 { executable: Handle }
    LoadedExecutable_GetExecutable = 51 { loaded_executable: Handle, executable: Handle }
    LoadedExecutable_AddressableDevices = 52 {
        executable: Handle, addressable_devices: *const Handle, num_addressable_devices: usize,
    }
    LoadedExecutable_Execute = 55 {
        executable: Handle, options: *mut ExecuteOptions, argument_lists: *const *const Handle,
        num_devices: usize, num_args: usize, output_lists: *const *mut Handle,
        device_complete_events: *mut Handle, execute_device: Handle,
    }

    Buffer_Destroy = 58 { buffer: Handle }
    Buffer_ElementType = 59 { buffer: Handle, kind as "type": c_int }
    Buffer_Dimensions = 60 { buffer: Handle, dims: *const i64, num_dims: usize }
    Buffer_ToHostBuffer = 70 {
        src: Handle, host_layout: *mut Buffer_MemoryLayout, dst: *mut u8, dst_size: usize,
        event: Handle,
    }
    Buffer_ReadyEvent = 72 { buffer: Handle, event: Handle }

    TopologyDescription_Create = 82 {
        topology_name: *const u8, topology_name_size: usize, create_options: *const NamedValue,
        num_options: usize, topology: Handle,
    }
    TopologyDescription_Destroy = 83 { topology: Handle }
    TopologyDescription_GetDeviceDescriptions = 86 {
        topology: Handle, descriptions: *const Handle, num_descriptions: usize,
    }
    Compile = 89 {
        topology: Handle, program: *const Program, compile_options: *const u8,
        compile_options_size: usize, client: Handle, executable: Handle,
    }
}

impl Program {
    /// Points at `text`, which must outlive the call that gets it.
    pub(super) fn mlir(text: &str) -> Self {
        const FORMAT: &str = "mlir";
        let (code, format) = (text.as_ptr(), FORMAT.as_ptr());
        Self { code, code_size: text.len(), format, format_size: FORMAT.len(), ..Self::default() }
    }
}

impl NamedValue {
    pub(super) fn int(name: &'static str, value: i64) -> Self {
        Self::new(name, VALUE_INT64, Value { int64: value }, 1)
    }

    pub(super) fn string(name: &'static str, value: &'static str) -> Self {
        Self::new(name, VALUE_STRING, Value { string: value.as_ptr() }, value.len())
    }

    fn new(name: &'static str, kind: c_int, value: Value, value_size: usize) -> Self {
        let (name, name_size) = (name.as_ptr(), name.len());
        Self { name, name_size, kind, value, value_size, ..Self::default() }
    }
}

/// Borrows an array that the plugin returned, which may be null when it is empty.
///
/// # Safety
/// `start` must point at `len` values that stay unchanged for `'a`.
pub(super) unsafe fn slice<'a, T>(start: *const T, len: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } }
}

/// Copies a string that the plugin returned.
///
/// # Safety
/// `start` must point at `len` bytes.
pub(super) unsafe fn string(start: *const u8, len: usize) -> String {
    // SAFETY: the caller's promise.
    String::from_utf8_lossy(unsafe { slice(start, len) }).into_owned()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::runtime::test_plugins;

    pub(in crate::pjrt) struct Declaration {
        pub name: &'static str,
        pub slot: Option<usize>,
        pub size: usize,
        /// Name, offset and size.
        pub fields: Vec<(&'static str, usize, usize)>,
    }

    #[test]
    fn declarations_match_the_header() {
        let mut facts = vec![
            ("offsetof(PJRT_Api, pjrt_api_version)".to_owned(), offset_of!(Api, pjrt_api_version)),
            ("PJRT_Buffer_MemoryLayout_Type_Tiled".to_owned(), 0),
        ];
        let constants = [
            ("Error_Code_RESOURCE_EXHAUSTED", RESOURCE_EXHAUSTED),
            (
                "HostBufferSemantics_kImmutableUntilTransferCompletes",
                IMMUTABLE_UNTIL_TRANSFER_COMPLETES,
            ),
            ("NamedValue_kInt64", VALUE_INT64),
            ("NamedValue_kString", VALUE_STRING),
            ("NamedValue_kFloat", VALUE_FLOAT),
            ("Buffer_Type_PRED", TYPE_PRED),
            ("Buffer_Type_S32", TYPE_S32),
            ("Buffer_Type_U32", TYPE_U32),
            ("Buffer_Type_F32", TYPE_F32),
            ("Buffer_Type_F64", TYPE_F64),
            ("Buffer_Type_BF16", TYPE_BF16),
        ];
        facts.extend(constants.map(|(name, value)| (format!("PJRT_{name}"), value as usize)));
        for Declaration { name, slot, size, fields } in declarations() {
            let c_type = format!("PJRT_{name}{}", if slot.is_some() { "_Args" } else { "" });
            facts.push((format!("{c_type}_STRUCT_SIZE"), size));
            if let Some(slot) = slot {
                let offset = size_of::<Api>() + slot * size_of::<Handle>();
                facts.push((format!("offsetof(PJRT_Api, PJRT_{name})"), offset));
            }
            for (field, offset, size) in fields {
                facts.push((format!("offsetof({c_type}, {field})"), offset));
                facts.push((format!("sizeof((({c_type}*)0)->{field})"), size));
            }
        }
        let check = |(fact, value): &(_, _)| format!("_Static_assert({fact} == {value}, \"\");\n");
        let folder = tempfile::tempdir().unwrap();
        let source = folder.path().join("layout.c");
        std::fs::write(&source, facts.iter().map(check).collect::<String>()).unwrap();
        let header = test_plugins::cpu().with_file_name("pjrt_c_api.h");
        let mut cc = Command::new("cc");
        let output =
            cc.args(["-fsyntax-only", "-include"]).args([header, source]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
