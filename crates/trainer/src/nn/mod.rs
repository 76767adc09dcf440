//! The layers that models are written from.

mod attention;
mod init;
mod layers;
mod loss;
mod random;
mod scope;

pub(crate) use attention::{
    Attended, Cached, KeysAndValues, attend, attend_causally, causal, same_segment,
};
pub(crate) use init::Init;
pub(crate) use layers::{
    ADAPTERS, Activation, Orientation, dense, embed, layer_norm, linear, rms_norm,
};
pub(crate) use loss::{Loss, cross_entropy, cross_entropy_by_table};
pub(crate) use random::{Keys, row_keys};
pub(crate) use scope::{Dropout, Mode, Parameter, Scope};
pub use scope::{Precision, Remat};
