use training_plan::Settings;

use super::*;

fn request(line: &str) -> Result<Request, String> {
    parse(&line.split_whitespace().map(String::from).collect::<Vec<_>>())
}

fn options(line: &str) -> Options {
    match request(line) {
        Ok(Request::Run(options)) => *options,
        other => panic!("{line}: {:?}", other.err()),
    }
}

#[test]
fn gos_spellings_are_the_same() {
    let expected = options("--namespace=a --leader-elect --controller-threads=16");
    assert_eq!(
        (expected.namespace.as_deref(), expected.leader_elect, expected.threads),
        (Some("a"), true, 16)
    );
    for line in [
        "-namespace a -leader-elect=T -controller-threads 0x10",
        "--namespace b -namespace=a --leader-elect=0 --leader-elect=1 --controller-threads 020",
        "-controller-threads=+1_6 --leader-elect --namespace a --monitoring-port 9443 --",
    ] {
        assert_eq!(options(line), expected, "{line}");
    }
}

#[test]
fn parsing_stops_at_the_first_argument_that_is_no_flag() {
    let parsed = options("--leader-elect false --namespace=a");
    assert_eq!((parsed.leader_elect, parsed.namespace), (true, None));
    assert_eq!(parsed.ignored, ["false", "--namespace=a"]);
    assert_eq!(options("-- --nonsense").ignored, ["--nonsense"]);
    assert_eq!(options("--gang-scheduler-name --help").gang_scheduler, "--help");
}

#[test]
fn a_mistake_is_named_with_its_cure() {
    for (line, expected) in [
        ("doctr", "unknown command \"doctr\""),
        ("--nonsense=1", "flag provided but not defined: -nonsense"),
        ("---namespace=a", "flag provided but not defined: --namespace"),
        ("--namespace", "flag needs an argument: -namespace"),
        ("--namespace=a,b", "invalid value \"a,b\" for flag -namespace: use one name"),
        ("--leader-elect=yes", "invalid value \"yes\" for flag -leader-elect: use true or false"),
        ("--kube-api-qps=1.5", "use a whole number"),
        ("--enable-scheme=tfjob,jaxjob", "repeat the flag"),
        ("--enable-scheme=mxjob", "name another kind"),
        ("--webhook=true", "use one of on, off"),
        ("--webhook-lease-seconds=2", "use 0, or a number from 5"),
        ("--webhook-server-port=70000", "from 1 to 65535"),
        ("--ca-lifetime-seconds=60", "at least -cert-lifetime-seconds"),
        ("--metrics-bind-address=8080", "use HOST:PORT"),
        ("--default-service-mode=both", "PerReplica or Shared"),
        ("--zap-log-level=0", "a positive number"),
    ] {
        let message = request(line).err().unwrap_or_default();
        assert!(message.contains(expected), "{line}: {message}");
    }
}

#[test]
fn integers_follow_go() {
    for (text, expected) in [("0", 0), ("-7", -7), ("0b11", 3), ("0O17", 15), ("0x_fF", 255), ("1_000", 1000)]
    {
        assert_eq!(value::integer(text), Ok(expected), "{text}");
    }
    for text in ["", "-", "--1", "0x", "0x-1", "09", "_1", "1_", "1__0", "é", "1é", "99999999999999999999"]
    {
        assert!(value::integer(text).is_err(), "{text}");
    }
}

#[test]
fn there_is_a_rate_limit_only_when_a_flag_asks_for_one() {
    for (line, expected) in [
        ("", None),
        ("--kube-api-qps=5", Some((5, 30))),
        ("--kube-api-burst=5", Some((20, 5))),
        ("--kube-api-qps=-1 --kube-api-burst=5", None),
        ("--kube-api-qps=9 --kube-api-burst=0", Some((9, 1))),
    ] {
        assert_eq!(
            options(line).rate().map(|rate| (rate.per_second.get(), rate.burst.get())),
            expected,
            "{line}"
        );
    }
}

#[test]
fn schemes_add_up() {
    assert_eq!(options("").kinds(), Kind::ALL);
    let line = "--enable-scheme TFJob --enable-scheme=mxjob --enable-scheme=pytorchjob --enable-scheme=tfjob";
    assert_eq!(options(line).kinds(), [Kind::PyTorch, Kind::TensorFlow]);
}

#[test]
fn addresses_follow_go() {
    let at = |host: Option<&str>, port| Some(Address { host: host.map(String::from), port });
    let parsed = options("--metrics-bind-address=[::1]:9 --health-probe-bind-address=");
    assert_eq!((parsed.metrics_address, parsed.health_address), (at(Some("::1"), 9), None));
    let parsed = options("--metrics-bind-address=0");
    assert_eq!((parsed.metrics_address, parsed.health_address), (None, at(None, 8081)));
}

#[test]
fn the_defaults_are_those_that_render_uses() {
    let (parsed, settings) = (options(""), Settings::default());
    assert_eq!(
        (parsed.init_image, parsed.delivery_image),
        (settings.pytorch_init_image, settings.mpi_delivery_image)
    );
    assert_eq!(parsed.init_max_tries, settings.pytorch_init_max_tries);
    assert_eq!(parsed.service_mode, Some(settings.default_service_mode));
}
