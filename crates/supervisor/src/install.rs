//! Fills the volume from which the training container runs the supervisor.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Context;

/// The folder that goes onto `PYTHONPATH`.
pub(crate) const HOOKS: &str = "python";

macro_rules! embedded {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("../python/", $name)))),*] };
}

const PYTHON_FILES: &[(&str, &str)] = &embedded![
    "sitecustomize.py",
    "_training_hooks/__init__.py",
    "_training_hooks/endings.py",
    "_training_hooks/forwarding.py",
    "_training_hooks/guard.py",
    "_training_hooks/imports.py",
    "_training_hooks/jax.py",
    "_training_hooks/lightning.py",
    "_training_hooks/memory.py",
    "_training_hooks/notes.py",
    "_training_hooks/output.py",
    "_training_hooks/pytorch.py",
    "_training_hooks/variables.py",
    "_training_hooks/preload/__init__.py",
    "_training_hooks/preload/channel.py",
    "_training_hooks/preload/importing.py",
    "_training_hooks/preload/learning.py",
    "_training_hooks/preload/process.py",
    "_training_hooks/preload/stand_in.py",
    "_training_hooks/preload/warm_later.py",
    "_training_hooks/preload/warm_parent.py",
    "_training_hooks/snapshots/__init__.py",
    "_training_hooks/snapshots/files.py",
    "_training_hooks/snapshots/hugging_face.py",
    "_training_hooks/snapshots/lightning.py",
    "_training_hooks/snapshots/obstacle.py",
    "_training_hooks/snapshots/opening.py",
    "_training_hooks/snapshots/peers.py",
    "_training_hooks/snapshots/places.py",
    "_training_hooks/snapshots/plain.py",
    "_training_hooks/snapshots/randomness.py",
    "_training_hooks/snapshots/rounds.py",
    "_training_hooks/snapshots/schedule.py",
    "_training_hooks/snapshots/session.py",
    "_training_hooks/snapshots/shelf.py",
    "_training_hooks/snapshots/staging.py",
    "_training_hooks/snapshots/weights.py",
    "_training_hooks/steps/__init__.py",
    "_training_hooks/steps/clock.py",
    "_training_hooks/steps/device.py",
    "_training_hooks/steps/divergence.py",
    "_training_hooks/steps/loop.py",
    "_training_hooks/steps/saves.py",
    "_training_hooks/steps/sheet.py",
    "_training_hooks/steps/trainers.py",
    "_training_hooks/steps/wrapping.py",
];

pub fn install(home: &Path) -> anyhow::Result<()> {
    let hooks = home.join(HOOKS);
    let copy = || {
        fs::copy(std::env::current_exe()?, home.join("supervisor"))?;
        PYTHON_FILES.iter().try_for_each(|(name, text)| {
            let file = hooks.join(name);
            let folder = file.parent().unwrap_or(&hooks);
            fs::create_dir_all(folder)?;
            // Python writes `__pycache__` there as the training container's user, who may not be ours.
            fs::set_permissions(folder, Permissions::from_mode(0o777))?;
            fs::write(&file, text)
        })
    };
    copy().with_context(|| format!("cannot install the supervisor in {}", home.display()))
}
