use training_api::Kind;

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
    let process = &expected.process;
    assert_eq!(
        (process.namespace.as_deref(), process.leader_elect, process.status_writes_in_flight),
        (Some("a"), true, 16)
    );
    for line in [
        "-namespace a -leader-elect=T -controller-threads 0x10",
        "--namespace b -namespace=a --leader-elect=0 --leader-elect=1 --controller-threads 020",
        "-controller-threads=+1_6 --leader-elect --namespace a --",
    ] {
        assert_eq!(options(line), expected, "{line}");
    }
}

#[test]
fn parsing_stops_at_the_first_argument_that_is_no_flag() {
    let parsed = options("--leader-elect false --namespace=a");
    assert_eq!((parsed.process.leader_elect, parsed.process.namespace), (true, None));
    assert_eq!(parsed.ignored, ["false", "--namespace=a"]);
    assert_eq!(options("-- --nonsense").ignored, ["--nonsense"]);
    assert_eq!(options("--gang-scheduler-name --help").jobs.gang_scheduler.unwrap(), "--help");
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
            options(line).process.rate().map(|(rate, burst)| (rate.get(), burst.get())),
            expected,
            "{line}"
        );
    }
}

#[test]
fn schemes_add_up() {
    assert_eq!(options("").process.kinds(), Kind::V1);
    assert_eq!(options("--enable-scheme=mpijob --mpijob-version=v2beta1").process.kinds(), [Kind::MpiV2]);
    let line = "--enable-scheme TFJob --enable-scheme=mxjob --enable-scheme=pytorchjob --enable-scheme=tfjob";
    assert_eq!(options(line).process.kinds(), [Kind::PyTorch, Kind::TensorFlow]);
}

#[test]
fn addresses_follow_go() {
    let at = |host: Option<&str>, port| Some(Address { host: host.map(String::from), port });
    let parsed = options("--metrics-bind-address=[::1]:9 --health-probe-bind-address=").process;
    assert_eq!((parsed.metrics_address, parsed.health_address), (at(Some("::1"), 9), None));
    let parsed = options("--metrics-bind-address=0").process;
    assert_eq!((parsed.metrics_address, parsed.health_address), (None, at(None, 8081)));
}

#[test]
fn the_flags_of_another_version_are_read_as_far_as_they_are_known() {
    let line = "--monitoring-port 9443 --new a --newer --webhook=maybe -leader-elect --namespace lab";
    let known = parse_known(&Vec::from_iter(line.split(' ').map(String::from))).unwrap();
    assert_eq!(known, options("--monitoring-port=9443 --leader-elect --namespace=lab"));
}
