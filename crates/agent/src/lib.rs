//! What runs inside job pods.
