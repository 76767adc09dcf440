//! A connection to a plugin's devices.

use std::sync::Arc;

use super::ffi::{self, Handle};
use super::{Failure, Plugin};

/// What is known of a device, whether it is real or part of a [`super::Topology`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Device {
    /// Unique over all hosts.
    pub id: i32,
    /// The host that it is attached to.
    pub process: usize,
    /// Such as `TPU v5 lite`.
    pub kind: String,
}

impl Device {
    /// # Safety
    /// `device_description` must be a live description from `plugin`.
    pub(super) unsafe fn read(plugin: Plugin, device_description: Handle) -> Result<Self, Failure> {
        let id = ffi::DeviceDescription_Id { device_description, ..Default::default() };
        let host = ffi::DeviceDescription_ProcessIndex { device_description, ..Default::default() };
        let kind = ffi::DeviceDescription_Kind { device_description, ..Default::default() };
        // SAFETY: the caller's promise. The description owns the string.
        unsafe {
            let kind = plugin.call(kind)?;
            Ok(Self {
                id: plugin.call(id)?.id,
                process: plugin.call(host)?.process_index as usize,
                kind: ffi::string(kind.device_kind, kind.device_kind_size),
            })
        }
    }
}

pub(crate) struct Client {
    pub(super) plugin: Plugin,
    pub(super) client: Handle,
    devices: Vec<Device>,
    /// The ids and handles of the devices that this process can use.
    addressable: Vec<(i32, Handle)>,
}

// SAFETY: PJRT's clients and devices are thread-safe.
unsafe impl Send for Client {}
// SAFETY: as above.
unsafe impl Sync for Client {}

impl Client {
    /// On a pod this returns only when every host has called it.
    pub(crate) fn new(
        plugin: Plugin,
        options: &[(&'static str, i64)],
    ) -> Result<Arc<Self>, Failure> {
        let options: Vec<_> = options.iter().map(|&(k, v)| ffi::NamedValue::int(k, v)).collect();
        let args = ffi::Client_Create {
            create_options: options.as_ptr(),
            num_options: options.len(),
            ..Default::default()
        };
        // SAFETY: the options outlive the call.
        let client = unsafe { plugin.call(args) }?.client;
        let mut this = Self { plugin, client, devices: Vec::new(), addressable: Vec::new() };
        // SAFETY: the client is alive, and owns its devices and their descriptions.
        unsafe {
            let list = plugin.call(ffi::Client_Devices { client, ..Default::default() })?;
            for &device in ffi::slice(list.devices, list.num_devices) {
                let args = ffi::Device_GetDescription { device, ..Default::default() };
                let description = Device::read(plugin, plugin.call(args)?.device_description)?;
                let args = ffi::Device_IsAddressable { device, ..Default::default() };
                if plugin.call(args)?.is_addressable {
                    this.addressable.push((description.id, device));
                }
                this.devices.push(description);
            }
        }
        Ok(Arc::new(this))
    }

    /// The platform's name, such as `cpu`, `tpu` or `cuda`, and the version of its software.
    pub(crate) fn platform(&self) -> Result<(String, String), Failure> {
        let name = ffi::Client_PlatformName { client: self.client, ..Default::default() };
        let version = ffi::Client_PlatformVersion { client: self.client, ..Default::default() };
        // SAFETY: the client is alive, and owns both strings.
        unsafe {
            let (name, version) = (self.plugin.call(name)?, self.plugin.call(version)?);
            Ok((
                ffi::string(name.platform_name, name.platform_name_size),
                ffi::string(version.platform_version, version.platform_version_size),
            ))
        }
    }

    /// The devices of every host.
    pub(crate) fn devices(&self) -> &[Device] {
        &self.devices
    }

    pub(crate) fn is_addressable(&self, device: &Device) -> bool {
        self.handle(device).is_ok()
    }

    pub(super) fn handle(&self, device: &Device) -> Result<Handle, Failure> {
        let found = self.addressable.iter().find(|(id, _)| *id == device.id);
        let missing = || Failure::new(format!("device {} is on another host", device.id));
        found.map(|&(_, handle)| handle).ok_or_else(missing)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let args = ffi::Client_Destroy { client: self.client, ..Default::default() };
        // SAFETY: we own the client, and every buffer and executable holds a reference to us.
        let _ = unsafe { self.plugin.call(args) };
    }
}
