use super::*;

const NOW: Duration = Duration::from_secs(1);

fn order(attempt: i32, step: Step) -> Order {
    Order { attempt, step, ..Order::default() }
}

fn failure(cause: Cause, exit_code: i32) -> ProcessFailure {
    ProcessFailure { cause, rank: Some(1), exit_code, ..ProcessFailure::default() }
}

fn ended(is_in_place: bool, code: i32, failure: Option<ProcessFailure>) -> Conduct {
    let mut conduct = Conduct::new(is_in_place, 0, 0);
    failure.into_iter().for_each(|failure| conduct.fail(failure, Duration::ZERO));
    conduct.command_ended(code);
    conduct.stopped(false);
    conduct
}

#[test]
fn only_the_latest_order_counts() {
    use Step::*;
    for (orders, expected) in [
        (vec![order(0, Run)], Next::Wait),
        (vec![order(1, Prepare)], Next::Wait),
        (vec![order(1, Prepare), order(1, Run), order(1, Prepare)], Next::Start(1)),
        (vec![order(1, Prepare), order(1, Unknown)], Next::Wait),
        (vec![order(2, Prepare), order(1, Run)], Next::Wait),
        (vec![Order { epoch: 1, ..order(1, Run) }], Next::Wait),
        (vec![order(1, Prepare), order(0, Leave)], Next::Exit),
    ] {
        let mut conduct = ended(true, 1, Some(failure(Cause::Error, 42)));
        orders.iter().for_each(|order| conduct.hear(order, NOW));
        assert_eq!(conduct.next(NOW), expected, "{orders:?}");
    }
}

#[test]
fn training_needs_no_operator_and_a_failure_waits_a_bounded_time_for_one() {
    assert_eq!(Conduct::new(true, 0, 0).next(PATIENCE * 100), Next::Wait);
    let conduct = ended(true, 1, Some(failure(Cause::Error, 42)));
    assert_eq!(conduct.next_deadline(WAIT_FOR_CAUSE), Some(PATIENCE));
    assert_eq!((conduct.next(PATIENCE - NOW), conduct.next(PATIENCE)), (Next::Wait, Next::Exit));
    assert_eq!(conduct.exit_status().0, 42);
}

#[test]
fn a_victim_ends_after_its_cause_could() {
    let conduct = ended(false, 1, Some(failure(Cause::LostPeer, 1)));
    assert_eq!((conduct.next(NOW), conduct.next(WAIT_FOR_CAUSE)), (Next::Wait, Next::Exit));
    assert_eq!(ended(false, 1, Some(failure(Cause::Error, 1))).next(NOW), Next::Exit);
}

#[test]
fn exit_0_after_a_stop_or_a_signal_is_no_success() {
    let mut stopped = Conduct::new(true, 0, 0);
    stopped.hear(&order(1, Step::Prepare), NOW);
    stopped.stopping(NOW);
    let mut signalled = Conduct::new(true, 0, 0);
    signalled.terminate(NOW);
    for conduct in [&mut stopped, &mut signalled] {
        conduct.fail(failure(Cause::Signal, 143), NOW);
        conduct.command_ended(0);
        conduct.stopped(false);
        let report = conduct.report(NOW);
        assert_eq!((report.phase, report.failure), (Phase::Stopped, None));
    }
    assert_eq!([stopped, signalled].map(|it| it.exit_status().0), [TERMINATED; 2]);
}

const TIMEOUT: Duration = Duration::from_secs(90);

fn saver(is_in_place: bool) -> Conduct {
    Conduct::new(is_in_place, 0, 0).with_save_timeout(Some(TIMEOUT))
}

fn order_to_save(epoch: i32) -> Order {
    Order {
        epoch,
        save: Some(training_api::supervision::Savers { epoch: 0, attempt: 0 }),
        ..Order::default()
    }
}

#[test]
fn ranks_save_together_and_never_after_a_crash() {
    let later = NOW + WAIT_FOR_PEERS;
    for (order, is_terminated, expected) in [
        (order_to_save(0), false, [Next::Save, Next::Save]),
        (order_to_save(1), true, [Next::Save, Next::Save]),
        (order(0, Step::Run), false, [Next::Wait, Next::Wait]),
        (order(0, Step::Run), true, [Next::Wait, Next::Save]),
        (order(1, Step::Prepare), true, [Next::Stop, Next::Stop]),
        (Order { epoch: 1, ..Order::default() }, true, [Next::Stop, Next::Stop]),
    ] {
        let mut conduct = saver(true);
        conduct.hear(&order, NOW);
        is_terminated.then(|| conduct.terminate(NOW));
        assert_eq!([NOW, later].map(|now| conduct.next(now)), expected, "{order:?} {is_terminated}");
    }
}

#[test]
fn a_save_has_its_whole_time_and_its_exit_0_is_no_success() {
    for is_in_place in [false, true] {
        let mut conduct = saver(is_in_place);
        conduct.hear(&order_to_save(1), NOW);
        conduct.asked_to_save(NOW);
        assert_eq!((conduct.next(TIMEOUT), conduct.next(NOW + TIMEOUT)), (Next::Wait, Next::Stop));
        conduct.command_ended(0);
        conduct.stopped(false);
        assert_eq!((conduct.report(NOW).phase, conduct.next(NOW)), (Phase::Stopped, Next::Wait));
        conduct.terminate(NOW);
        assert_eq!((conduct.next(NOW), conduct.exit_status().0), (Next::Exit, TERMINATED));
    }
}

#[test]
fn a_success_holds_unless_the_job_has_gone_on_to_another_attempt() {
    for (last, code) in [(order(0, Step::Leave), 0), (order(1, Step::Leave), TERMINATED)] {
        let mut conduct = ended(true, 0, None);
        assert_eq!((conduct.report(NOW).phase, conduct.next(NOW)), (Phase::Finished, Next::Wait));
        conduct.hear(&order(1, Step::Prepare), NOW);
        conduct.hear(&last, NOW);
        assert_eq!((conduct.next(NOW), conduct.exit_status().0), (Next::Exit, code));
    }
}
