//! Process trees as the usual launchers make them.

use proptest::prelude::*;

use super::*;

/// The command has pid 1. A process is a line such as `RANK=0 python a.py`, and inherits its parent's variables.
pub(crate) struct Sketch(pub(crate) ProcessTree);

impl Sketch {
    pub(crate) fn of(command: &str) -> Sketch {
        let mut sketch = Sketch(ProcessTree::new(1));
        sketch.start(0, 1, command);
        sketch
    }

    pub(crate) fn start(&mut self, parent: i32, pid: i32, line: &str) -> &mut Sketch {
        let mut variables = self.0.get(parent).map(|it| it.own_variables).unwrap_or_default();
        let mut words = line.split(' ').peekable();
        while let Some((name, value)) = words.peek().and_then(|word| word.split_once('=')) {
            variables.set(
                &name
                    .replace("TRY", "TORCHELASTIC_RESTART_COUNT")
                    .replace("MAX", "TORCHELASTIC_MAX_RESTARTS"),
                value,
            );
            words.next();
        }
        let words = Vec::from_iter(words.map(|word| word.replace('·', " ")));
        let is_python = words[0] == "python";
        self.0.saw(Sighting { pid, parent, words, variables, is_fork: false });
        if is_python { self.did(pid, Deed::LoadedHooks) } else { self }
    }

    pub(crate) fn fork(&mut self, parent: i32, pid: i32) -> &mut Sketch {
        let variables = self.0.get(parent).unwrap().variables;
        self.0.saw(Sighting {
            pid,
            parent,
            words: vec!["python".into(), "a.py".into()],
            variables,
            is_fork: true,
        });
        self
    }

    pub(crate) fn did(&mut self, pid: i32, deed: Deed) -> &mut Sketch {
        self.0.did(pid, deed);
        self
    }

    pub(crate) fn join(&mut self, pid: i32, rank: i32, size: i32) -> &mut Sketch {
        let membership = Membership { rank: Some(rank), size: Some(size) };
        self.did(pid, Deed::BeganToJoin(membership)).did(pid, Deed::Joined(membership))
    }

    /// `warm` is the pid of the process that runs the program, and its warm parent has the one before.
    pub(crate) fn preload(&mut self, stand_in: i32, warm: i32) -> &mut Sketch {
        self.fork(stand_in, warm - 1).did(warm - 1, Deed::BecameWarmParent);
        self.fork(warm - 1, warm).did(warm, Deed::WasPreloadedFor(stand_in))
    }

    /// Of the living, as in `launcher, rank 3, rank?`. A question mark says that it is only presumed.
    fn roles(&self) -> String {
        let name = |(_, role): (_, &Role)| match role {
            Role::Rank(Rank { number, is_certain, .. }) => {
                format!(
                    "rank{}{}",
                    number.map(|it| format!(" {it}")).unwrap_or_default(),
                    if *is_certain { "" } else { "?" }
                )
            }
            Role::Launcher(_) => "launcher".into(),
            other => format!("{other:?}").to_lowercase(),
        };
        Vec::from_iter(self.0.living().map(name)).join(", ")
    }

    fn savers(&self, catchers: &[i32]) -> Vec<i32> {
        crate::save::choose(&self.0, |pid| catchers.contains(&pid))
    }
}

const SPAWNED: &str = "python -c from·multiprocessing.spawn·import·spawn_main";
const TRACKER: &str = "python -c from·multiprocessing.resource_tracker·import·main";

#[test]
fn torchruns_children_are_ranks_and_theirs_are_helpers() {
    let mut pod = Sketch::of("RANK=1 LOCAL_RANK=0 python torchrun a.py");
    pod.start(1, 2, "nvidia-smi").start(1, 3, "RANK=2 LOCAL_RANK=0 TRY=0 MAX=0 python -u a.py");
    pod.fork(3, 4).start(3, 5, SPAWNED).start(3, 6, TRACKER).start(3, 7, "python monitor.py");
    assert_eq!(pod.roles(), "launcher, helper, rank 2, helper, helper, janitor, helper");
    assert_eq!((pod.savers(&[1, 3, 4, 7]), pod.savers(&[1, 4, 7])), (vec![3], vec![3]));
    let launch = Launch { launcher: 1, max_restarts: 0, has_restarts_left: false, is_command: true };
    assert_eq!((pod.0.launch_of(3), pod.0.launch_of(7)), (Some(launch), None));
}

#[test]
fn in_a_shell_script_the_rank_is_the_python_that_joins() {
    let mut pod = Sketch::of("sh -c x");
    pod.start(1, 2, "python torchrun").start(2, 3, "RANK=0 LOCAL_RANK=0 TRY=0 MAX=0 bash run.sh");
    pod.start(2, 4, "RANK=1 LOCAL_RANK=1 TRY=0 MAX=0 bash run.sh");
    pod.start(3, 5, "python monitor.py")
        .start(3, 6, "python a.py")
        .start(4, 7, "python a.py")
        .start(4, 8, "tee log");
    assert_eq!(pod.roles(), "launcher, launcher, launcher, launcher, rank 0?, rank 0?, rank 1?, helper");
    assert!(pod.join(6, 0, 2).roles().ends_with("helper, rank 0, rank 1?, helper"));
    assert!(!pod.0.launch_of(3).unwrap().is_command);
}

#[test]
fn lightnings_first_rank_starts_the_others() {
    let mut pod = Sketch::of("RANK=1 python a.py");
    assert_eq!(pod.roles(), "rank?");
    pod.did(1, Deed::SetVariable { name: "LOCAL_RANK".into(), value: "0".into() });
    assert_eq!(pod.start(1, 2, "python wandb.py").roles(), "rank?, helper");
    assert_eq!(pod.start(1, 3, "LOCAL_RANK=1 python /code/a.py").roles(), "rank 2, helper, rank 3");
    assert_eq!(pod.join(1, 6, 8).join(3, 7, 8).roles(), "rank 6, helper, rank 7");
    assert_eq!(pod.savers(&[1, 2, 3]), [1, 3]);
}

#[test]
fn accelerate_and_deepspeed_are_launchers() {
    let mut pod = Sketch::of("RANK=0 python accelerate launch a.py");
    assert_eq!(pod.start(1, 2, "python a.py").roles(), "launcher, rank 0");
    assert_eq!(pod.savers(&[1]), [2]);
    let mut pod = Sketch::of("python deepspeed a.py");
    pod.start(1, 2, "python -u -m deepspeed.launcher.launch").start(
        2,
        3,
        "RANK=5 LOCAL_RANK=1 python -u a.py",
    );
    assert_eq!(pod.roles(), "launcher, launcher, rank 5");
    assert!(pod.0.launch_of(3).unwrap().is_command);
}

#[test]
fn a_process_with_a_group_of_its_own_is_a_rank_only_beside_no_other() {
    let mut pod = Sketch::of("python a.py");
    assert_eq!(pod.start(1, 2, SPAWNED).start(1, 3, SPAWNED).roles(), "rank?, helper, helper");
    assert_eq!(pod.join(2, 0, 2).join(3, 1, 2).roles(), "launcher, rank 0, rank 1");
    assert_eq!(pod.start(2, 4, "python serve.py").join(4, 0, 1).roles(), "launcher, rank 0, rank 1, helper");
    assert_eq!((pod.savers(&[1, 2]), pod.savers(&[1, 4])), (vec![2, 3], vec![1]), "or else the driver saves");
}

#[test]
fn without_a_launcher_the_topmost_program_is_presumed_to_train() {
    let mut pod = Sketch::of("sh -c x");
    pod.start(0, 2, "python orphan.py").start(1, 3, "./train").start(3, 4, "./worker");
    assert_eq!(pod.roles(), "launcher, helper, rank?, helper");
    assert_eq!([&[1, 3, 4][..], &[1, 4], &[1]].map(|catchers| pod.savers(catchers)), [[3], [4], [1]]);
    let config = r#"TF_CONFIG={"cluster":{"chief":[]},"task":{"type":"worker","index":1}}"#;
    let mut pod = Sketch::of(&format!("{config} uv run a.py"));
    assert_eq!(pod.start(1, 2, "python a.py").roles(), "launcher, rank 2?");
}

#[test]
fn mpirun_gets_the_signal_for_ranks_in_other_pods() {
    let mut pod = Sketch::of("mpirun python a.py");
    pod.start(1, 2, "ssh worker-0").start(1, 3, "python a.py").join(3, 0, 2);
    assert_eq!(pod.savers(&[1, 3]), [1]);
}

#[test]
fn a_preloaded_process_takes_its_stand_ins_place() {
    let mut pod = Sketch::of("python torchrun");
    pod.preload(1, 11).start(11, 2, "RANK=1 LOCAL_RANK=1 TRY=0 MAX=2 python a.py").preload(2, 21);
    assert_eq!(pod.roles(), "launcher, warmparent, launcher, launcher, warmparent, rank 1");
    assert_eq!((pod.savers(&[1, 2, 11]), pod.0.role(21).unwrap().as_rank().unwrap().seat), (vec![21], 2));
    assert_eq!(
        pod.0.launch_of(2),
        Some(Launch { launcher: 11, max_restarts: 2, has_restarts_left: true, is_command: true })
    );
}

#[test]
fn a_script_may_start_any_number_of_programs() {
    let mut pod = Sketch::of("sh -c x");
    for pid in 2..5000 {
        pod.start(1, pid, "ls").0.ended(pid);
    }
    assert!(pod.0.processes.len() <= MAX_ENDED + 3 && pod.roles() == "launcher");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    /// Pids come again, and notes name any process.
    #[test]
    fn any_facts_give_every_process_a_role_and_spare_the_warm_parents(facts in prop::collection::vec((0..9u8, 1..9, 1..9), 0..40)) {
        let mut pod = Sketch::of("sh -c x");
        for (fact, pid, other) in facts {
            match fact {
                0 => _ = pod.start(other, pid, "python torchrun"),
                1 => _ = pod.start(other, pid, "python a.py"),
                2 => _ = pod.start(other, pid, &format!("RANK=2147483647 LOCAL_RANK={other} python a.py")),
                3 => _ = pod.start(other, pid, "sh run.sh"),
                4 => _ = pod.join(pid, other, 9),
                5 => _ = pod.did(pid, Deed::WasPreloadedFor(other)),
                6 => _ = pod.did(pid, Deed::BecameWarmParent),
                _ => pod.0.ended(pid),
            }
            prop_assert!(pod.0.living().all(|(process, _)| pod.0.ancestors(process.pid).take(9).count() < 9));
            let savers = pod.savers(&[1, 2, 3, 4]);
            prop_assert!(savers.iter().all(|pid| pod.0.role(*pid) != Some(&Role::WarmParent)));
        }
    }
}
