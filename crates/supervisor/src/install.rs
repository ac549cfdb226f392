//! Fills the volume from which the training container runs the supervisor.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Context;

/// The folder that goes onto `PYTHONPATH`.
pub(crate) const HOOKS: &str = "python";

const PYTHON_FILES: [(&str, &str); 3] = [
    ("sitecustomize.py", include_str!("../python/sitecustomize.py")),
    ("_training_hooks.py", include_str!("../python/_training_hooks.py")),
    ("_training_preload.py", include_str!("../python/_training_preload.py")),
];

pub fn install(home: &Path) -> anyhow::Result<()> {
    let hooks = home.join(HOOKS);
    let copy = || {
        fs::copy(std::env::current_exe()?, home.join("supervisor"))?;
        fs::create_dir_all(&hooks)?;
        // Python caches its compiled files there, under the training container's user.
        fs::set_permissions(&hooks, Permissions::from_mode(0o777))?;
        PYTHON_FILES.iter().try_for_each(|(name, text)| fs::write(hooks.join(name), text))
    };
    copy().with_context(|| format!("cannot install the supervisor in {}", home.display()))
}
