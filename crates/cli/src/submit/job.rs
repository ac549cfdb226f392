//! The job that the flags describe, made from a template or from nothing.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use training_api::{Kind, kueue, label};

use super::options::Options;
use super::pod::{PodSpec, count_pods, put};
use super::program::{self, CommandNeeds, EXPORTED, PACKAGES};
use super::{checkpoints, recovery, results, successor};
use crate::job::results::{PROJECT, Results};

const SHARED_MEMORY: &str = "/dev/shm";

pub(super) fn build(
    name: &str,
    options: &Options,
    words: &[String],
    template: Option<(Kind, Value)>,
) -> anyhow::Result<(Kind, Value)> {
    let is_new = template.is_none();
    let (kind, old) = template.map_or_else(|| skeleton(options, words), Ok)?;
    ensure!(options.kind.is_none_or(|it| it.name() == kind.name()), "the template is a {kind}; drop --kind");
    ensure!(
        options.pip.is_empty() || !kind.is_mpi(),
        "--pip cannot reach the Workers of an MPIJob; put the packages into the image"
    );
    ensure!(options.pip.is_empty() || !words.is_empty(), "--pip needs a program to run after it; name one");
    let mut job = successor::of(kind, &old, name);
    if let Some(earlier) = old["metadata"]["annotations"][label::RESULTS].as_str().and_then(Results::read) {
        results::forget(kind, &mut job, &earlier);
    }
    options.label.iter().for_each(|(key, value)| job["metadata"]["labels"][key] = json!(value));
    if let Some(queue) = &options.queue {
        job["metadata"]["labels"][kueue::QUEUE] = queue.as_str().into();
    }
    recovery::add(kind, &mut job, options);

    let spec = &mut job["spec"];
    size(kind, spec, options, is_new)?;
    let is_open_mpi_over_ssh =
        kind == Kind::MpiV2 && spec["mpiImplementation"].as_str().is_none_or(|it| it == "OpenMPI");
    let pods = count_pods(kind, spec);
    let needs = CommandNeeds {
        has_one_rank: pods == 1 && spec["nprocPerNode"] == "1" && spec["elasticPolicy"].is_null(),
        installs_packages: !options.pip.is_empty(),
        exported: &if is_open_mpi_over_ssh { variables_to_export(options) } else { Vec::new() },
        exports_secrets: is_open_mpi_over_ssh && options.secret.iter().any(|(_, path)| path.is_none()),
    };
    for (role, mut pod) in PodSpec::of_each_role(kind, spec) {
        if ["Master", "Chief", "Worker"].contains(&role.as_str()) {
            pod.give_resources(options);
        }
        pod.furnish(name, options);
        if !words.is_empty() || pod.main()["workingDir"].is_null() {
            pod.main()["workingDir"] = PROJECT.into();
        }
        if !(words.is_empty() || (kind.is_mpi() && role == "Worker")) {
            pod.main()["command"] = program::command(kind, words, &needs).into();
            pod.main().as_object_mut().and_then(|fields| fields.remove("args"));
        }
        if kind.is_mpi() && role == "Launcher" {
            pod.set_variable("OMPI_ALLOW_RUN_AS_ROOT", "1");
            pod.set_variable("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1");
            if let Some(sources) =
                pod.main().get_mut("envFrom").and_then(Value::as_array_mut).filter(|_| needs.exports_secrets)
            {
                let secrets = options.secret.iter().filter(|(_, path)| path.is_none());
                sources.extend(
                    secrets.map(|(name, _)| json!({"prefix": EXPORTED, "secretRef": {"name": name}})),
                );
            }
        }
    }
    Ok((kind, job))
}

fn skeleton(options: &Options, words: &[String]) -> anyhow::Result<(Kind, Value)> {
    ensure!(!words.is_empty(), "name the program to run, as in: submit --image IMAGE train.py");
    let image = options
        .image
        .as_ref()
        .context("name an image with --image, before the program or in .train-flags")?;
    let kind = options.kind.unwrap_or(Kind::PyTorch);
    let replica = json!({"replicas": 1, "template": {"spec": {"containers": [{"name": kind.framework(), "image": image}]}}});
    let replicas = match kind {
        Kind::XGBoost => json!({"Master": replica, "Worker": replica}),
        Kind::Mpi | Kind::MpiV2 => json!({"Launcher": replica, "Worker": replica}),
        _ => json!({"Worker": replica}),
    };
    Ok((kind, json!({"spec": {kind.replica_map(): replicas}})))
}

/// A rank that SSH starts has none of its container's variables, and Open MPI passes on only those it is told to.
fn variables_to_export(options: &Options) -> Vec<&str> {
    let names = options.env.iter().map(|(name, _)| name.as_str());
    names.chain(options.checkpoints.is_some().then_some(checkpoints::VARIABLE)).collect()
}

/// The paths at which some pod has a volume, apart from the folder itself.
pub(crate) fn mounts(kind: Kind, job: &mut Value) -> Vec<PathBuf> {
    let of_pod =
        |(_, mut pod): (_, PodSpec)| pod.main()["volumeMounts"].as_array().cloned().unwrap_or_default();
    let mounts = PodSpec::of_each_role(kind, &mut job["spec"]).flat_map(of_pod);
    mounts
        .filter_map(|it| it["mountPath"].as_str().filter(|path| *path != PROJECT).map(PathBuf::from))
        .collect()
}

/// torchrun's `auto` would start a rank for each CPU of the node.
fn leaves_ranks_to_cpus(kind: Kind, spec: &mut Value) -> bool {
    let is_auto = spec["nprocPerNode"].as_str().is_none_or(|it| it == "auto")
        && spec["elasticPolicy"]["nProcPerNode"].is_null();
    let has_device = |(_, mut pod): (_, PodSpec)| {
        let resources = pod.main().get("resources").cloned().unwrap_or_default();
        let mut names =
            ["limits", "requests"].into_iter().filter_map(|side| resources[side].as_object()).flatten();
        !resources["claims"].is_null()
            || names.any(|(name, amount)| name.contains('/') && amount != 0 && amount != "0")
    };
    kind == Kind::PyTorch && is_auto && !PodSpec::of_each_role(kind, spec).any(has_device)
}

fn size(kind: Kind, spec: &mut Value, options: &Options, is_new: bool) -> anyhow::Result<()> {
    let usual = (is_new || leaves_ranks_to_cpus(kind, spec)).then_some(1);
    let processes = options.procs_per_node.or(options.gpus.map(|gpus| gpus.max(1))).or(usual);
    match (kind, processes) {
        (Kind::PyTorch, Some(count)) => spec["nprocPerNode"] = count.to_string().into(),
        (Kind::Mpi | Kind::MpiV2, Some(count)) => spec["slotsPerWorker"] = count.into(),
        _ => {
            ensure!(options.procs_per_node.is_none(), "--procs-per-node is only for PyTorch and MPI; drop it")
        }
    }
    let Some(nodes) = options.nodes.or(is_new.then_some(1)) else { return Ok(()) };
    let replicas = spec[kind.replica_map()].as_object_mut().context("the template has no replicas")?;
    let leader =
        ["Master", "Chief"].into_iter().find_map(|role| replicas.get(role)).filter(|_| kind != Kind::Paddle);
    match (nodes - u32::from(leader.is_some()), replicas.get("Worker").or(leader).cloned()) {
        (0, _) => _ = replicas.remove("Worker"),
        (workers, model) => {
            let mut worker = model.context("the template has no Worker for --nodes to count")?;
            worker["replicas"] = workers.into();
            replicas.insert("Worker".into(), worker);
        }
    }
    Ok(())
}

impl PodSpec<'_> {
    fn furnish(&mut self, job: &str, options: &Options) {
        if let Some(image) = &options.image {
            self.main()["image"] = image.as_str().into();
        }
        results::use_scratch(self);
        let mut mounts = self.main()["volumeMounts"].as_array().into_iter().flatten();
        // A container gets only 64 MiB otherwise, which data loaders and NCCL outgrow.
        if !mounts.any(|mount| mount["mountPath"] == SHARED_MEMORY) || options.shm.is_some() {
            let mut memory = json!({"medium": "Memory"});
            options
                .shm
                .iter()
                .chain(&options.memory)
                .take(1)
                .for_each(|size| memory["sizeLimit"] = json!(size));
            self.mount(
                json!({"name": "training-shm", "emptyDir": memory}),
                json!({"mountPath": SHARED_MEMORY}),
            );
        }
        for volume in &options.volume {
            self.mount_claim(
                &volume.claim,
                json!({"mountPath": volume.path, "readOnly": volume.is_read_only}),
            );
        }
        if let Some((claim, folder)) = &options.checkpoints {
            checkpoints::mount(self, claim, folder.as_deref().unwrap_or(job));
        }
        for (position, (name, path)) in options.secret.iter().enumerate() {
            let volume =
                json!({"name": format!("training-secret-{position}"), "secret": {"secretName": name}});
            match path {
                Some(path) => self.mount(volume, json!({"mountPath": path, "readOnly": true})),
                None => put(&mut self.main()["envFrom"], "secretRef", json!({"secretRef": {"name": name}})),
            }
        }
        if !options.pip.is_empty() {
            self.set_variable(PACKAGES, &options.pip.join("\n"));
            // The container is thrown away afterwards, so its own Python may be changed.
            self.set_variable("PIP_BREAK_SYSTEM_PACKAGES", "1");
        }
        options
            .env
            .iter()
            .for_each(|(name, value)| self.set_variable(name, value.as_deref().unwrap_or_default()));
    }

    fn give_resources(&mut self, options: &Options) {
        let gpus = options.gpus.map(|count| count.to_string());
        for (name, amount) in [("cpu", &options.cpu), ("memory", &options.memory), ("nvidia.com/gpu", &gpus)]
        {
            let Some(amount) = amount else { continue };
            let resources = &mut self.main()["resources"];
            resources["requests"][name] = json!(amount);
            // A limit on CPUs only slows a job down.
            if name != "cpu" || resources["limits"].get(name).is_some() {
                resources["limits"][name] = json!(amount);
            }
        }
        if let Some(resources) = self.main().get_mut("resources").and_then(Value::as_object_mut) {
            resources.retain(|_, amounts| !amounts.is_null());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::check_object;
    use crate::submit::launch::{Keeping, Launch};
    use crate::submit::options::from_line;

    fn built(flags: &str, program: &str, template: Option<(Kind, Value)>) -> anyhow::Result<Value> {
        let (kind, job) = build("owl", &from_line(flags), &shell_words::split(program).unwrap(), template)?;
        let job = Launch::new(kind, job, &[0], Keeping::On("c".into())).job;
        let remarks = check_object("", job.clone()).remarks;
        assert!(remarks.is_empty(), "{remarks:?}");
        Ok(job["spec"][kind.replica_map()].clone())
    }

    fn main(replicas: &Value, role: &str) -> Value {
        replicas[role]["template"]["spec"]["containers"][0].clone()
    }

    #[test]
    fn every_kind_gets_a_valid_job_of_as_many_training_pods_as_nodes() {
        let kinds = ["pytorch", "tf", "xgboost", "jax", "paddle", "mpi", "MPI-v2beta1"];
        for (kind, nodes) in kinds.into_iter().flat_map(|kind| [(kind, 1), (kind, 3)]) {
            let flags = format!(
                "--image i --kind {kind} --nodes {nodes} --gpus 2 --cpu 1 --checkpoints c -v c:/data"
            );
            let replicas = built(&flags, "train.py", None).unwrap();
            let with_gpus = replicas
                .as_object()
                .unwrap()
                .keys()
                .filter(|role| !main(&replicas, role)["resources"].is_null());
            assert_eq!(
                with_gpus.map(|role| replicas[role]["replicas"].as_u64().unwrap()).sum::<u64>(),
                nodes,
                "{kind}"
            );
        }
    }

    #[test]
    fn a_script_gets_a_launcher_and_no_dollar_is_filled_in() {
        for (flags, program, command) in [
            ("", "a.py '$(A) $b'", json!(["torchrun", "--", "a.py", "$$$$(A) $$$$b"])),
            ("--kind jax", "a.py '$(A)'", json!(["python3", "-u", "a.py", "$$(A)"])),
            ("", "./run.sh 'a b'", json!(["./run.sh", "a b"])),
            ("", "python a.py", json!(["python", "a.py"])),
            (
                "--gpus 2",
                "python3.12 -u a.py",
                json!(["torchrun", "--no-python", "--", "python3.12", "-u", "a.py"]),
            ),
            ("--nodes 2", "python -m owl", json!(["torchrun", "--no-python", "--", "python", "-m", "owl"])),
            (
                "--gpus 2",
                "python -m torch.distributed.run a.py",
                json!(["python", "-m", "torch.distributed.run", "a.py"]),
            ),
            ("--gpus 2", "env python a.py", json!(["env", "python", "a.py"])),
            ("--gpus 2", "python -c pass", json!(["python", "-c", "pass"])),
            ("--kind jax --nodes 2", "python a.py", json!(["python", "a.py"])),
            (
                "--kind paddle",
                "python -X dev a.py",
                json!(["python3", "-m", "paddle.distributed.launch", "a.py"]),
            ),
        ] {
            assert_eq!(
                main(&built(&format!("--image i {flags}"), program, None).unwrap(), "Worker")["command"],
                command
            );
        }
    }

    #[test]
    fn only_open_mpi_over_ssh_is_told_which_variables_the_ranks_get() {
        let replica = json!({"template": {"spec": {"containers": [{"name": "mpi", "image": "i"}]}}});
        let replicas = json!({"Launcher": replica, "Worker": replica});
        let plain = "mpirun python3 -u a.py";
        for (kind, implementation, command) in [
            (Kind::MpiV2, None, "mpirun -x A -x CHECKPOINT_DIR python3 -u a.py"),
            (Kind::MpiV2, Some("MPICH"), plain),
            (Kind::Mpi, None, plain),
        ] {
            let mut template = json!({"spec": {"mpiReplicaSpecs": replicas}});
            implementation.inspect(|name| template["spec"]["mpiImplementation"] = json!(name));
            let replicas = built("-e A=b --checkpoints c --nodes 1", "a.py", Some((kind, template))).unwrap();
            assert_eq!(main(&replicas, "Launcher")["command"], Value::from_iter(command.split(' ')));
        }
    }

    #[test]
    fn a_template_keeps_what_no_flag_changes() {
        let container = json!({"name": "pytorch", "image": "team:1", "command": ["own"], "args": ["x"], "resources": {"limits": {"cpu": "1"}}});
        let master =
            json!({"template": {"spec": {"nodeSelector": {"pool": "a"}, "containers": [container]}}});
        let template = || Some((Kind::PyTorch, json!({"spec": {"pytorchReplicaSpecs": {"Master": master}}})));
        assert_eq!(main(&built("", "", template()).unwrap(), "Master")["args"], json!(["x"]));

        let replicas = built("--nodes 3 --cpu 4", "a.py", template()).unwrap();
        let worker = main(&replicas, "Worker");
        assert_eq!(
            (&replicas["Worker"]["replicas"], &worker["image"], &worker["args"]),
            (&json!(2), &json!("team:1"), &Value::Null)
        );
        assert_eq!(worker["resources"], json!({"limits": {"cpu": "4"}, "requests": {"cpu": "4"}}));
        assert_eq!(replicas["Worker"]["template"]["spec"]["nodeSelector"]["pool"], "a");
        assert!(built("--kind jax", "", template()).unwrap_err().to_string().contains("drop --kind"));
    }
}
