use super::*;
use crate::terminal::uncoloured;

const JOB: &str = "\
apiVersion: kubeflow.org/v1
kind: TFJob
metadata:
  name: owl
spec:
  tfReplicaSpecs:
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: tensorflow
              image: train:1
";

fn checked(text: &str) -> Checked {
    let mut checked = Checked::default();
    checked.add_text("f", text);
    checked
}

fn said(text: &str) -> String {
    uncoloured(&checked(text).remarks.iter().map(Remark::display).collect::<String>())
        .replace("spec.tfReplicaSpecs[Worker]", "W")
        .replace("W.template.spec.containers[0]", "C")
}

fn with_container(line: &str) -> String {
    format!("{JOB}              {line}\n")
}

#[test]
fn each_fault_has_its_line_field_and_cure() {
    let cases = [
        (
            JOB.replace("replicas", "replcas"),
            "f:8: error: W.replcas: unknown field; did you mean \"replicas\"?",
        ),
        (
            JOB.replace(": 2", ": two"),
            "f:8: error: W.replicas: Invalid value: \"two\": must be a whole number",
        ),
        (JOB.replace(": 2", ": 3000000000"), "f:8: error: W.replicas: Invalid value: 3000000000: must"),
        (
            JOB.replace("TFJob", "TfJob"),
            "f:2: error: kind: Unsupported value: \"TfJob\": did you mean \"TFJob\"?",
        ),
        (JOB.replace("org/v1", "org/v2"), "f:1: error: apiVersion: Unsupported value: \"kubeflow.org/v2\""),
        (JOB.replace("kubeflow.org", "kubeflow.ogr"), "f:1: error: apiVersion: Unsupported value"),
        (JOB.replace("kind: TFJob\n", ""), "f:1: error: kind: Required value"),
        (JOB.replace("name: owl", "labels: {}"), "f:3: error: metadata.name: Required value"),
        (
            JOB.replace("owl", "owl\n  lables: {}"),
            "f:5: error: metadata.lables: unknown field; did you mean \"labels\"?",
        ),
        (
            JOB.replace("owl", "owl\n  labels: {a: b c}"),
            "f:5: error: metadata.labels[a]: Invalid value: \"b c\"",
        ),
        (JOB.replace("image: train:1", "args: []"), "f:12: error: C.image: Required value"),
        (
            format!("{JOB}  backoffLimit: 1\n"),
            "f:14: error: spec.backoffLimit: unknown field; it belongs under \"runPolicy\"",
        ),
        (
            with_container("nodeSelector: {}"),
            "f:14: error: C.nodeSelector: unknown field; it belongs one level further out",
        ),
        (
            with_container("env: [{name: A, value: yes}]"),
            "f:14: error: C.env[0].value: Invalid value: true: must be a string; put it in quotes",
        ),
        (
            with_container("resources: {limits: {memory: 4GB}}"),
            "f:14: error: C.resources.limits[memory]: Invalid value: \"4GB\": must be a quantity",
        ),
        (
            with_container("ports: [{containerPort: 1}, {containerPort: 1}]"),
            "f:14: error: C.ports[1]: Duplicate value",
        ),
        (with_container("image: other"), "f:14: warning: \"image\" is given twice"),
        (with_container("args: [a"), "f:14: error: not valid YAML or JSON"),
        (format!("{JOB}---\nwords\n"), "f:15: error: expected a Kubernetes object"),
    ];
    for (text, start) in cases {
        let said = said(&text);
        assert!(said.starts_with(start) && said.lines().count() == 1, "wanted {start}\n   got {said}");
    }
}

#[test]
fn every_form_of_a_job_reads_the_same() {
    let plain = checked(JOB).valid.remove(0).1;
    let json = serde_saphyr::from_str::<Value>(JOB).unwrap();
    let utf16: Vec<u8> = format!("\u{feff}{JOB}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let forms = [
        JOB.replace('\n', "\r\n"),
        JOB.replace(": 2", ": 2.0"),
        JOB.replace(": 2", ": 02"),
        JOB.replace("replicas: 2", "<<: {replicas: 2}\n      restartPolicy:"),
        source::decode(&utf16).unwrap(),
        source::decode(format!("\u{feff}{JOB}").as_bytes()).unwrap(),
        format!("---\n# nothing\n---\napiVersion: v1\nkind: ConfigMap\n---\n{JOB}status: {{}}\n...\n"),
        format!("{json:#}").replace("  ", "\t"),
        format!("{{\"apiVersion\": \"v1\", \"kind\": \"Pod\"}}\n{json}"),
        format!("apiVersion: v1\nkind: List\nitems: [{json}]"),
    ];
    for form in forms {
        assert_eq!(said(&form), "", "{form}");
        assert_eq!(checked(&form).valid, [(Kind::TensorFlow, plain.clone())], "{form}");
    }
}

#[test]
fn a_fault_behind_an_alias_points_at_the_anchor() {
    let text = with_container("comand: []").replace("Worker:", "Worker: &w") + "    PS: *w\n";
    let lines: Vec<_> = checked(&text).remarks.iter().map(|remark| remark.line).collect();
    assert_eq!(lines, [Some(14), Some(14)]);
}

#[test]
fn other_projects_objects_are_skipped_and_their_training_jobs_with_a_reason() {
    for (head, whose) in [
        ("trainer.kubeflow.org/v1alpha1\nkind: TrainJob", Some("check its runtime")),
        ("jobset.x-k8s.io/v1alpha2\nkind: JobSet", Some("its spec.managedBy is not")),
        ("training.kubedl.io/v1alpha1\nkind: TFJob", Some("another project's API")),
        ("kubeflow.org/v1\nkind: Notebook", None),
        ("batch/v1\nkind: Job", None),
    ] {
        let text = format!("apiVersion: {head}\n");
        let severities = Vec::from_iter(checked(&text).remarks.iter().map(|remark| remark.severity));
        assert_eq!(
            (checked(&text).others, severities),
            (1, Vec::from_iter(whose.map(|_| Severity::Note))),
            "{head}"
        );
        assert!(said(&text).contains(whose.unwrap_or_default()), "{head}");
    }
}

#[test]
fn no_slip_in_the_kind_passes_as_another_projects() {
    for kind in ["ＴＦＪｏｂ", "TFJb", "PyTorch", "MXJob", "tfjobs"] {
        assert!(said(&JOB.replace("TFJob", kind)).contains("kind: Unsupported value"), "{kind}");
    }
}

#[test]
fn hidden_causes_of_syntax_errors_are_named() {
    assert!(said(&JOB.replace("kind: ", "kind:\u{a0}")).contains("no-break space"));
    assert!(said(&JOB.replace("owl", "{{ .Release.Name }}")).contains("render it first"));
}

#[test]
fn a_generated_name_counts_at_its_full_length() {
    let named = |length| said(&JOB.replace("name: owl", &format!("generateName: {}", "a".repeat(length))));
    assert_eq!(named(49), "");
    assert!(named(50).contains("metadata.name"));
}

#[test]
fn files_past_the_limits_are_refused() {
    let layers: String =
        (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))).collect();
    for (text, reason) in [
        (format!("a: {}{}", "[".repeat(100), "]".repeat(100)), "nested deeper than 64"),
        (format!("a: &a 1\nb: [{}]", "*a,".repeat(10_001)), "more than 10000 aliases"),
        (format!("a0: &a0 x\n{layers}"), "aliases repeat more than"),
    ] {
        assert!(said(&text).contains(reason), "{}", said(&text));
    }
}
