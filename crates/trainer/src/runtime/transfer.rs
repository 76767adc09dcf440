//! Arrays spread over a mesh, and the copies between them and the host.

use std::fmt;

use tpuft_pipeline::{Error, Result};

use super::tile::{self, Region};
use super::{Runtime, failed};
use crate::array::{HostArray, Shape};
use crate::mesh::{Mesh, Sharding};
use crate::pjrt::{Buffer, Download};

/// A global array, of which this host has the tiles on its own devices. It may still be being
/// copied or computed; a failure of that work shows when the array is used.
pub(crate) struct DeviceArray {
    pub(super) shape: Shape,
    pub(super) mesh: Mesh,
    pub(super) sharding: Sharding,
    /// The mesh position of the first buffer.
    pub(super) first: usize,
    pub(super) buffers: Vec<Buffer>,
}

impl Runtime {
    /// Starts copying each local device's tile of `array` to it.
    pub(crate) fn upload(
        &self,
        array: &HostArray,
        mesh: &Mesh,
        sharding: &Sharding,
    ) -> Result<DeviceArray> {
        self.place(array.shape().clone(), mesh, sharding, |region| tile::cut(array, &region))
    }

    /// Like [`Self::upload`] with [`Sharding::batch`], when `rows` is only this host's share,
    /// [`Self::local_rows`], of a batch of `batch_size` rows.
    pub(crate) fn upload_rows(
        &self,
        rows: &HostArray,
        batch_size: usize,
        mesh: &Mesh,
    ) -> Result<DeviceArray> {
        let share = self.local_rows(mesh, batch_size)?;
        let mut shape = rows.shape().clone();
        assert_eq!(shape.dims[0], share.len(), "this host feeds rows {share:?} of {batch_size}");
        shape.dims[0] = batch_size;
        self.place(shape, mesh, &Sharding::batch(), |mut region| {
            region[0] = region[0].start - share.start..region[0].end - share.start;
            tile::cut(rows, &region)
        })
    }

    fn place(
        &self,
        shape: Shape,
        mesh: &Mesh,
        sharding: &Sharding,
        cut: impl Fn(Region) -> HostArray,
    ) -> Result<DeviceArray> {
        let positions = self.local_positions(mesh)?;
        let upload = |position| {
            let tile = cut(sharding.tile(mesh, &shape.dims, position));
            Buffer::upload(&self.0.client, &self.0.devices[position], &tile)
        };
        let buffers = positions.clone().map(upload).collect::<Result<_, _>>();
        let buffers = buffers.map_err(failed("copy an array to the device"))?;
        let sharding = sharding.clone();
        Ok(DeviceArray { shape, mesh: *mesh, sharding, first: positions.start, buffers })
    }
}

impl DeviceArray {
    /// The shape of the whole array.
    pub(crate) fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Waits until every local tile is there.
    pub(crate) fn wait(&self) -> Result<()> {
        self.buffers.iter().try_for_each(Buffer::wait).map_err(failed("finish the device's work"))
    }

    /// Waits for the array and copies it to the host. On a pod, this host must have every tile.
    pub(crate) fn to_host(&self) -> Result<HostArray> {
        let tiles = self.download(self.first)?;
        if tiles.iter().map(|(_, tile)| tile.shape().elements()).sum::<usize>()
            < self.shape.elements()
        {
            return Err(Error::new(format!("cannot read {self:?}: other hosts hold parts of it")));
        }
        Ok(tile::join(&self.shape, &tiles))
    }

    /// Copies to the host the tiles that no earlier host has. Between them, the hosts get every
    /// element exactly once.
    pub(crate) fn own_tiles(&self) -> Result<Vec<(Region, HostArray)>> {
        self.download(0)
    }

    /// Copies each local tile that no position from `from` up to its own also holds.
    fn download(&self, from: usize) -> Result<Vec<(Region, HostArray)>> {
        let fail = failed("get a result from the device");
        let mut seen = std::collections::HashSet::new();
        let mut copies = Vec::new();
        for position in from..self.first + self.buffers.len() {
            let region = self.sharding.tile(&self.mesh, &self.shape.dims, position);
            if seen.insert(region.clone()) && position >= self.first {
                copies
                    .push((region, self.buffers[position - self.first].download().map_err(&fail)?));
            }
        }
        let finish = |(region, copy): (_, Download)| Ok((region, copy.finish().map_err(&fail)?));
        copies.into_iter().map(finish).collect()
    }
}

impl fmt::Debug for DeviceArray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} as {:?} on {}", self.shape, self.sharding, self.mesh)
    }
}
