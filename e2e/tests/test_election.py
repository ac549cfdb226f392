"""Leader election between operator processes."""

import signal
import time

import pytest

from harness import job, stays, until
from harness.admission import LEASE


def leads(operator):
    return operator.metric("leader_election_master_status") == 1


def creates(operator):
    """Those that made something. A standby's election only reads."""
    return operator.metric("rest_client_requests_total", method="POST", code="201")


@pytest.fixture
def pair(start_operator):
    leader = start_operator()
    until("the first leads", lambda: leads(leader))
    return leader, start_operator()


def test_a_standby_does_nothing_until_the_leader_stops(pair, ns):
    leader, standby = pair
    ns.submit(job("JAXJob", {"Worker": 2})).await_pods(2)
    assert (leads(standby), creates(standby)) == (False, 0)
    began = time.monotonic()
    leader.signal(signal.SIGTERM)
    until("the standby leads before the Lease could run out", lambda: leads(standby), 10)
    print(f"takeover after SIGTERM: {time.monotonic() - began:.1f} s")
    ns.submit(job("JAXJob", {"Worker": 2}, name="jay")).await_pods(2)


def test_a_leader_whose_lease_is_taken_exits_1(start_operator, ns):
    leader = start_operator()
    until("it leads", lambda: leads(leader))
    ns.api.patch(LEASE, {"spec": {"holderIdentity": "rival"}})
    assert leader.process.wait(15) == 1
    assert "another replica holds it" in leader.log()
    assert ns.api.delete(LEASE)


@pytest.mark.full
def test_a_deleted_lease_changes_no_leader(pair, ns):
    leader, standby = pair
    until("the standby has seen the Lease", lambda: standby.metric("rest_client_requests_total", code="200") > 3)
    ns.api.delete(LEASE)
    stays("the leader leads alone", lambda: leads(leader) and not leads(standby), 18)


@pytest.mark.full
def test_a_leader_that_wakes_from_a_pause_does_not_act(pair, ns):
    leader, standby = pair
    ns.submit(job("JAXJob", {"Worker": 1}, name="jay")).await_pods(1)
    leader.signal(signal.SIGSTOP)
    until("the standby leads", lambda: leads(standby), 40)
    standby.signal(signal.SIGSTOP)
    owl = ns.submit(job("JAXJob", {"Worker": 4}))
    leader.signal(signal.SIGCONT)
    assert leader.process.wait(10) == 1
    assert (owl.pods(), owl.status()) == ({}, {})
    standby.signal(signal.SIGCONT)
    owl.await_pods(4)
