//! An array on one device, and the copies to and from it.

use std::ffi::c_int;
use std::sync::Arc;

use super::ffi::{self, Handle};
use super::plugin::Event;
use super::{Client, Device, Failure};
use crate::array::{DType, HostArray, Shape};

const TYPES: [(DType, c_int); 6] = [
    (DType::Bool, ffi::TYPE_PRED),
    (DType::I32, ffi::TYPE_S32),
    (DType::U32, ffi::TYPE_U32),
    (DType::BF16, ffi::TYPE_BF16),
    (DType::F32, ffi::TYPE_F32),
    (DType::F64, ffi::TYPE_F64),
];

/// Its contents may still be on their way. Dropping it never disturbs work that uses it.
pub(crate) struct Buffer {
    pub(super) client: Arc<Client>,
    pub(super) buffer: Handle,
}

// SAFETY: PJRT's buffers are thread-safe.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// Starts a copy to `device`. The copy shares the array's bytes until it is done.
    pub(crate) fn upload(
        client: &Arc<Client>,
        device: &Device,
        array: &HostArray,
    ) -> Result<Self, Failure> {
        let Shape { dtype, dims } = array.shape();
        let kind = TYPES.iter().find(|(known, _)| known == dtype).expect("every type is listed").1;
        let dims: Vec<i64> = dims.iter().map(|&size| size as i64).collect();
        let bytes = array.bytes().clone();
        let args = ffi::Client_BufferFromHostBuffer {
            client: client.client,
            data: bytes.as_ptr(),
            kind,
            dims: dims.as_ptr(),
            num_dims: dims.len(),
            host_buffer_semantics: ffi::IMMUTABLE_UNTIL_TRANSFER_COMPLETES,
            device: client.handle(device)?,
            ..Default::default()
        };
        // SAFETY: a host array's bytes fill its shape and never change, and `hold` keeps them
        // alive until the plugin is done with them. The buffer and the event are ours.
        unsafe {
            let done = client.plugin.call(args)?;
            let buffer = Self { client: client.clone(), buffer: done.buffer };
            Event::new(client.plugin, done.done_with_host_buffer).hold(bytes)?;
            Ok(buffer)
        }
    }

    pub(crate) fn shape(&self) -> Result<Shape, Failure> {
        let (plugin, buffer) = (self.client.plugin, self.buffer);
        // SAFETY: the buffer is alive, and owns its dimensions.
        let (kind, dims) = unsafe {
            let kind = plugin.call(ffi::Buffer_ElementType { buffer, ..Default::default() })?.kind;
            let dims = plugin.call(ffi::Buffer_Dimensions { buffer, ..Default::default() })?;
            (kind, ffi::slice(dims.dims, dims.num_dims))
        };
        let Some(&(dtype, _)) = TYPES.iter().find(|(_, known)| *known == kind) else {
            return Err(Failure::new(format!("a buffer has the unsupported element type {kind}")));
        };
        Ok(Shape { dtype, dims: dims.iter().map(|&size| size as usize).collect() })
    }

    /// Waits for the contents, and gives the error of whatever failed to make them.
    pub(crate) fn wait(&self) -> Result<(), Failure> {
        let plugin = self.client.plugin;
        let args = ffi::Buffer_ReadyEvent { buffer: self.buffer, ..Default::default() };
        // SAFETY: the buffer is alive, and the event is ours.
        unsafe { Event::new(plugin, plugin.call(args)?.event) }.wait()
    }

    /// Starts a copy to the host.
    pub(crate) fn download(&self) -> Result<Download<'_>, Failure> {
        let shape = self.shape()?;
        // Unless told otherwise, a TPU hands back its own order of dimensions.
        let row_major: Vec<i64> = (0..shape.dims.len() as i64).rev().collect();
        let tiled = ffi::Buffer_MemoryLayout_Tiled {
            minor_to_major: row_major.as_ptr(),
            minor_to_major_size: row_major.len(),
            ..Default::default()
        };
        let mut layout = ffi::Buffer_MemoryLayout { tiled, ..Default::default() };
        let mut bytes = vec![0; shape.bytes()];
        let args = ffi::Buffer_ToHostBuffer {
            src: self.buffer,
            host_layout: &raw mut layout,
            dst: bytes.as_mut_ptr(),
            dst_size: bytes.len(),
            ..Default::default()
        };
        let plugin = self.client.plugin;
        // SAFETY: the layout outlives the call, and `Download` neither reads nor frees the bytes
        // before the event, which is ours.
        let event = unsafe { Event::new(plugin, plugin.call(args)?.event) };
        Ok(Download { _source: self, event: Some(event), shape, bytes })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let args = ffi::Buffer_Destroy { buffer: self.buffer, ..Default::default() };
        // SAFETY: we own the buffer.
        let _ = unsafe { self.client.plugin.call(args) };
    }
}

/// A copy to the host that is under way.
pub(crate) struct Download<'a> {
    _source: &'a Buffer,
    event: Option<Event>,
    shape: Shape,
    bytes: Vec<u8>,
}

impl Download<'_> {
    pub(crate) fn finish(mut self) -> Result<HostArray, Failure> {
        self.event.take().map_or(Ok(()), Event::wait)?;
        Ok(HostArray::from_bytes(self.shape.clone(), std::mem::take(&mut self.bytes).into()))
    }
}

impl Drop for Download<'_> {
    fn drop(&mut self) {
        // The device may still be writing to `bytes`.
        let _ = self.event.take().map(Event::wait);
    }
}
