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
        _ if may_meet_an_old_rendezvous(tree, role) => String::new(),
        (Program::Launcher(modules), _) => format!("launcher {}", modules.join(" ")),
        (Program::PythonScript | Program::PythonTool, Role::Rank(_)) if args.auto_preload => "learner".into(),
        (Program::PythonScript | Program::PythonTool, Role::Rank(rank)) if rank.is_certain => {
            format!("rank {}", wanted.join(" "))
        }
        (Program::PythonScript, Role::Rank(_)) => format!("script {}", wanted.join(" ")),
        _ => String::new(),
    }
}

/// A shell may retry its launcher or go on to a second one, and nothing makes it wait for the other pods' shells. A cold
/// start gives the first pod time to close its store. A warm one would join that store, and the job would hang.
fn may_meet_an_old_rendezvous(tree: &ProcessTree, role: &Role) -> bool {
    let has_met_through_its_launcher = role.as_rank().is_some_and(|rank| tree.launch_of(rank.seat).is_some());
    !has_met_through_its_launcher && tree.has_left_a_group_with_other_pods()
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

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::tree::tests::Sketch;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        args: Args,
    }

    fn role_for(pod: &Sketch, pid: i32) -> String {
        let line = "_ --operator=o --kind=k --job=j --job-uid=u --epoch=0 --attempt=0 --preload=torch -- sh";
        let Flags { args } = Flags::parse_from(line.split(' '));
        answer(&pod.0, pid, &args).split(' ').next().unwrap().into()
    }

    /// A shell whose torchrun, with pid 2, has had two ranks of a group of this size.
    fn after_two_ranks_of(size: i32) -> Sketch {
        let mut pod = Sketch::of("sh -c x");
        assert_eq!(role_for(pod.start(1, 2, "python torchrun a.py"), 2), "launcher");
        for (rank, pid) in [(0, 3), (1, 4)] {
            pod.start(2, pid, &format!("RANK={rank} LOCAL_RANK={rank} TRY=0 MAX=1 python a.py"));
            assert_eq!(role_for(&pod, pid), "rank");
            pod.join(pid, rank, size);
        }
        [3, 4].into_iter().for_each(|pid| pod.0.ended(pid));
        pod
    }

    #[test]
    fn a_shells_next_launcher_starts_cold_if_other_pods_took_part_and_its_ranks_start_warm() {
        for (size, expected) in [(2, "launcher"), (4, "")] {
            let mut pod = after_two_ranks_of(size);
            pod.0.ended(2);
            assert_eq!(role_for(pod.start(1, 5, "python torchrun a.py"), 5), expected);
            assert_eq!(role_for(pod.start(5, 6, "RANK=0 LOCAL_RANK=0 TRY=0 MAX=1 python a.py"), 6), "rank");
        }
    }

    #[test]
    fn the_ranks_that_torchrun_restarts_start_warm() {
        let mut pod = after_two_ranks_of(4);
        assert_eq!(role_for(pod.start(2, 5, "RANK=0 LOCAL_RANK=0 TRY=1 MAX=1 python a.py"), 5), "rank");
    }

    #[test]
    fn a_shells_next_script_starts_cold_if_the_last_had_peers() {
        for (size, expected) in [(None, "script"), (Some(1), "script"), (Some(2), "")] {
            let mut pod = Sketch::of("sh -c x");
            pod.start(1, 2, "python a.py");
            size.inspect(|size| _ = pod.join(2, 0, *size));
            pod.0.ended(2);
            assert_eq!(role_for(pod.start(1, 3, "python a.py"), 3), expected, "{size:?}");
        }
    }
}
