//! `--pytorch-init-container-template-file`: a YAML list of containers with Go template fields.

use serde_json::Value;

/// Upstream's default, for a template that asks for a number when no flag gives one.
const DEFAULT_TRIES: u32 = 100;

#[derive(Clone, Debug)]
pub struct InitTemplate(Vec<Part>);

#[derive(Clone, Debug)]
enum Part {
    Text(String),
    MasterAddr,
    Image,
    MaxTries,
}

impl InitTemplate {
    /// Fails now on whatever would fail later for every job.
    pub fn parse(mut text: &str) -> Result<InitTemplate, String> {
        let mut parts = Vec::new();
        while let Some((before, rest)) = text.split_once("{{") {
            let (action, after) = rest.split_once("}}").ok_or("a {{ has no closing }}")?;
            let (before, action) =
                action.strip_prefix("- ").map_or((before, action), |rest| (before.trim_end(), rest));
            let (action, after) =
                action.strip_suffix(" -").map_or((action, after), |rest| (rest, after.trim_start()));
            parts.push(Part::Text(before.into()));
            match action.trim() {
                ".MasterAddr" => parts.push(Part::MasterAddr),
                ".InitContainerImage" => parts.push(Part::Image),
                ".MaxTries" => parts.push(Part::MaxTries),
                comment if comment.starts_with("/*") && comment.ends_with("*/") => {}
                other => {
                    return Err(format!(
                        "{other:?} is not supported: use .MasterAddr, .InitContainerImage or .MaxTries"
                    ));
                }
            }
            text = after;
        }
        parts.push(Part::Text(text.into()));
        let template = InitTemplate(parts);
        match template
            .fill("job-master-0", "image", None)?
            .iter()
            .position(|container| !container["name"].is_string())
        {
            Some(position) => Err(format!("container {position} has no name")),
            None => Ok(template),
        }
    }

    fn fill(&self, master: &str, image: &str, tries: Option<u32>) -> Result<Vec<Value>, String> {
        let tries = tries.unwrap_or(DEFAULT_TRIES).to_string();
        let text = self.0.iter().map(|part| match part {
            Part::Text(text) => text,
            Part::MasterAddr => master,
            Part::Image => image,
            Part::MaxTries => &tries,
        });
        let containers = serde_saphyr::from_str::<Option<Vec<Value>>>(&text.collect::<String>());
        containers
            .map(Option::unwrap_or_default)
            .map_err(|error| format!("it is no YAML list of containers: {error}"))
    }

    /// A validated name and an image reference are plain YAML scalars, as the samples in `parse` are.
    pub(crate) fn containers(&self, master: &str, image: &str, tries: Option<u32>) -> Vec<Value> {
        self.fill(master, image, tries).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn fields_are_filled_in() {
        let text = "- name: wait {{/* why */}}\n  image: {{.InitContainerImage}}\n  args: ['{{ .MasterAddr }}', ' {{- .MaxTries -}} ']";
        let containers = InitTemplate::parse(text).unwrap().containers("owl-master-0", "busybox:1", Some(7));
        assert_eq!(
            containers,
            [json!({"name": "wait", "image": "busybox:1", "args": ["owl-master-0", "7"]})]
        );
    }

    #[test]
    fn an_empty_list_adds_nothing() {
        for text in ["[]", ""] {
            assert!(InitTemplate::parse(text).unwrap().containers("m", "i", None).is_empty());
        }
    }

    #[test]
    fn a_bad_template_is_refused_with_the_reason() {
        let cases =
            [("{{.Nope}}", ".MasterAddr"), ("{{", "closing"), ("name: x", "list"), ("- image: x", "no name")];
        for (text, reason) in cases {
            assert!(InitTemplate::parse(text).unwrap_err().contains(reason), "{text}");
        }
    }
}
