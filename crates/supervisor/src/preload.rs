//! Which modules a Python that is starting should keep imported. `_training_hooks/preload` does the rest.

use crate::Args;
use crate::tree::{Process, ProcessTree, Program, Role};

/// The answer to a `Started` note: a role and the modules, or nothing.
pub(crate) fn answer(tree: &ProcessTree, pid: i32, args: &Args) -> String {
    let wanted = &args.preload;
    let Some((process, role)) =
        tree.get(pid).zip(tree.role(pid)).filter(|_| args.auto_preload || !wanted.is_empty())
    else {
        return String::new();
    };
    match (&process.program, role) {
        (Program::Launcher(modules), _) => format!("launcher {}", modules.join(" ")),
        (Program::PythonScript | Program::PythonTool, Role::Rank(_)) if args.auto_preload => "learner".into(),
        (Program::PythonScript | Program::PythonTool, Role::Rank(rank)) if rank.is_certain => {
            format!("rank {}", wanted.join(" "))
        }
        (Program::PythonScript, Role::Rank(_)) => format!("script {}", wanted.join(" ")),
        _ => String::new(),
    }
}

/// Why a rank was not told to preload. A rank that was told and then starts cold logs the reason itself.
pub(crate) fn obstacle(rank: &Process, is_past_its_start: bool) -> Option<&'static str> {
    match rank.program {
        _ if rank.is_preloaded => None,
        _ if !rank.has_hooks => (is_past_its_start && rank.program.is_python()).then_some(
            "its Python does not load the supervisor's hooks; extend PYTHONPATH instead of replacing it",
        ),
        Program::PythonWorker => Some("multiprocessing has started it"),
        Program::PythonSnippet => Some("it runs with python -c"),
        Program::PythonTool if rank.has_trained() => {
            Some("it is an installed command, and not a script or a module")
        }
        _ => None,
    }
}
