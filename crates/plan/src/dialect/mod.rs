//! Between a stored job and the model. Each API version is one dialect.

pub(crate) mod v1;
pub(crate) mod v2beta1;
