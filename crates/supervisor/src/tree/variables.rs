//! The variables by which launchers and the operator number a process.

use serde::Deserialize;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Variables {
    pub(crate) rank: Option<i32>,
    pub(crate) local_rank: Option<i32>,
    /// How often torchrun has restarted its ranks, and how often it may.
    pub(crate) restarts: Option<u32>,
    pub(crate) max_restarts: Option<u32>,
    /// The place of a chief or a worker in `TF_CONFIG`.
    pub(crate) tensorflow_task: Option<i32>,
}

impl Variables {
    pub(crate) fn set(&mut self, name: &str, value: &str) {
        let number = value.parse::<u32>().ok();
        let rank = number.and_then(|number| number.try_into().ok());
        match name {
            "RANK" | "PADDLE_TRAINER_ID" => self.rank = rank,
            "LOCAL_RANK" | "PADDLE_LOCAL_RANK" => self.local_rank = rank,
            "TORCHELASTIC_RESTART_COUNT" => self.restarts = number,
            "TORCHELASTIC_MAX_RESTARTS" => self.max_restarts = number,
            "TF_CONFIG" => self.tensorflow_task = tensorflow_task(value),
            _ => {}
        }
    }
}

/// TensorFlow counts the chief first and then the workers. Other tasks take no part in its collectives.
fn tensorflow_task(config: &str) -> Option<i32> {
    #[derive(Deserialize)]
    struct Config {
        cluster: serde_json::Map<String, serde_json::Value>,
        task: Task,
    }
    #[derive(Deserialize)]
    struct Task {
        r#type: String,
        index: u16,
    }
    let Config { cluster, task } = serde_json::from_str(config).ok()?;
    let has_chief = cluster.contains_key("chief") || cluster.contains_key("master");
    match &*task.r#type {
        "chief" | "master" => Some(0),
        "worker" => Some(i32::from(task.index) + i32::from(has_chief)),
        _ => None,
    }
}
