//! The files that usually hold secrets. Whoever may read ConfigMaps could read them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Context;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::manifest;

const GENERAL: &str = "\
    .env .env.* *.env !.env.example !.env.sample !.env.template .envrc .netrc _netrc .pypirc .npmrc .pgpass .my.cnf \
    .git-credentials .ssh .gnupg id_rsa* id_dsa* id_ecdsa* id_ed25519* *.pem *.key *.p12 *.pfx *.jks *.ppk *.keytab \
    credentials credentials.json credentials.toml credentials.yaml credentials.yml .credentials .credentials.json \
    secrets.json secrets.toml secrets.yaml secrets.yml .secrets .token token.txt token.json .vault-token \
    api_key api_key.txt .api_key *_api_key *_api_key.txt";
const CLOUDS: &str = "\
    .aws .s3cfg .boto .passwd-s3fs rclone.conf .azure .oci .gsutil **/.config/gcloud **/.config/gh \
    application_default_credentials.json *service-account*.json *service_account*.json client_secret*.json \
    .kube kubeconfig *.kubeconfig .docker .dockercfg *.tfstate *.tfstate.backup";
const MACHINE_LEARNING: &str = "\
    .huggingface **/huggingface/token stored_tokens hf_token hf_token.txt .hf_token huggingface_token huggingface_token.txt \
    .wandb_key wandb_key wandb_key.txt .comet.config clearml.conf .neptune_token **/.mlflow/credentials .databrickscfg \
    kaggle.json .kaggle .ngc .modal.toml .runpod **/.dvc/config.local .openai .anthropic";

pub(super) struct Secrets {
    usual: Gitignore,
    /// Those that the ignore file names one by one. A wildcard there matches no path, and so sends none.
    wanted: HashSet<PathBuf>,
}

impl Secrets {
    pub(super) fn new(root: &Path, ignore_file: &Path) -> anyhow::Result<Secrets> {
        let mut usual = GitignoreBuilder::new(root);
        usual.case_insensitive(true)?;
        for pattern in [GENERAL, CLOUDS, MACHINE_LEARNING].into_iter().flat_map(str::split_whitespace) {
            usual.add_line(None, pattern)?;
        }
        let mut rules = String::new();
        if ignore_file.exists() {
            let text = manifest::read_text(ignore_file)?.map_err(anyhow::Error::msg);
            rules = text.with_context(|| ignore_file.display().to_string())?;
        }
        let wanted = rules.lines().filter_map(|line| line.trim_end().strip_prefix('!'));
        Ok(Secrets {
            usual: usual.build()?,
            wanted: wanted.map(|it| it.trim_start_matches('/').into()).collect(),
        })
    }

    /// A Python package may well be called `credentials`.
    pub(super) fn looks_like_one(&self, path: &Path, is_folder: bool) -> bool {
        path.extension().is_none_or(|it| it != "py")
            && self.usual.matched_path_or_any_parents(path, is_folder).is_ignore()
    }

    pub(super) fn is_wanted(&self, path: &Path) -> bool {
        self.wanted.contains(path)
    }
}
