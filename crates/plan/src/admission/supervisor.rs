//! Rules on jobs that ask for the supervisor.

use std::path::Path;

use regex::bytes::RegexBuilder;
use regex_syntax::ast::parse::Parser;
use training_api::label;
use training_api::limits::{MAX_PATTERN_BYTES, MAX_PATTERN_LENGTH};
use training_api::supervision::{HOME, IDENTITY};

use crate::build::Settings;
use crate::build::supervisor::{IDENTITY_VOLUME, NAME};
use crate::framework::{check_injected_container, check_injected_volumes};
use crate::model::{Job, Role};
use crate::review::Review;

/// The field by which the job asks for it.
fn path(job: &Job) -> String {
    match job.policy.restarts_in_place() {
        true => format!("{}.restartStrategy", job.policy.path_of("failurePolicy")),
        false => job.policy.path_of("supervisor"),
    }
}

pub(super) fn check_operator(job: &Job, settings: &Settings, review: &mut Review) {
    if settings.image_of_supervisor().is_some() {
        return;
    }
    let cure =
        "the operator has none; give it --supervisor-image=self, which is the chart's supervisor.enabled";
    if job.policy.has_supervisor() {
        review
            .forbidden(path(job), format!("the supervisor comes from an image of the operator, and {cure}"));
    }
    if job.policy.spares() > 0 {
        let path = format!("{}.spares", job.policy.path_of("failurePolicy"));
        review.forbidden(path, format!("spares run a program from an image of the operator, and {cure}"));
    }
}

pub(super) fn check(job: &Job, review: &mut Review) {
    let policy = &job.policy;
    if policy.restarts_in_place() && job.description.is_started_by_leader {
        review.forbidden(
            path(job),
            "the launcher starts the workers' processes, so they cannot restart in place; use Recreate",
        );
    } else if policy.restarts_in_place()
        && !policy.can_restart_whole_job()
        && !policy.restarts_on_stall()
        && policy.checkpoint().is_none()
    {
        review.warn(path(job), "has no effect, since nothing restarts the whole job; remove restartScope");
    }
    let preload = format!("{}.preload", policy.path_of("supervisor"));
    for (position, module) in policy.preload().iter().enumerate().filter(|(_, name)| !is_module(name)) {
        review.invalid(
            format!("{preload}[{position}]"),
            module,
            "name one Python module, as in torch._dynamo",
        );
    }
    if policy.learns_preload() && !policy.restarts_in_place() {
        let path = format!("{}.autoPreload", policy.path_of("supervisor"));
        review.warn(path, "saves time only with failurePolicy.restartStrategy: InPlace");
    }
    if !policy.preload().is_empty() && !policy.restarts_in_place() {
        review.warn(preload, "saves time only with failurePolicy.restartStrategy: InPlace");
    }
    if let Some(why) = job.set.as_ref().and_then(|set| set.why_not_in_place.as_ref()) {
        review.warn(policy.path_of("failurePolicy"), why);
    }
    check_pattern(job, review, |pattern| match Parser::new().parse(pattern) {
        Ok(_) => pattern.contains('\0').then(|| "a zero byte must be written as \\x00".into()),
        Err(error) => Some(error.to_string()),
    });
    check_checkpoint(job, review);
    check_fence(job, review);
    if let Some(folder) = policy.log_folder() {
        check_shared_folder(job, format!("{}.logFolder", policy.path_of("supervisor")), folder, review);
    }
    check_snapshots(job, review);
    for (_, role) in job.roles.iter().enumerate().filter(|(position, _)| job.supervises(*position)) {
        check_command(job, role, review);
        check_injected_container(job, role, NAME, review);
        check_injected_volumes(job, role, &[(NAME, HOME), (IDENTITY_VOLUME, IDENTITY)], review);
    }
}

/// For admission alone, since compiling can take a thousand times as long as a pass.
pub(super) fn compile_pattern(job: &Job, review: &mut Review) {
    let is_sound = |pattern: &str| !pattern.contains('\0') && Parser::new().parse(pattern).is_ok();
    check_pattern(job, review, |pattern| {
        let compiled =
            is_sound(pattern).then(|| RegexBuilder::new(pattern).size_limit(MAX_PATTERN_BYTES).build());
        compiled?.err().map(|error| error.to_string())
    });
}

fn check_pattern(job: &Job, review: &mut Review, find_fault: impl Fn(&str) -> Option<String>) {
    // The schema refuses a longer one, which would take time to compile.
    let Some(pattern) = job.policy.progress_pattern().filter(|it| it.chars().count() <= MAX_PATTERN_LENGTH)
    else {
        return;
    };
    let path = format!("{}.stall.progressPattern", job.policy.path_of("supervisor"));
    if let Some(error) = find_fault(pattern) {
        let why = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        review.invalid(path, pattern, format!("{why}; write a regular expression, as in 'step \\d+'"));
    }
}

fn check_fence(job: &Job, review: &mut Review) {
    for (position, folder) in job.policy.fence_folders().iter().enumerate() {
        let path = format!("{}.fenceFolders[{position}]", job.policy.path_of("supervisor"));
        if job.description.is_started_by_leader {
            review
                .forbidden(path, "the workers' processes have no supervisor that could stop them; remove it");
        } else {
            check_shared_folder(job, path, folder, review);
        }
    }
}

fn check_shared_folder(job: &Job, path: String, folder: &str, review: &mut Review) {
    let has_it = |role: &Role| {
        let mut mounts = role.main_container().into_iter().flat_map(|main| &main.volume_mounts);
        mounts.any(|mount| Path::new(folder).starts_with(&mount.mount_path))
    };
    if let Some(role) =
        job.roles.iter().find(|role| role.can_be_supervised && !has_it(role) && !role.is_unreadable)
    {
        let detail =
            format!("is on no volume of the {}; name a folder on one that all pods share", role.name);
        review.invalid(path, folder, detail);
    }
}

fn check_snapshots(job: &Job, review: &mut Review) {
    let Some(snapshots) = job.policy.snapshots() else { return };
    let path = format!("{}.snapshots", job.policy.path_of("supervisor"));
    match &snapshots.path {
        _ if job.description.is_started_by_leader => {
            review
                .forbidden(path, "the workers' processes have no supervisor that could take them; remove it");
        }
        None => _ = review.required(format!("{path}.path"), "name a folder on a volume that all pods share"),
        Some(folder) => check_shared_folder(job, format!("{path}.path"), folder, review),
    }
    let Some((_, owner)) = job.annotations.iter().find(|(key, _)| key == label::SNAPSHOTS_OF) else { return };
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '.');
    if owner.is_empty() || owner.starts_with('.') || owner.len() > 255 || !owner.chars().all(is_plain) {
        let path = format!("metadata.annotations[{}]", label::SNAPSHOTS_OF);
        review.invalid(path, owner, "write the earlier job's name, a hyphen and its UID");
    }
}

fn check_checkpoint(job: &Job, review: &mut Review) {
    let Some(before) = job.policy.checkpoint().and_then(|it| it.before_deadline_seconds) else { return };
    let path = format!("{}.checkpoint.beforeDeadlineSeconds", job.policy.path_of("supervisor"));
    match job.policy.run.active_deadline_seconds {
        None => review.warn(path, "has no effect without activeDeadlineSeconds"),
        Some(deadline) if i64::from(before) >= deadline => {
            let detail =
                format!("leaves no time to train; make it less than activeDeadlineSeconds, {deadline}");
            review.invalid(path, before, detail).only_for_admission();
        }
        Some(_) => {}
    }
}

fn is_module(name: &str) -> bool {
    name.split('.').all(|part| {
        part.starts_with(|c: char| !c.is_ascii_digit())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    })
}

fn check_command(job: &Job, role: &Role, review: &mut Review) {
    let Some(main) = role.main_container() else { return };
    let path = format!("{}.template.spec.containers[{}].command", job.path_of(role), role.main_position);
    if main.command.is_empty() {
        let detail = "the supervisor starts the program, and the operator cannot see an image's entry point; copy \
                      it here from: docker inspect --format '{{.Config.Entrypoint}} {{.Config.Cmd}}' IMAGE";
        review.required(&path, detail);
    }
    let line = [&main.command[..], &main.args].concat().join(" ");
    if line.contains("PYTHONPATH=") && !line.contains("$PYTHONPATH") && !line.contains("${PYTHONPATH") {
        let text = "replacing PYTHONPATH turns off preload and the counting of steps; extend it, as in \
                    PYTHONPATH=/src:$PYTHONPATH, or set it under env";
        review.warn(&path, text);
    }
    for name in ["TRAINING_ATTEMPT", "PET_RDZV_ID"] {
        if job.policy.restarts_in_place() && line.contains(&format!("$({name})")) {
            let text = format!(
                "Kubernetes fills in $({name}) once, so it stays the same after a restart in place; \
                 have a shell or the program read the variable"
            );
            review.warn(&path, text);
        }
    }
}
