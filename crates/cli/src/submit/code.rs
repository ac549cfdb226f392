//! A job's code: an archive in ConfigMaps that the job owns, and the step that unpacks it.

use anyhow::Context;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use training_api::code::{self, VOLUME};

use super::names::suffix;
use super::pod::{PodSpec, escape, put};
use super::results::{POD_VARIABLE, SCRATCH};
use crate::cluster::{Cluster, refusal_code};
use crate::job::Job;
use crate::job::results::{CLAIM, PROJECT};

pub(crate) const UNPACK: &str = include_str!("unpack.sh");
/// A ConfigMap holds 1 MiB.
const PART_BYTES: usize = 900 << 10;

pub(crate) struct Code {
    prefix: String,
    pub parts: Vec<Value>,
}

impl Code {
    pub(crate) fn new(job: &str, archive: &[u8]) -> Code {
        // The code of an earlier job of this name may not have gone yet.
        let prefix = format!("{job}-code-{}", suffix());
        let parts = Vec::from_iter(archive.chunks(PART_BYTES).enumerate().map(|(number, bytes)| {
            json!({
                "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("{prefix}-{number}")},
                "immutable": true, "binaryData": {format!("part-{number}"): ByteString(bytes.to_vec())},
            })
        }));
        Code { prefix, parts }
    }

    pub(crate) fn version(&self) -> String {
        format!("{}:{}", self.prefix, self.parts.len())
    }

    pub(crate) async fn store(&self, cluster: &Cluster, job: &Job) -> anyhow::Result<()> {
        let api = Api::<ConfigMap>::namespaced(cluster.client.clone(), &cluster.namespace);
        for mut part in self.parts.iter().cloned() {
            part["metadata"]["ownerReferences"] = job.as_owner();
            match api.create(&PostParams::default(), &serde_json::from_value(part)?).await {
                // A conflict is our own request, sent again after its reply was lost.
                Err(error) if refusal_code(&error) != Some(409) => return Err(error.into()),
                _ => {}
            }
        }
        Ok(())
    }

    /// On a claim the step makes the working folder, since one that the kubelet made would be root's.
    pub(super) fn add_unpacking(&self, mut pod: PodSpec) {
        let mounts = pod.main()["volumeMounts"].as_array().cloned().unwrap_or_default();
        let on_claim = mounts
            .iter()
            .filter(|it| it["mountPath"] == PROJECT)
            .find_map(|it| Some((&it["name"], it["subPathExpr"].as_str()?)));
        let (mount, folder) = match on_claim {
            Some((name, folder)) => (json!({"name": name, "mountPath": CLAIM}), format!("{CLAIM}/{folder}")),
            None => (json!({"name": SCRATCH, "mountPath": PROJECT}), PROJECT.into()),
        };
        pod.add_first_step(json!({
            "name": VOLUME,
            "command": ["sh", "-c", escape(UNPACK), "unpack", format!("/{VOLUME}"), folder],
            "env": [super::results::pod_name_in(POD_VARIABLE)],
            "volumeMounts": [{"name": VOLUME, "mountPath": format!("/{VOLUME}")}, mount],
        }));
        let sources = Value::from_iter(
            self.parts.iter().map(|part| json!({"configMap": {"name": part["metadata"]["name"]}})),
        );
        put(&mut pod.spec["volumes"], "name", json!({"name": VOLUME, "projected": {"sources": sources}}));
    }
}

/// The archive of a version of a job's code. It is empty if the job was not submitted with a folder.
pub(crate) async fn archive_of(job: &Job, version: &str, cluster: &Cluster) -> anyhow::Result<Vec<u8>> {
    let replicas = job.spec()[job.kind.replica_map()].as_object().into_iter().flatten();
    let mut volumes = replicas.filter_map(|(_, it)| it["template"]["spec"]["volumes"].as_array()).flatten();
    let sources =
        volumes.find(|volume| volume["name"] == VOLUME).and_then(|it| it["projected"]["sources"].as_array());
    let first = sources.into_iter().flatten().filter_map(|source| source["configMap"]["name"].as_str());
    let (api, mut archive) =
        (Api::<ConfigMap>::namespaced(cluster.client.clone(), &cluster.namespace), Vec::new());
    for name in code::config_maps(version).unwrap_or_else(|| first.map(String::from).collect()) {
        let part = api
            .get(&name)
            .await
            .with_context(|| format!("cannot read the code of {}", job.object.name_any()))?;
        archive.extend(part.binary_data.into_iter().flatten().flat_map(|(_, bytes)| bytes.0));
    }
    Ok(archive)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::fs;
    use std::path::Path;

    use super::*;
    use crate::submit::{MANIFEST, folder};

    fn write(root: &Path, files: &[(&str, &str)]) {
        for (name, text) in files {
            fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
            fs::write(root.join(name), text).unwrap();
        }
    }

    /// Returns the files of the working folder afterwards.
    fn unpack(files: &[(&str, &str)], project: &Path) -> String {
        let (source, parts) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        write(source.path(), files);
        fs::write(parts.path().join("part-0"), folder::read(source.path(), &[]).unwrap().pack().unwrap())
            .unwrap();
        let done = std::process::Command::new("sh")
            .args(["-c", UNPACK, "sh"])
            .args([parts.path(), project])
            .output();
        assert!(done.as_ref().unwrap().status.success(), "{done:?}");
        let all = ignore::WalkBuilder::new(project).standard_filters(false).build().flatten();
        let found = BTreeMap::from_iter(all.filter(|it| it.file_name() != MANIFEST).filter_map(|it| {
            Some((
                it.path().strip_prefix(project).ok()?.display().to_string(),
                fs::read_to_string(it.path()).ok()?,
            ))
        }));
        Vec::from_iter(found.iter().map(|(name, text)| format!("{name}={text}"))).join("|")
    }

    #[test]
    fn a_changed_module_loses_its_compiled_form() {
        let project = tempfile::tempdir().unwrap();
        unpack(&[("p/a.py", "1"), ("p/ab.py", "1")], project.path());
        write(
            project.path(),
            &[("p/__pycache__/a.cpython-313.pyc", "1"), ("p/__pycache__/ab.cpython-313.pyc", "1")],
        );
        let after = unpack(&[("p/a.py", "2"), ("p/ab.py", "1")], project.path());
        assert_eq!(after, "p/__pycache__/ab.cpython-313.pyc=1|p/a.py=2|p/ab.py=1");
    }

    #[test]
    fn new_code_changes_only_what_the_user_changed_and_loses_nothing_of_the_job() {
        let project = tempfile::tempdir().unwrap();
        let first = [("-a $b .py", "1"), ("gone.py", "1"), ("log", "1"), ("scores", "1")];
        let second =
            [("-a $b .py", "2"), ("log", "1"), ("new/c.py", "2"), ("out/model", "2"), ("scores", "2")];
        assert_eq!(unpack(&first, project.path()), "-a $b .py=1|gone.py=1|log=1|scores=1");
        write(project.path(), &[("log", "job"), ("scores", "job"), ("out/model", "job")]);
        assert_eq!(unpack(&first, project.path()), "-a $b .py=1|gone.py=1|log=job|out/model=job|scores=job");
        for _ in 0..2 {
            assert_eq!(
                unpack(&second, project.path()),
                "-a $b .py=2|log=job|new/c.py=2|out/model=job|scores=2|scores.before-update=job"
            );
        }
        assert_eq!(
            unpack(&first, project.path()),
            "-a $b .py=1|gone.py=1|log=job|out/model=job|scores=1|scores.before-update=job"
        );
    }
}
